//! Accounts, and transfers between them.

use perdure::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::support::echo;

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub balance: i64,
    pub writes: u64,
}

#[perdure::entity]
impl Account {
    pub fn get(&self) -> i64 {
        self.balance
    }

    pub fn set(&mut self, balance: i64) {
        (self.balance, self.writes) = (balance, self.writes + 1);
    }
}

/// Reads and then writes, so only the locks keep the total.
#[perdure::function]
pub async fn transfer(cx: Context, from: u64, to: u64, amount: i64) -> Result<()> {
    let [from, to] = [from, to].map(|number| Account::entity(number.to_string()));
    let _locks = cx.lock([&from, &to]).await?;
    let balances = cx.try_join_all([cx.ask(from.get()), cx.ask(to.get())]).await?;
    cx.ask(from.set(balances[0] - amount)).await?;
    cx.call(echo, 0).await?;
    cx.send(to.set(balances[1] + amount))
}

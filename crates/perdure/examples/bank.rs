//! A bank: each account is an entity, and a transfer locks two of them. Audits run among the
//! transfers, and always find the same total.
//!
//! Run `cargo run --example bank -- ./data`, kill it part-way, and run it again.

use perdure::{Context, Engine, Result};
use serde::{Deserialize, Serialize};

const OWNERS: [&str; 8] = ["ada", "bob", "cyd", "dan", "eve", "fay", "gus", "hal"];
const OPENING_BALANCE: i64 = 1000;
const DAYS: usize = 10;
const TRANSFERS_A_DAY: usize = 500;

#[derive(Default, Serialize, Deserialize)]
struct Account {
    balance: i64,
}

#[perdure::entity]
impl Account {
    fn balance(&self) -> i64 {
        self.balance
    }

    fn add(&mut self, amount: i64) {
        self.balance += amount;
    }
}

/// This is a run, so that the accounts are funded once however often the program starts.
#[perdure::function]
async fn open_accounts(cx: Context) -> Result<()> {
    cx.try_join_all(OWNERS.map(|owner| cx.ask(Account::entity(owner).add(OPENING_BALANCE))))
        .await?;
    Ok(())
}

/// Returns whether there was enough money.
#[perdure::function]
async fn transfer(cx: Context, from: String, to: String, amount: i64) -> Result<bool> {
    let (from, to) = (Account::entity(from), Account::entity(to));
    let _locks = cx.lock([&from, &to]).await?;
    if cx.ask(from.balance()).await? < amount {
        return Ok(false);
    }
    // Both leave in one commit, and run before the locks are released.
    cx.send(from.add(-amount))?;
    cx.send(to.add(amount))?;
    Ok(true)
}

/// With every account locked, no transfer is half done.
#[perdure::function]
async fn audit(cx: Context) -> Result<Vec<i64>> {
    let accounts = OWNERS.map(Account::entity);
    let _locks = cx.lock(&accounts).await?;
    cx.try_join_all(accounts.map(|account| cx.ask(account.balance()))).await
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = std::env::args_os().nth(1).unwrap_or("data".into());
    let builder = Engine::builder().register(open_accounts).register(transfer).register(audit);
    let engine = builder.entity::<Account>().open(directory).await?;
    engine.run("open-accounts", open_accounts, ()).await?;

    let mut expected = [OPENING_BALANCE; OWNERS.len()];
    for day in 0..DAYS {
        // The same on every start, so that a repeated transfer attaches to its run.
        let orders = (day * TRANSFERS_A_DAY..(day + 1) * TRANSFERS_A_DAY).map(|n| {
            let from = n % OWNERS.len();
            (n, from, (from + 1 + n % 7) % OWNERS.len(), 1 + (n * 37 % 500) as i64)
        });
        let starts = orders.clone().map(|(n, from, to, amount)| {
            let input = (OWNERS[from].into(), OWNERS[to].into(), amount);
            engine.start(format!("transfer-{n}"), transfer, input)
        });
        let runs = engine.start_all(starts).await;

        let total: i64 = engine.run(format!("audit-{day}"), audit, ()).await?.iter().sum();
        assert_eq!(total, OPENING_BALANCE * OWNERS.len() as i64);

        let mut made = 0;
        for ((_, from, to, amount), run) in orders.zip(runs) {
            if run?.result().await? {
                expected[from] -= amount;
                expected[to] += amount;
                made += 1;
            }
        }
        println!("day {day}: {made} of {TRANSFERS_A_DAY} transfers made, total {total}");
    }

    // Each transfer that said it was made took effect exactly once.
    let balances = engine.run("audit-last", audit, ()).await?;
    assert_eq!(balances, expected);
    assert!(balances.iter().all(|balance| *balance >= 0));
    println!("balances: {balances:?}");
    engine.shutdown().await
}

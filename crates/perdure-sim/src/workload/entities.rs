//! The entities of the workload, and the code that uses them.

use std::collections::BTreeMap;
use std::time::Duration;

use perdure::{Context, EntityContext, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::durable::{GLITCH, call, is_broken};
use super::{Place, Step};

pub const ACCOUNTS: u8 = 3;

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub balance: i64,
}

#[perdure::entity]
impl Account {
    fn get(&self) -> i64 {
        self.balance
    }

    fn set(&mut self, balance: i64) {
        self.balance = balance;
    }
}

/// Reads and then writes, so the total is conserved only if the locks exclude.
#[perdure::function]
pub async fn transfer(cx: Context, from: u8, to: u8, place: Place) -> Result<()> {
    let [from, to] = [from, to].map(|number| Account::entity(number.to_string()));
    let patience =
        Duration::from_millis(if place.label.is_multiple_of(4) { 2 } else { 10_000_000 });
    let _locks = match cx.lock([&from, &to]).timeout(patience).await {
        Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(()),
        locks => locks?,
    };
    let balances = cx.try_join_all([cx.ask(from.get()), cx.ask(to.get())]).await?;
    call(&cx, Step::default(), place).await?;
    cx.send(from.set(balances[0] - 1))?;
    cx.send(to.set(balances[1] + 1))
}

/// Counts each sender's notes for as long as they come once and in order.
#[derive(Default, Serialize, Deserialize)]
pub struct Diary {
    notes: BTreeMap<u64, u8>,
    pub is_spoilt: bool,
}

#[perdure::entity]
impl Diary {
    fn note(&mut self, sender: u64, number: u8) {
        let next = self.notes.entry(sender).or_default();
        self.is_spoilt |= std::mem::replace(next, number + 1) != number;
    }

    fn spoil_and_fail(&mut self, cx: &mut EntityContext) -> Result<()> {
        self.is_spoilt = true;
        cx.send(Diary::entity("copy").note(0, 99))?;
        Err(Error::new("it failed"))
    }

    /// Passes notes on to another diary, and starts a run.
    fn relay(&self, cx: &mut EntityContext, sender: u64) -> Result<()> {
        let copy = Diary::entity("copy");
        (0..3).try_for_each(|number| cx.send(copy.note(sender, number)))?;
        cx.send(copy.close(sender))?;
        cx.start(format!("relayed-{}", sender % 2), nothing, ())
    }

    fn close(&mut self, cx: &mut EntityContext, sender: u64) -> u8 {
        let count = self.notes.remove(&sender).unwrap_or(0);
        if self.notes.is_empty() && !self.is_spoilt {
            cx.delete();
        }
        count
    }
}

/// Shows whether a client's call has acted more than once.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    times: BTreeMap<u64, u32>,
}

/// Broken code cannot read it, which parks the tally.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct CallNumber(u64);

impl TryFrom<u64> for CallNumber {
    type Error = &'static str;

    fn try_from(number: u64) -> std::result::Result<Self, Self::Error> {
        if is_broken() { Err(GLITCH) } else { Ok(Self(number)) }
    }
}

#[perdure::entity]
impl Tally {
    fn count(&mut self, call: CallNumber) -> u32 {
        *self.times.entry(call.0).and_modify(|times| *times += 1).or_insert(1)
    }
}

#[perdure::function]
pub async fn nothing(cx: Context) -> Result<()> {
    cx.sleep_until(cx.now() + Duration::from_millis(30)).await
}

/// A start by name gets this version, if any process has it just then.
#[perdure::function(name = "nothing", version = 2)]
pub async fn nothing_sooner(cx: Context) -> Result<()> {
    cx.sleep(Duration::from_millis(20)).await
}

/// Returns how many of its notes the diary had.
pub async fn write_diary(cx: &Context, count: u8, sender: u64) -> Result<u8> {
    let diary = Diary::entity((sender % 2).to_string());
    for number in 0..count {
        cx.send(diary.note(sender, number))?;
        if sender >> (8 + number) & 1 == 1 {
            cx.send(diary.spoil_and_fail())?;
        }
    }
    cx.send(diary.relay(sender).after(Duration::from_millis(sender % 7)))?;
    cx.ask(diary.close(sender)).await
}

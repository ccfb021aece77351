//! The code that the workers have. Its steps reach the test through standard output and files.

use std::path::Path;
use std::time::Duration;

use perdure::{Context, Error, Result, StepContext, Worker, WorkerBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How far an account may be overdrawn.
pub const CREDIT: i64 = 200;

pub fn builder() -> WorkerBuilder {
    Worker::builder()
        .register(repeat)
        .register(echo)
        .register(refuse)
        .register(broken)
        .register(stumble)
        .register(stumbles)
        .register(approve)
        .register(collect)
        .register(gate)
        .register(gated)
        .register(work)
        .register(job)
        .register(transfer)
        .register(hold)
        .entity::<Account>()
}

#[perdure::step]
async fn repeat(value: Value) -> Result<Value> {
    Ok(value)
}

#[perdure::function]
async fn echo(cx: Context, value: Value) -> Result<Value> {
    cx.call(repeat, value).await
}

#[perdure::function]
async fn refuse(_: Context, why: String) -> Result<()> {
    Err(Error::new(why))
}

#[perdure::function]
async fn broken(_: Context, why: String) -> Result<()> {
    panic!("{why}")
}

#[perdure::step]
async fn stumble(why: String) -> Result<()> {
    Err(Error::new(why))
}

#[perdure::function]
async fn stumbles(cx: Context, why: String) -> Result<()> {
    cx.call(stumble, why).await
}

#[perdure::function]
async fn approve(cx: Context) -> Result<bool> {
    cx.promise("approval").await
}

/// Returns the numbers that it was sent before a zero.
#[perdure::function]
async fn collect(cx: Context) -> Result<Vec<i64>> {
    let mut numbers = Vec::new();
    loop {
        match cx.signal("number").await? {
            0 => return Ok(numbers),
            number => numbers.push(number),
        }
        cx.publish(&numbers);
    }
}

async fn until_there_is(file: &str) {
    while !Path::new(file).exists() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Waits for the file `open`, and returns the name of its worker.
#[perdure::step]
async fn gate(cx: StepContext) -> Result<String> {
    println!("{} is at the gate", cx.run_id());
    until_there_is("open").await;
    Ok(std::env::var("PERDURE_TEST_WORKER")?)
}

#[perdure::function]
async fn gated(cx: Context) -> Result<String> {
    cx.call(gate, ()).await
}

fn abort_unless_mended() {
    if !Path::new("mended").exists() {
        std::process::abort();
    }
}

/// The deadly one is the quickest, so the others are under way when it strikes.
#[perdure::step]
async fn work(is_deadly: bool) -> Result<()> {
    tokio::time::sleep(Duration::from_millis(if is_deadly { 5 } else { 60 })).await;
    if is_deadly {
        abort_unless_mended();
    }
    Ok(())
}

/// Its `flaw` is in its `step` or its `function`, or it has none.
#[perdure::function]
async fn job(cx: Context, flaw: String) -> Result<String> {
    cx.call(work, flaw == "step").await?;
    if flaw == "function" {
        abort_unless_mended();
    }
    cx.call(work, false).await.map(|()| flaw)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub balance: i64,
    pub changes: u64,
}

#[perdure::entity]
impl Account {
    pub fn balance(&self) -> i64 {
        self.balance
    }

    pub fn add(&mut self, amount: i64) -> i64 {
        (self.balance, self.changes) = (self.balance + amount, self.changes + 1);
        self.balance
    }

    fn object(&self, why: String) -> Result<()> {
        Err(Error::new(why))
    }
}

/// The step between the two changes lets a fault find the money in neither account.
#[perdure::function]
pub async fn transfer(cx: Context, from: usize, to: usize, amount: i64) -> Result<bool> {
    let [from, to] = [from, to].map(|number| Account::entity(number.to_string()));
    let _locks = cx.lock([&from, &to]).await?;
    if cx.ask(from.balance()).await? - amount < -CREDIT {
        return Ok(false);
    }
    cx.ask(from.add(-amount)).await?;
    cx.call(repeat, amount.into()).await?;
    cx.ask(to.add(amount)).await.map(|_| true)
}

#[perdure::function]
async fn hold(cx: Context, key: String) -> Result<()> {
    let _lock = cx.lock([&Account::entity(key)]).await?;
    cx.promise("release").await
}

//! The loop of Distributed Async Await: a call creates a durable promise, and an await suspends on it.
//!
//! Run `cargo run --example foo_bar -- ./data`, kill it part-way, and run it again.
#![allow(clippy::disallowed_names)]

use std::time::Duration;

use perdure::{Context, Engine, Result};

#[perdure::function]
async fn foo(cx: Context, m: u64) -> Result<u64> {
    let mut r = 0;
    for i in 0..m {
        let p = cx.call(bar, i);
        let v = p.await?;
        r += v;
    }
    Ok(r)
}

#[perdure::function]
async fn bar(cx: Context, i: u64) -> Result<u64> {
    cx.call(say, format!("bar({i})")).await?;
    cx.sleep(Duration::from_millis(300)).await?;
    Ok(i)
}

/// Printing touches the world, so it is a step. In a function, each replay would print again.
#[perdure::step]
async fn say(line: String) -> Result<()> {
    println!("{line}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = std::env::args_os().nth(1).unwrap_or("data".into());
    let engine =
        Engine::builder().register(foo).register(bar).register(say).open(directory).await?;
    println!("foo(10) = {}", engine.run("foo-10", foo, 10).await?);
    engine.shutdown().await
}

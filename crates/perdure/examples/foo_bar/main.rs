//! The loop of Distributed Async Await: a call creates a durable promise, and an await suspends on it.
//!
//! Run `cargo run --example foo_bar -- ./data`, kill it part-way, and run it again.
#![allow(clippy::disallowed_names)]

mod functions;

use perdure::{Engine, Result};

use self::functions::{bar, foo, say};

#[tokio::main]
async fn main() -> Result<()> {
    let directory = std::env::args_os().nth(1).unwrap_or("data".into());
    let engine =
        Engine::builder().register(foo).register(bar).register(say).open(directory).await?;
    println!("foo(10) = {}", engine.run("foo-10", foo, 10).await?);
    engine.shutdown().await
}

//! Durable execution: ordinary async functions that survive crashes, deploys and months of waiting.
//!
//! A [`function`] is deterministic code that makes calls through its [`Context`]. A [`step`] is code
//! that touches the world. An [`Engine`] records every call and result in a directory, and after a
//! restart takes each unfinished run on from where it was.
//!
//! ```
//! use perdure::{Context, Engine, Result};
//!
//! #[perdure::step]
//! async fn square(i: u64) -> Result<u64> {
//!     Ok(i * i)
//! }
//!
//! #[perdure::function]
//! async fn sum_of_squares(cx: Context, n: u64) -> Result<u64> {
//!     let mut sum = 0;
//!     for i in 0..n {
//!         let promise = cx.call(square, i); // creates a durable promise and starts the work
//!         sum += promise.await?; // suspends on it
//!     }
//!     Ok(sum)
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//! #   let directory = tempfile::tempdir()?;
//!     let engine =
//!         Engine::builder().register(square).register(sum_of_squares).open(&directory).await?;
//!     let run = engine.start("sum-1", sum_of_squares, 10).await?; // returns once durable
//!     assert_eq!(run.result().await?, 285);
//!     engine.shutdown().await
//! }
//! ```
//!
//! # Features
//!
//! - `remote`: `Worker` and `Client::connect`, which run the same functions against `perdure serve`.
//! - `server`: the module `server`, with which a program serves its own engine.

pub use perdure_sdk::*;
#[cfg(feature = "server")]
#[doc(inline)]
pub use perdure_server as server;

/// One item for each page, so that a failure names its page and line.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../../docs/steps.md")]
    struct Steps;
    #[doc = include_str!("../../../docs/signals.md")]
    struct Signals;
    #[doc = include_str!("../../../docs/entities.md")]
    struct Entities;
    #[doc = include_str!("../../../docs/cancellation.md")]
    struct Cancellation;
    #[doc = include_str!("../../../docs/schedules.md")]
    struct Schedules;
    #[doc = include_str!("../../../docs/endless-runs.md")]
    struct EndlessRuns;
    #[doc = include_str!("../../../docs/versions.md")]
    struct Versions;
    #[doc = include_str!("../../../docs/flow-control.md")]
    struct FlowControl;
    #[doc = include_str!("../../../docs/queries.md")]
    struct Queries;
    #[doc = include_str!("../../../docs/testing-your-code.md")]
    struct TestingYourCode;
    #[cfg(all(feature = "remote", feature = "server"))]
    #[doc = include_str!("../../../docs/server.md")]
    struct Server;
}

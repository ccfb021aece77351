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
#![warn(missing_docs)]

mod definition;
mod engine;
mod error;
mod function;
mod json;
pub mod offline;
mod registry;
mod retry;
mod step;

pub use definition::{Callable, Function};
pub use engine::{Engine, EngineBuilder, Metrics, Run};
pub use error::{Error, ErrorKind, Result};
pub use function::{Context, Either, Promise};
pub use perdure_core::Pipelining;
pub use perdure_engine::{PendingCall, RunState, Status, Waiting};
pub use perdure_macros::{function, step};
pub use retry::Retry;
pub use step::StepContext;

/// What the attributes expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::definition::{
        Code, Definition, IsFunction, IsStep, Item, Returns, UseCxCallOrEngineStart, check_input,
    };
    pub use crate::function::begin;
    pub use crate::step::{async_step, blocking_step};
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/guide.md")]
struct Manual;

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

// The attributes name this crate, and the schedules use one.
extern crate self as perdure;

mod definition;
mod engine;
mod entity;
mod error;
mod function;
mod json;
mod limit;
pub mod offline;
mod options;
mod registry;
mod retry;
mod schedule;
mod step;
pub mod testing;
mod time;

pub use definition::{Callable, Function};
pub use engine::{
    Engine, EngineBuilder, Filter, Follow, Metrics, Page, Request, Run, RunSummary, Sending,
    StandalonePromise, Start,
};
pub use entity::{Entity, EntityContext, EntityId, EntityRef, Operation};
pub use error::{Error, ErrorKind, Result};
pub use function::{
    Context, Either, JoinAll, Locking, Locks, Map, MapProgress, Promise, RaceAll, TryJoinAll,
};
pub use limit::Limit;
pub use perdure_core::{Pipelining, Stage};
pub use perdure_engine::{EntityStatus, PendingCall, RunState, Status, Waiting};
pub use perdure_macros::{entity, function, step};
pub use retry::Retry;
pub use schedule::{CatchUp, Overlap, Schedule, ScheduleStatus};
pub use step::StepContext;

/// What the attributes expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::definition::{
        Code, Definition, IsFunction, IsStep, Item, Returns, UseCxCallOrEngineStart, check_input,
    };
    pub use crate::entity::{Applied, apply};
    pub use crate::function::begin;
    pub use crate::step::{async_step, blocking_step};
}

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
}

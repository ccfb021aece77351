//! Perdure's functions, engine, client and worker. Programs use them through the crate `perdure`.

#![warn(missing_docs)]

// The attributes name this crate, and the schedules use one.
extern crate self as perdure;

mod client;
mod definition;
mod engine;
mod entity;
mod error;
mod function;
mod json;
mod limit;
pub mod offline;
mod options;
mod registration;
mod registry;
#[cfg(feature = "remote")]
mod remote;
mod retry;
mod schedule;
mod step;
pub mod testing;
mod time;
mod webhook;

pub use client::{
    AnyEntity, Client, Filter, Follow, JournalEntry, JournalPage, Metrics, Page, Request, Run,
    RunSummary, Sending, StandalonePromise, Start,
};
pub use definition::{Callable, Function};
pub use engine::{Engine, EngineBuilder};
pub use entity::{Entity, EntityContext, EntityId, EntityRef, Operation};
pub use error::{Error, ErrorKind, Result};
pub use function::{
    Context, Either, JoinAll, Locking, Locks, Map, MapProgress, Promise, RaceAll, TryJoinAll,
};
pub use limit::Limit;
pub use perdure_core::{Pipelining, Stage};
pub use perdure_engine::{EntityStatus, PendingCall, RunState, Status, Waiting, WorkerStatus};
pub use perdure_macros::{entity, function, step};
#[cfg(feature = "remote")]
pub use remote::{Connect, Worker, WorkerBuilder};
pub use retry::Retry;
pub use schedule::{CatchUp, Overlap, Schedule, ScheduleStatus, Timing};
pub use step::StepContext;
pub use webhook::Webhook;

/// What the attributes expand to, and the server needs. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::client::namespace_of;
    pub use crate::definition::{
        Code, Definition, IsFunction, IsStep, Item, Returns, UseCxCallOrEngineStart, check_input,
    };
    pub use crate::entity::{Applied, apply};
    pub use crate::error::error_of;
    pub use crate::function::begin;
    #[cfg(feature = "remote")]
    pub use crate::remote::stop_signal;
    pub use crate::schedule::{PromiseSchedule, Template};
    pub use crate::step::{async_step, blocking_step};
}

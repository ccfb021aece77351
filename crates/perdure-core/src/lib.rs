//! One Perdure partition as a pure state machine: an [`Event`] goes in, [`Effect`]s come out.
//!
//! Nothing here reads a clock, draws a random number, waits or does I/O. The `#[n(..)]` numbers on
//! the types are the storage format, which `docs/format.md` describes.

mod bytes;
mod call;
pub mod checkpoint;
pub mod codec;
mod effect;
pub mod event;
pub mod json;
mod key;
pub mod limits;
mod message;
mod state;

pub use bytes::{Payload, Text};
pub use call::{Call, CallId, Delivery, Failure, FailureKind, Outcome, Retry};
pub use effect::{Effect, Pipelining};
pub use event::Event;
pub use key::{Key, KeyMap, PartitionId};
pub use message::{Message, PromiseRef};
pub use state::{
    Chunk, Custody, Entry, Failing, Head, Journal, ParkCause, Parked, Partition, Pending,
    PendingStep, Resident, Run,
};

/// Milliseconds: since the Unix epoch for a moment, or a plain count for a duration.
pub type Millis = u64;

/// Tells apart the runs that have had one id. It is random, so a lost history's never comes back.
pub type Incarnation = u64;

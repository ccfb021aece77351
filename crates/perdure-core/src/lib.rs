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
mod listing;
mod message;
mod options;
mod promise;
mod state;

pub use bytes::{Payload, Shared, Text};
pub use call::{
    Call, CallId, Delivery, Failure, FailureKind, Outcome, Posted, Round, outcome_bytes,
};
pub use effect::{Effect, Pipelining};
pub use event::Event;
pub use key::{Key, KeyMap, Kind, PartitionId};
pub use listing::{Relisting, Row, Stage};
pub use message::{Asker, Beginning, Content, Message, Operation, PromiseRef, Ticket, Topic};
pub use options::{ANY_VERSION, FIRST_VERSION, Limit, Options, Quota, Retry};
pub use promise::{Address, Settlement, Snapshot, Terms};
pub use state::{
    Chunk, Claim, Custody, Entity, Entry, Errand, Extra, Failing, Gate, Head, Journal, Lease, Mail,
    Open, ParkCause, Parked, Partition, Pending, PendingStep, Promised, Resident, Run, Task,
    TaskState, WHOLE_RUN,
};

/// Milliseconds: since the Unix epoch for a moment, or a plain count for a duration.
pub type Millis = u64;

/// Tells apart the runs that have had one id. It is random, so a lost history's never comes back.
pub type Incarnation = u64;

/// The end of a wait. `time` was rounded down, and a wait must never be short.
pub fn after(time: Millis, duration: Millis) -> Millis {
    time.saturating_add(duration).saturating_add(duration.min(1))
}

//! Where Perdure keeps bytes: a [`Log`] of batches and a [`Store`] of checkpoints.
//!
//! Nothing here knows what an event means.

mod error;
pub mod local;
pub mod memory;

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

pub use error::{Error, Result};

/// Identifies one batch of a log. A later batch has a greater position.
pub type LogPosition = u64;

/// An open log and store that belong together.
pub struct Storage {
    pub log: Box<dyn Log>,
    pub store: Arc<dyn Store>,
    pub identity: Identity,
}

#[derive(Clone, Debug)]
pub struct Identity {
    /// Random, and fixed when the storage was created. A copy gets another.
    pub fingerprint: u64,
    pub partitions: u16,
    /// What the application's steps act on, if it has said. It is one line of text.
    pub world: Option<String>,
}

/// What the reader of a batch says about it: `Err` if its contents make no sense.
pub type Verdict = std::result::Result<(), Rejected>;

#[derive(Debug)]
pub enum Rejected {
    /// The log turns this into damage at the batch's position.
    Malformed(String),
    /// The reader failed for a reason of its own.
    Failed(Error),
}

/// An ordered sequence of batches, durable as a prefix.
pub trait Log: Send {
    /// Reads the batch at `from`, or the first ever, and all that follow, and makes them durable.
    /// It must be called once, before any append. Returns how much space those batches take.
    fn replay(
        &mut self,
        from: Option<LogPosition>,
        read: &mut dyn FnMut(&[u8]) -> Verdict,
    ) -> Result<u64>;

    /// Returns once the batch is durable. After [`Error::Full`] the same batch may be offered
    /// again; after any other error the log must be dropped.
    fn append(&mut self, batch: &[u8]) -> Result<Appended>;

    /// Allows the batches before `position` to be discarded.
    fn trim(&mut self, position: LogPosition) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub position: LogPosition,
    /// The space that the batch takes in the log.
    pub bytes: u64,
}

/// A key, and its new value or `None` to delete it.
pub type Write<'a> = (Vec<u8>, Option<Cow<'a, [u8]>>);

/// Is given each key and its value.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> ControlFlow<()>;

/// Ordered keys and values that change a whole checkpoint at a time.
pub trait Store: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits in order the keys that begin with `prefix`, starting at `from`, as of one checkpoint.
    fn scan(&self, prefix: &[u8], from: &[u8], visit: Visit<'_>) -> Result<()>;

    /// Applies all of `writes` or none, durably. The keys are distinct and in ascending order.
    /// `freed_bytes` is roughly how much they delete, so that the space can be given back.
    fn write(&self, writes: &[Write<'_>], freed_bytes: u64) -> Result<()>;

    /// Fails while the space that is left should be kept for the work already accepted.
    fn check_room(&self) -> Result<()>;

    /// The error for a value that is missing or makes no sense, naming where the store is.
    fn damaged(&self, detail: String) -> Error;
}

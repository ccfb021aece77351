//! The jobs that read and write storage.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use perdure_core::checkpoint::layout::{self, Wake};
use perdure_core::{Key, Kind, Millis, PartitionId};
use perdure_storage::{Appended, Error, Log, LogPosition, Result, Store};

use crate::panic_message;
use crate::stored::{self, Found};

/// A library may panic on a damaged file. That must stop the engine, and not hang it.
pub(crate) fn guarded<T>(access: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(access))
        .unwrap_or_else(|panic| Err(Error::Panicked(panic_message(&*panic).into())))
}

/// Finds out, for each key, whether the store has a run.
pub struct Load {
    pub(crate) keys: Vec<Key>,
}

pub type Loaded = Vec<(Key, Option<Box<Found>>)>;

impl Load {
    pub(super) fn run(self, store: &dyn Store) -> Result<Loaded> {
        let mut loaded = Vec::with_capacity(self.keys.len());
        for key in self.keys {
            let run = stored::run(store, &key)?;
            loaded.push((key, run.map(Box::new)));
        }
        Ok(loaded)
    }
}

/// Finds the stored runs of a partition whose time has come.
pub struct Scan {
    pub(crate) partition: PartitionId,
    pub(crate) from: Wake,
    pub(crate) until: Millis,
    pub(crate) limit: usize,
}

pub struct Scanned {
    pub(crate) partition: PartitionId,
    pub(crate) due: Vec<Key>,
    /// The first entry that was not returned.
    pub(crate) next: Option<Wake>,
}

impl Scan {
    pub(super) fn run(self, store: &dyn Store) -> Result<Scanned> {
        let Self { partition, from, until, limit } = self;
        let (mut due, mut next) = (Vec::new(), None);
        stored::scan(store, &Wake::prefix(partition), &from.encode(partition), |key, _| {
            match stored::understand(store, "an entry of the wake index", Wake::decode(key))? {
                wake if wake.due <= until && due.len() < limit => due.extend(wake.run),
                wake => next = Some(wake),
            }
            Ok(if next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(Scanned { partition, due, next })
    }
}

/// Finds the next few of the stored schedules and gates.
#[derive(Default)]
pub struct FindClocked {
    pub(crate) after: Option<Key>,
}

impl FindClocked {
    pub(super) fn run(self, store: &dyn Store) -> Result<Vec<Key>> {
        let first = [layout::RUNS, Kind::Schedule.prefix()].concat();
        let from = self.after.map_or(first, |after| [layout::run(&after), vec![0]].concat());
        let mut keys = Vec::new();
        stored::scan(store, layout::RUNS, &from, |key, _| {
            let key = stored::understand(store, "the key of a run", Key::from_bytes(&key[1..]))?;
            let is_wanted = matches!(key.kind(), Kind::Schedule | Kind::Gate) && keys.len() < 128;
            keys.extend(is_wanted.then_some(key));
            Ok(if is_wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(keys)
    }
}

/// Makes one batch durable. It owns the log meanwhile, so there is never a second.
pub struct Commit {
    pub(crate) log: Box<dyn Log>,
    pub(crate) batch: Vec<u8>,
    pub(crate) trim: Option<LogPosition>,
}

pub struct Committed {
    pub(crate) log: Box<dyn Log>,
    pub(crate) batch: Vec<u8>,
    pub(crate) result: Result<Appended>,
}

impl Commit {
    pub(super) fn run(self) -> Committed {
        let Self { mut log, batch, trim } = self;
        let result = trim.map_or(Ok(()), |position| log.trim(position));
        let result = result.and_then(|()| guarded(|| log.append(&batch)));
        Committed { log, batch, result }
    }
}

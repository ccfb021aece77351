//! A checkpoint store that keeps the trait's promises and no more.

use std::path::Path;
use std::sync::Arc;

use perdure_storage::memory::{Memory, Values};
use perdure_storage::{Error, Result, Visit, Write};

use super::SharedFaults;
use crate::Mishap;

#[derive(Clone)]
pub struct Store {
    faults: SharedFaults,
    memory: Memory,
}

fn path() -> &'static Path {
    Path::new("/checkpoints")
}

impl Store {
    pub(super) fn new(faults: SharedFaults) -> Self {
        Self { faults, memory: Memory::default() }
    }

    /// For the checks, which suffer no faults.
    pub fn values(&self) -> Arc<Values> {
        self.memory.values()
    }

    fn read(&self) -> Result<&Memory> {
        self.faults
            .lock()
            .access(Mishap::FailedRead, |_, _| {})
            .map_err(Error::io("read", path()))?;
        Ok(&self.memory)
    }
}

impl perdure_storage::Store for Store {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.read()?.get(key)
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: Visit<'_>) -> Result<()> {
        self.read()?.scan(prefix, from, visit)
    }

    fn write(&self, writes: &[Write<'_>], _: u64) -> Result<()> {
        assert!(
            writes.is_sorted_by(|a, b| a.0 < b.0),
            "a checkpoint's keys are distinct and in order"
        );
        let faults = &mut *self.faults.lock();
        if faults.is_full {
            return Err(Error::io("write", path())(faults.no_space()));
        }
        let written = faults.access(Mishap::FailedWrite, |_, is_cut_short| {
            self.memory
                .write(if is_cut_short { &[] } else { writes }, 0)
                .expect("memory never fails");
        });
        written.map_err(Error::io("write", path()))
    }

    fn check_room(&self) -> Result<()> {
        match self.faults.lock().is_nearly_full {
            true => Err(Error::NearlyFull { path: path().into(), free: 0, wanted: 1 }),
            false => Ok(()),
        }
    }

    fn damaged(&self, detail: String) -> Error {
        Error::Damaged { path: path().into(), detail }
    }
}

//! A checkpoint store that keeps the trait's promises and no more.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use perdure_storage::{Error, Result, Visit, Write};

use super::SharedFaults;
use crate::Mishap;

pub type Values = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone)]
pub struct Store {
    faults: SharedFaults,
    values: Arc<Mutex<Arc<Values>>>,
}

fn path() -> &'static Path {
    Path::new("/checkpoints")
}

impl Store {
    pub(super) fn new(faults: SharedFaults) -> Self {
        Self { faults, values: Arc::default() }
    }

    /// For the checks, which suffer no faults.
    pub fn values(&self) -> Arc<Values> {
        self.values.lock().clone()
    }

    fn read(&self) -> Result<Arc<Values>> {
        self.faults
            .lock()
            .access(Mishap::FailedRead, |_, _| {})
            .map_err(Error::io("read", path()))?;
        Ok(self.values())
    }
}

impl perdure_storage::Store for Store {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.read()?.get(key).cloned())
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: Visit<'_>) -> Result<()> {
        let values = self.read()?;
        let mut within =
            values.range(from.to_vec()..).take_while(|(key, _)| key.starts_with(prefix));
        let _ = within.try_for_each(|(key, value)| visit(key, value));
        Ok(())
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
            let mut values = self.values.lock();
            let values = Arc::make_mut(&mut values);
            for (key, value) in writes.iter().filter(|_| !is_cut_short) {
                match value {
                    Some(value) => values.insert(key.clone(), value.to_vec()),
                    None => values.remove(key),
                };
            }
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

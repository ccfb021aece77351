//! Storage that lasts only as long as its process, for tests.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    Appended, Error, Identity, Log, LogPosition, Rejected, Result, Storage, Store, Verdict, Visit,
    Write,
};

pub type Values = BTreeMap<Vec<u8>, Vec<u8>>;

type Batches = VecDeque<(LogPosition, Vec<u8>)>;

/// Clones share their contents, so an engine can be opened again on what another left.
#[derive(Clone, Default)]
pub struct Memory {
    batches: Arc<Mutex<Batches>>,
    values: Arc<Mutex<Arc<Values>>>,
}

impl Memory {
    pub fn storage(&self, identity: Identity) -> Storage {
        Storage { log: Box::new(self.clone()), store: Arc::new(self.clone()), identity }
    }

    /// The store as of its last write.
    pub fn values(&self) -> Arc<Values> {
        self.values.lock().clone()
    }
}

impl Log for Memory {
    fn replay(
        &mut self,
        from: Option<LogPosition>,
        read: &mut dyn FnMut(&[u8]) -> Verdict,
    ) -> Result<u64> {
        let mut bytes = 0;
        for (_, batch) in self.batches.lock().iter().filter(|(position, _)| Some(*position) >= from)
        {
            bytes += batch.len() as u64;
            read(batch).map_err(|rejected| match rejected {
                Rejected::Malformed(detail) => self.damaged(detail),
                Rejected::Failed(error) => error,
            })?;
        }
        Ok(bytes)
    }

    fn append(&mut self, batch: &[u8]) -> Result<Appended> {
        let mut batches = self.batches.lock();
        let position = batches.back().map_or(0, |(last, _)| last + 1);
        batches.push_back((position, batch.to_vec()));
        Ok(Appended { position, bytes: batch.len() as u64 })
    }

    fn trim(&mut self, first: LogPosition) -> Result<()> {
        self.batches.lock().retain(|(position, _)| *position >= first);
        Ok(())
    }
}

impl Store for Memory {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.values.lock().get(key).cloned())
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: Visit<'_>) -> Result<()> {
        let values = self.values();
        let mut within =
            values.range(from.to_vec()..).take_while(|(key, _)| key.starts_with(prefix));
        let _ = within.try_for_each(|(key, value)| visit(key, value));
        Ok(())
    }

    fn write(&self, writes: &[Write<'_>], _: u64) -> Result<()> {
        let mut values = self.values.lock();
        let values = Arc::make_mut(&mut values);
        for (key, value) in writes {
            match value {
                Some(value) => values.insert(key.clone(), value.to_vec()),
                None => values.remove(key),
            };
        }
        Ok(())
    }

    fn check_room(&self) -> Result<()> {
        Ok(())
    }

    fn damaged(&self, detail: String) -> Error {
        Error::Damaged { path: "memory".into(), detail }
    }
}

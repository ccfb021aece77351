//! Lets the store close while a thread that is stuck in a function still has a handle to it.

use std::sync::Arc;

use parking_lot::RwLock;
use perdure_storage::{Error, Result, Store, Visit, Write};

pub(super) struct ClosableStore(RwLock<Option<Arc<dyn Store>>>);

impl ClosableStore {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self(RwLock::new(Some(store)))
    }

    pub fn close(&self) {
        *self.0.write() = None;
    }

    fn with<T>(&self, access: impl FnOnce(&dyn Store) -> Result<T>) -> Result<T> {
        self.0.read().as_deref().map_or(Err(Error::Closed), access)
    }
}

impl Store for ClosableStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with(|store| store.get(key))
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: Visit<'_>) -> Result<()> {
        self.with(|store| store.scan(prefix, from, visit))
    }

    fn write(&self, writes: &[Write<'_>], freed_bytes: u64) -> Result<()> {
        self.with(|store| store.write(writes, freed_bytes))
    }

    fn check_room(&self) -> Result<()> {
        self.with(|store| store.check_room())
    }

    fn damaged(&self, detail: String) -> Error {
        self.0.read().as_ref().map_or(Error::Closed, |store| store.damaged(detail))
    }
}

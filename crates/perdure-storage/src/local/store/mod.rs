//! Checkpoints in lsm-tree, the storage engine of fjall.
//!
//! A checkpoint is ingested as finished tables, which is atomic and durable by itself. So there is
//! no use for fjall's journal, which would write everything twice and takes some damage for a torn
//! tail, and compaction can be ours to restart after a full disk.

mod compaction;
mod files;
mod inventory;
mod tree;
mod trickle;

use std::ops::{Bound, ControlFlow};
use std::path::Path;
use std::sync::Arc;

use lsm_tree::{AbstractTree, Guard, SeqNo};
use tempfile::TempDir;

use self::compaction::Compactor;
use self::files::Files;
use self::tree::Tree;
use self::trickle::Trickle;
use super::lock::Lock;
use crate::{Error, Result, Store, Visit, Write};

/// New runs are refused while less than this is free, or a quarter of a small file system.
const HEADROOM_BYTES: u64 = 128 << 20;

/// The fields are dropped in order, so the lock is released only after everything has closed.
pub(super) struct TreeStore {
    /// Absent if the store is open only for reading.
    compactor: Option<Compactor>,
    tree: Arc<Tree>,
    _shadow: Option<TempDir>,
    _lock: Lock,
}

impl TreeStore {
    pub fn create(path: &Path) -> Result<()> {
        tree::config(path, 0, Default::default())
            .open()
            .map(drop)
            .map_err(|error| tree::translate("create", path, error))
    }

    pub fn open(path: &Path, cache_bytes: u64, lock: Lock) -> Result<Self> {
        let files = Files::new(path);
        files.set_strays_aside(&files.check_changed()?)?;
        let tree = Arc::new(Tree::open(files, path, cache_bytes)?);
        Ok(Self {
            compactor: Some(Compactor::spawn(tree.clone())),
            tree,
            _shadow: None,
            _lock: lock,
        })
    }

    /// Checks every byte and changes none. Opening a tree tidies it, so it opens a shadow of links.
    pub fn inspect(path: &Path, cache_bytes: u64, lock: Lock) -> Result<Self> {
        let files = Files::new(path);
        let shadow = files.shadow(&files.check_all()?)?;
        let tree = Arc::new(Tree::open(files, shadow.path(), cache_bytes)?);
        Ok(Self { compactor: None, tree, _shadow: Some(shadow), _lock: lock })
    }
}

impl Store for TreeStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.tree.access("read", |tree| tree.get(key, SeqNo::MAX))?.map(|value| value.to_vec()))
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: Visit<'_>) -> Result<()> {
        let range = (Bound::Included(from.into()), lsm_tree::util::prefix_to_range(prefix).1);
        let mut entries =
            self.tree.access("read", |tree| Ok(tree.range(range, SeqNo::MAX, None)))?;
        while let Some((key, value)) =
            self.tree.access("read", |_| entries.next().map(Guard::into_inner).transpose())?
            && visit(&key, &value) == ControlFlow::Continue(())
        {}
        Ok(())
    }

    fn write(&self, writes: &[Write<'_>], freed_bytes: u64) -> Result<()> {
        let compactor = self.compactor.as_ref().ok_or(Error::Closed)?;
        self.tree.change("write", |tree| {
            let mut ingestion = tree.ingestion()?;
            let mut trickle = Trickle::new(self.tree.files.path().join(inventory::LARGE_VALUES));
            for (key, value) in writes {
                match value {
                    Some(value) => ingestion.write(&key[..], &value[..])?,
                    None => ingestion.write_tombstone(&key[..])?,
                }
                trickle.after_write(value.as_ref().map_or(0, |value| value.len()));
            }
            // lsm-tree 3.1.10 syncs a new file of large values, but not the directory that names it.
            self.tree.files.sync_large_values()?;
            ingestion.finish()
        })?;
        compactor.after_write(freed_bytes);
        Ok(())
    }

    fn check_room(&self) -> Result<()> {
        let path = self.tree.files.path();
        // A file system that cannot say is taken to have room. A write will tell.
        let Ok(space) = rustix::fs::statvfs(path) else { return Ok(()) };
        let [free, size] =
            [space.f_bavail, space.f_blocks].map(|n| n.saturating_mul(space.f_frsize));
        // Freeing space rewrites the tables, so the headroom grows with them.
        let wanted = (HEADROOM_BYTES + self.tree.table_bytes()).min(size / 4);
        if free < wanted {
            Err(Error::NearlyFull { path: path.into(), free, wanted })
        } else {
            Ok(())
        }
    }

    fn damaged(&self, detail: String) -> Error {
        Error::damaged(self.tree.files.path(), detail)
    }
}

//! The tree's settings, and what follows when an access to it fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lsm_tree::config::{
    BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry,
    PartitioningPolicy, PinningPolicy,
};
use lsm_tree::{
    AbstractTree, AnyTree, Cache, CompressionType, Config, DescriptorTable, KvSeparationOptions,
    SequenceNumberCounter,
};
use parking_lot::RwLock;

use super::files::Files;
use super::inventory::Inventory;
use crate::{Error, Result};

/// Well below the usual limit for a process, which the application shares.
const OPEN_FILES: usize = if cfg!(target_os = "linux") { 400 } else { 100 };

pub(super) struct Tree {
    inner: AnyTree,
    pub files: Files,
    /// Shared by whatever creates files, and taken alone to remove those of a failed change.
    changing: RwLock<()>,
    /// Set if a change failed so late that the disk may or may not have it.
    is_in_doubt: AtomicBool,
}

pub(super) fn config(path: &Path, cache_bytes: u64, sequence: SequenceNumberCounter) -> Config {
    let bloom = FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(12.0));
    // Large values stay where they were first written, so compaction moves only small keys.
    let large_values = (KvSeparationOptions::default().separation_threshold(16 << 10))
        .age_cutoff(1.0)
        // A full file is synced at once, so the largest payload must not fill one.
        .file_target_size(256 << 20);
    Config::new(path, sequence, Default::default())
        .use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes)))
        .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_FILES))))
        .with_kv_separation(Some(large_values))
        .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
        .filter_policy(FilterPolicy::all(bloom))
        // Filters and indexes live in the cache in small pieces, so memory does not follow keys.
        .filter_block_pinning_policy(PinningPolicy::all(false))
        .index_block_pinning_policy(PinningPolicy::all(false))
        .filter_block_partitioning_policy(PartitioningPolicy::all(true))
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
}

pub(super) fn translate(action: &'static str, path: &Path, error: lsm_tree::Error) -> Error {
    match error {
        lsm_tree::Error::Io(error) => Error::io(action, path)(error),
        other => Error::damaged(path, other.to_string()),
    }
}

impl Tree {
    /// `at` is the directory of `files`, or its shadow.
    pub fn open(files: Files, at: &Path, cache_bytes: u64) -> Result<Self> {
        let sequence = SequenceNumberCounter::default();
        let inner = diagnosed(&files, "open", || config(at, cache_bytes, sequence.clone()).open())?;
        let next = inner.get_highest_seqno().map_or(0, |highest| highest + 1);
        sequence.set(next);
        Ok(Self { inner, files, changing: RwLock::default(), is_in_doubt: false.into() })
    }

    #[inline]
    pub fn access<T>(
        &self,
        action: &'static str,
        access: impl FnOnce(&AnyTree) -> lsm_tree::Result<T>,
    ) -> Result<T> {
        diagnosed(&self.files, action, || access(&self.inner))
    }

    /// After a failure, the space that the change took is given back, so it can be tried again.
    pub fn change(
        &self,
        action: &'static str,
        change: impl FnOnce(&AnyTree) -> lsm_tree::Result<()>,
    ) -> Result<()> {
        let changing = self.changing.read();
        if self.is_in_doubt.load(Ordering::SeqCst) {
            return Err(Error::InDoubt(self.files.path().into()));
        }
        self.files.drop_strays();
        let result = self.access(action, change);
        drop(changing);
        if result.is_ok() {
            self.files.note_written();
        } else {
            let _alone = self.changing.write();
            let version = self.access("read", |tree| Ok(tree.current_version().id())).ok();
            match Inventory::read(self.files.path()) {
                Ok(stored) if Some(stored.version) == version => {
                    self.files.remove_unlisted(&stored)
                }
                Err(Error::Io { .. }) if version.is_some() => {}
                _ => self.is_in_doubt.store(true, Ordering::SeqCst),
            }
        }
        result
    }

    pub fn table_bytes(&self) -> u64 {
        self.inner.current_version().iter_levels().map(|level| level.size()).sum()
    }
}

/// The library names no file in its errors, and may panic on a damaged one. Checksums tell which.
#[inline]
fn diagnosed<T>(
    files: &Files,
    action: &'static str,
    access: impl FnOnce() -> lsm_tree::Result<T>,
) -> Result<T> {
    let error = match catch_unwind(AssertUnwindSafe(access)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => translate(action, files.path(), error),
        Err(_) => Error::Panicked(format!("it could not {action} {:?}", files.path())),
    };
    match error {
        Error::Full { .. } => Err(error),
        _ => Err(files.check_all().err().unwrap_or(error)),
    }
}

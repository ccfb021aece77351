//! Checkpoints in fjall.
//!
//! A checkpoint is ingested as finished tables, which is atomic and durable by itself. It skips
//! fjall's journal and memtable: they would write everything twice, and the journal takes some
//! damage for a torn tail.

use std::fs::File;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fjall::compaction::Leveled;
use fjall::config::{BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry};
use fjall::config::{PartitioningPolicy, PinningPolicy};
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions};

use super::directory::Lock;
use crate::{Error, Result, Store, Write};

const KEYSPACE: &str = "state";

pub(super) struct FjallStore {
    path: PathBuf,
    keyspace: Keyspace,
    _database: Database,
    /// Last, so that it is released only after fjall has closed.
    _lock: Lock,
}

impl FjallStore {
    pub fn create(path: &Path) -> Result<()> {
        let database = Database::builder(path).worker_threads(1).open();
        let keyspace = database.and_then(|database| database.keyspace(KEYSPACE, options).map(drop));
        keyspace.map_err(|error| translate("create", path, error))
    }

    pub fn open(path: &Path, cache_bytes: u64, lock: Lock) -> Result<Self> {
        // Left to itself, fjall would put a new, empty database in place of a missing one.
        let marker = path.join("version");
        if !marker.try_exists().map_err(Error::io("read", &marker))? {
            return Err(Error::damaged(&marker, "it is missing"));
        }
        let failed = |error| translate("open", path, error);
        let builder = Database::builder(path).cache_size(cache_bytes).worker_threads(1);
        let database = builder.open().map_err(failed)?;
        if !database.keyspace_exists(KEYSPACE) {
            return Err(Error::damaged(path, "its keyspace is missing"));
        }
        let keyspace = database.keyspace(KEYSPACE, options).map_err(failed)?;
        Ok(Self { path: path.into(), keyspace, _database: database, _lock: lock })
    }
}

fn options() -> KeyspaceCreateOptions {
    let bloom = FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(12.0));
    KeyspaceCreateOptions::default()
        // Large values stay where they were first written, so compaction moves only small keys.
        .with_kv_separation(Some(KvSeparationOptions::default().separation_threshold(16 << 10)))
        // Ids are random, so each merge rewrites all of the first level: keep that level small.
        .compaction_strategy(Arc::new(
            Leveled::default().with_table_target_size(4 << 20).with_l0_threshold(4),
        ))
        .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
        .filter_policy(FilterPolicy::all(bloom))
        // Filters and indexes live in the cache in small pieces, so memory does not follow keys.
        .filter_block_pinning_policy(PinningPolicy::all(false))
        .index_block_pinning_policy(PinningPolicy::all(false))
        .filter_block_partitioning_policy(PartitioningPolicy::all(true))
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
}

fn translate(action: &'static str, path: &Path, error: fjall::Error) -> Error {
    match error {
        fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => {
            Error::io(action, path)(error)
        }
        fjall::Error::Locked => Error::Locked(path.into()),
        other => Error::damaged(path, other.to_string()),
    }
}

impl Store for FjallStore {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let value = self.keyspace.get(key).map_err(|error| translate("read", &self.path, error))?;
        Ok(value.map(|value| value.to_vec()))
    }

    fn scan(
        &self,
        prefix: &[u8],
        from: &[u8],
        visit: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let end = fjall::util::prefix_to_range(prefix).1;
        for entry in self.keyspace.range((std::ops::Bound::Included(from.into()), end)) {
            let key = entry.key().map_err(|error| translate("read", &self.path, error))?;
            if visit(&key).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn write(&self, writes: &[Write<'_>]) -> Result<()> {
        let ingest = || {
            let mut ingestion = self.keyspace.start_ingestion()?;
            for (key, value) in writes {
                match value {
                    Some(value) => ingestion.write(&key[..], &value[..])?,
                    None => ingestion.write_tombstone(&key[..])?,
                }
            }
            // fjall 3.1.13 syncs a new file of large values, but not the directory that names it.
            File::open(self.keyspace.path().join("blobs"))?.sync_all()?;
            ingestion.finish()
        };
        ingest().map_err(|error| translate("write", &self.path, error))
    }

    fn damaged(&self, detail: String) -> Error {
        Error::damaged(&self.path, detail)
    }
}

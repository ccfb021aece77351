//! Locks, recognises and creates a store's directory.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::identity::Identity;
use super::store::FjallStore;
use super::{Disk, OsDisk, SegmentLog};
use crate::{Error, Result, Storage};

const FORMAT: &str = "FORMAT";
/// Becomes FORMAT once everything else exists, so a creation that was cut short is recognised.
const CREATING: &str = "FORMAT.creating";
const LOG: &str = "log";
const STORE: &str = "checkpoints";
const DEFAULT_PARTITIONS: u16 = 32;
const SEGMENT_BYTES: u64 = 16 << 20;
/// What file systems, desktops and version control leave in a directory that is otherwise empty.
const CLUTTER: [&str; 4] = ["lost+found", ".DS_Store", ".gitkeep", ".gitignore"];

pub struct Options {
    /// Fixed when the store is created. `None` accepts what an existing store has.
    pub partitions: Option<u16>,
    pub cache_bytes: u64,
    /// Becomes the fingerprint if the store is new.
    pub random: u64,
}

/// Held by the store, which outlives every use of the log.
pub(super) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// Opens the store in `path`, or creates one if the directory is empty or missing.
pub fn open(path: &Path, options: &Options) -> Result<Storage> {
    let path = &std::path::absolute(path).map_err(Error::io("open the directory", path))?;
    fs::create_dir_all(path).map_err(Error::io("create the directory", path))?;
    let lock = lock(path)?;
    let format = path.join(FORMAT);
    let Identity { fingerprint, partitions } = match fs::read(&format) {
        Ok(bytes) => Identity::parse(&format, &bytes)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => create(path, options)?,
        Err(error) => return Err(Error::io("read", &format)(error)),
    };
    if let Some(wanted) = options.partitions.filter(|wanted| *wanted != partitions) {
        return Err(Error::Partitions { path: path.into(), stored: partitions, wanted });
    }
    let store = FjallStore::open(&path.join(STORE), options.cache_bytes, lock)?;
    let log = SegmentLog::new(Arc::new(OsDisk), path.join(LOG), fingerprint, SEGMENT_BYTES);
    Ok(Storage { log: Box::new(log), store: Arc::new(store), fingerprint, partitions })
}

fn lock(path: &Path) -> Result<Lock> {
    let directory = File::open(path).map_err(Error::io("open", path))?;
    match directory.try_lock() {
        Ok(()) => Ok(Lock(directory)),
        Err(TryLockError::WouldBlock) => Err(Error::Locked(path.into())),
        Err(TryLockError::Error(error)) => Err(Error::io("lock", path)(error)),
    }
}

fn create(path: &Path, options: &Options) -> Result<Identity> {
    let mut names = OsDisk.list(path).map_err(Error::io("list", path))?;
    let cut_short = names.iter().any(|name| name == CREATING);
    names.retain(|name| !CLUTTER.contains(&name.as_str()));
    names.retain(|name| !(cut_short && [CREATING, LOG, STORE].contains(&name.as_str())));
    if let Some(found) = names.into_iter().min() {
        return Err(Error::Foreign { path: path.into(), found });
    }

    let partitions = options.partitions.unwrap_or(DEFAULT_PARTITIONS);
    let identity = Identity { fingerprint: options.random, partitions };
    let [creating, log, store] = [CREATING, LOG, STORE].map(|name| path.join(name));
    let sync = |directory: &Path| OsDisk.sync_directory(directory).map_err(Error::sync(directory));
    File::create(&creating)
        .and_then(|mut file| {
            file.write_all(identity.render().as_bytes())?;
            file.sync_all()
        })
        .map_err(Error::io("write", &creating))?;
    sync(path)?;
    for part in [&log, &store] {
        if part.exists() {
            fs::remove_dir_all(part).map_err(Error::io("remove", part))?;
        }
        fs::create_dir(part).map_err(Error::io("create", part))?;
    }
    SegmentLog::new(Arc::new(OsDisk), log, identity.fingerprint, SEGMENT_BYTES).create()?;
    FjallStore::create(&store)?;
    sync(path)?;
    fs::rename(&creating, path.join(FORMAT)).map_err(Error::io("rename", &creating))?;
    sync(path)?;
    // The directories above may be new too. One that cannot be opened is not ours, so it is old.
    for parent in path.ancestors().skip(1) {
        let _ = sync(parent);
    }
    Ok(identity)
}

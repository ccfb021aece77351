//! Recognises, creates and opens a store's directory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::ReadOnlyDisk;
use super::lock::Lock;
use super::store::TreeStore;
use super::{Disk, OsDisk, SegmentLog};
use crate::{Error, Identity, Result, Storage};

const FORMAT: &str = "FORMAT";
/// Each becomes FORMAT once everything else exists, so that work cut short is recognised.
const CREATING: &str = "FORMAT.creating";
const COPYING: &str = "FORMAT.copying";
const CHANGING: &str = "FORMAT.changing";
const LOG: &str = "log";
const DURABLE: &str = "DURABLE";
const STORE: &str = "checkpoints";
pub const DEFAULT_PARTITIONS: u16 = 32;
const SEGMENT_BYTES: u64 = 16 << 20;
const TOOL_CACHE_BYTES: u64 = 32 << 20;
/// What file systems, desktops and version control leave in a directory that is otherwise empty.
const CLUTTER: [&str; 4] = ["lost+found", ".DS_Store", ".gitkeep", ".gitignore"];

pub struct Options {
    /// Fixed when the store is created. `None` accepts what an existing store has.
    pub partitions: Option<u16>,
    /// What the application's steps act on.
    pub world: Option<String>,
    /// Whether to record `world` in place of another, and not refuse.
    pub changes_world: bool,
    pub cache_bytes: u64,
    /// Becomes the fingerprint if the store is new.
    pub random: u64,
}

/// Opens the store in `path`, or creates one if the directory is empty or missing.
pub fn open(path: &Path, options: &Options) -> Result<Storage> {
    let (ref path, lock) = make_and_lock(path)?;
    let mut identity = match read_identity(path)? {
        Some(identity) => identity,
        None => {
            let partitions = options.partitions.unwrap_or(DEFAULT_PARTITIONS);
            let identity =
                Identity { fingerprint: options.random, partitions, world: options.world.clone() };
            lay_out(path, &identity, CREATING)?;
            complete(path, CREATING).map(|()| identity)?
        }
    };
    if let Some(wanted) = options.partitions.filter(|wanted| *wanted != identity.partitions) {
        return Err(Error::Partitions { path: path.clone(), stored: identity.partitions, wanted });
    }
    if identity.world != options.world {
        if let Some(stored) = identity.world.filter(|_| !options.changes_world) {
            return Err(Error::World { path: path.clone(), stored, given: options.world.clone() });
        }
        identity.world = options.world.clone();
        write_identity(path, &identity, CHANGING)?;
        complete(path, CHANGING)?;
    }
    let store = TreeStore::open(&path.join(STORE), options.cache_bytes, lock)?;
    Ok(storage(Arc::new(OsDisk), path, identity, store))
}

/// Opens a store to read it, after testing the checksum of every checkpoint file. Changes no byte.
pub fn inspect(path: &Path) -> Result<Storage> {
    let path = &absolute(path)?;
    let lock = Lock::shared(path)?;
    let identity = read_identity(path)?.ok_or_else(|| Error::NoStore(path.clone()))?;
    let store = TreeStore::inspect(&path.join(STORE), TOOL_CACHE_BYTES, lock)?;
    Ok(storage(Arc::new(ReadOnlyDisk), path, identity, store))
}

/// Creates a store, and lets `fill` write it. It cannot be opened unless that succeeds.
pub fn create_copy(
    path: &Path,
    identity: Identity,
    fill: impl FnOnce(&mut Storage) -> Result<()>,
) -> Result<()> {
    let (path, lock) = make_and_lock(path)?;
    lay_out(&path, &identity, COPYING)?;
    let store = TreeStore::open(&path.join(STORE), TOOL_CACHE_BYTES, lock)?;
    let mut storage = storage(Arc::new(OsDisk), &path, identity, store);
    fill(&mut storage).and_then(|()| complete(&path, COPYING)).inspect_err(|_| {
        drop(storage);
        // A copy that filled the disk must not leave it full.
        let _ = Lock::exclusive(&path).and_then(|_lock| clear(&path));
    })
}

fn storage(disk: Arc<dyn Disk>, path: &Path, identity: Identity, store: TreeStore) -> Storage {
    Storage { log: Box::new(log(disk, path, &identity)), store: Arc::new(store), identity }
}

fn log(disk: Arc<dyn Disk>, path: &Path, identity: &Identity) -> SegmentLog {
    SegmentLog::new(disk, path.join(LOG), path.join(DURABLE), identity.fingerprint, SEGMENT_BYTES)
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(Error::io("open the directory", path))
}

fn make_and_lock(path: &Path) -> Result<(PathBuf, Lock)> {
    let path = absolute(path)?;
    fs::create_dir_all(&path).map_err(Error::io("create the directory", &path))?;
    Lock::exclusive(&path).map(|lock| (path, lock))
}

fn read_identity(path: &Path) -> Result<Option<Identity>> {
    let format = path.join(FORMAT);
    match fs::read(&format) {
        Ok(bytes) => Identity::parse(&format, &bytes).map(Some),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("read", &format)(error))
        }
        Err(_) if path.join(COPYING).exists() => Err(Error::UnfinishedCopy(path.into())),
        Err(_)
            if !path.join(CREATING).exists()
                && [LOG, STORE].iter().all(|part| path.join(part).exists()) =>
        {
            Err(Error::damaged(&format, "it is missing"))
        }
        Err(_) => Ok(None),
    }
}

fn write_identity(path: &Path, identity: &Identity, name: &str) -> Result<()> {
    let file = path.join(name);
    File::create(&file)
        .and_then(|mut file| {
            file.write_all(identity.render().as_bytes())?;
            file.sync_all()
        })
        .map_err(Error::io("write", &file))?;
    sync(path)
}

fn lay_out(path: &Path, identity: &Identity, marker: &str) -> Result<()> {
    let mut names = OsDisk.list(path).map_err(Error::io("list", path))?;
    let cut_short = names.iter().any(|name| name == marker);
    names.retain(|name| !CLUTTER.contains(&name.as_str()));
    names.retain(|name| !(cut_short && [marker, LOG, DURABLE, STORE].contains(&name.as_str())));
    if let Some(found) = names.into_iter().min() {
        let path = path.into();
        return Err(if marker == COPYING {
            Error::NotEmpty { path, found }
        } else {
            Error::Foreign { path, found }
        });
    }
    write_identity(path, identity, marker)?;
    clear(path)?;
    for part in [LOG, STORE].map(|name| path.join(name)) {
        fs::create_dir(&part).map_err(Error::io("create", &part))?;
    }
    log(Arc::new(OsDisk), path, identity).create()?;
    TreeStore::create(&path.join(STORE))?;
    // The directories above may be new too. One that cannot be opened is not ours, so it is old.
    path.ancestors().skip(1).for_each(|parent| drop(sync(parent)));
    sync(path)
}

fn clear(path: &Path) -> Result<()> {
    let mut parts =
        [LOG, STORE].map(|name| path.join(name)).into_iter().filter(|part| part.exists());
    parts.try_for_each(|part| fs::remove_dir_all(&part).map_err(Error::io("remove", &part)))
}

fn complete(path: &Path, marker: &str) -> Result<()> {
    let marker = path.join(marker);
    fs::rename(&marker, path.join(FORMAT)).map_err(Error::io("rename", &marker))?;
    sync(path)
}

fn sync(directory: &Path) -> Result<()> {
    OsDisk.sync_directory(directory).map_err(Error::sync(directory))
}

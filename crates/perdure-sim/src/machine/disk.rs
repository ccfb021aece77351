//! Files with a page cache. Whatever is not synced may be lost, torn or reordered.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use perdure_storage::local::{self, DiskFile};

use super::{Faults, SharedFaults};
use crate::Mishap;

const SECTOR: usize = 512;

#[derive(Clone)]
pub(super) struct Disk {
    faults: SharedFaults,
    names: Arc<Mutex<Names>>,
}

#[derive(Default)]
struct Names {
    cached: BTreeMap<PathBuf, File>,
    durable: BTreeMap<PathBuf, File>,
    unsynced: Vec<Change>,
}

/// A creation, a removal, or both at once: a rename.
struct Change {
    removed: Option<PathBuf>,
    added: Option<(PathBuf, File)>,
}

#[derive(Clone)]
struct File {
    faults: SharedFaults,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
    /// Writing below this needs no new space.
    allocated: usize,
}

impl Change {
    fn apply(&self, names: &mut BTreeMap<PathBuf, File>) {
        self.removed.iter().for_each(|path| drop(names.remove(path)));
        names.extend(self.added.clone());
    }

    fn is_in(&self, directory: &Path) -> bool {
        let path = self.removed.as_ref().or(self.added.as_ref().map(|(path, _)| path));
        path.is_some_and(|path| path.parent() == Some(directory))
    }
}

impl Contents {
    /// The sectors that are not kept count as clean afterwards, as after a failed sync on Linux.
    fn write_back(&mut self, faults: &mut Faults, is_partial: bool) {
        let dirty = std::mem::take(&mut self.dirty_sectors);
        let (count, mut kept) = (dirty.len(), Vec::from_iter(dirty));
        if is_partial && count > 0 {
            match faults.random.u8(..4) {
                0 => kept.clear(),
                1 => kept.truncate(faults.random.usize(..count)),
                2 => kept.retain(|_| faults.random.bool()),
                _ => {}
            }
            match kept.last().zip(kept.first()).map(|(last, first)| last - first + 1) {
                None => faults.note(Mishap::LostWrite),
                Some(span) if span > kept.len() => faults.note(Mishap::ReorderedWrites),
                Some(_) if kept.len() < count => faults.note(Mishap::TornWrite),
                Some(_) => {}
            }
        }
        if !is_partial || faults.random.bool() {
            self.durable.resize(self.cached.len(), 0);
        }
        let length = self.durable.len().min(self.cached.len());
        for start in kept.into_iter().map(|sector| sector * SECTOR).filter(|start| *start < length)
        {
            let sector = start..length.min(start + SECTOR);
            self.durable[sector.clone()].copy_from_slice(&self.cached[sector]);
        }
    }
}

impl Disk {
    pub fn new(faults: SharedFaults) -> Self {
        Self { faults, names: Arc::default() }
    }

    pub fn lose_power(&self) {
        let (faults, names) = (&mut *self.faults.lock(), &mut *self.names.lock());
        for change in std::mem::take(&mut names.unsynced) {
            match faults.random.bool() {
                true => change.apply(&mut names.durable),
                false => faults.note(Mishap::LostDirectoryChange),
            }
        }
        // A rename is atomic, so a file has one name: the later, as segments only get greater ones.
        let mut seen = BTreeSet::new();
        let newest_first = std::mem::take(&mut names.durable).into_iter().rev();
        names.durable =
            newest_first.filter(|(_, file)| seen.insert(Arc::as_ptr(&file.contents))).collect();
        names.cached = names.durable.clone();
        for file in names.cached.values() {
            let contents = &mut *file.contents.lock();
            contents.write_back(faults, true);
            contents.cached = contents.durable.clone();
        }
    }

    fn file(&self, path: &Path) -> io::Result<File> {
        self.names.lock().cached.get(path).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn change(&self, change: Change, mishap: Option<Mishap>) -> io::Result<()> {
        self.faults.lock().access(Mishap::FailedWrite, |faults, is_cut_short| {
            if !is_cut_short {
                let names = &mut *self.names.lock();
                change.apply(&mut names.cached);
                names.unsynced.push(change);
                mishap.into_iter().for_each(|mishap| faults.note(mishap));
            }
        })
    }
}

impl local::Disk for Disk {
    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.faults.lock().access(Mishap::FailedRead, |_, _| {})?;
        let names = self.names.lock();
        let inside = names.cached.keys().filter_map(|path| path.strip_prefix(directory).ok());
        Ok(inside.map(|name| name.to_string_lossy().into_owned()).collect())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.faults.lock().access(Mishap::FailedRead, |_, _| {})?;
        Ok(self.file(path)?.contents.lock().cached.clone())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        if self.file(path).is_err() {
            let file = File { faults: self.faults.clone(), contents: Arc::default() };
            self.change(Change { removed: None, added: Some((path.into(), file)) }, None)?;
        }
        Ok(Box::new(self.file(path)?))
    }

    fn open_cached(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let change =
            Change { removed: Some(from.into()), added: Some((to.into(), self.file(from)?)) };
        self.change(change, Some(Mishap::SegmentRecycled))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.file(path)?;
        self.change(
            Change { removed: Some(path.into()), added: None },
            Some(Mishap::SegmentRemoved),
        )
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        self.faults.lock().access(Mishap::FailedSync, |_, is_cut_short| {
            let Names { durable, unsynced, .. } = &mut *self.names.lock();
            let synced = unsynced.extract_if(.., |change| !is_cut_short && change.is_in(directory));
            synced.for_each(|change| change.apply(durable));
        })
    }
}

impl DiskFile for File {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (faults, contents) = (&mut *self.faults.lock(), &mut *self.contents.lock());
        let start = offset as usize;
        let has_no_room = faults.is_full && start + bytes.len() > contents.allocated;
        faults.access(Mishap::FailedWrite, |faults, is_cut_short| {
            let mut length = bytes.len();
            if is_cut_short || has_no_room {
                length = faults.random.usize(..length.div_ceil(SECTOR)) * SECTOR;
            }
            let end = start + length;
            contents.cached.resize(contents.cached.len().max(end), 0);
            contents.cached[start..end].copy_from_slice(&bytes[..length]);
            contents.dirty_sectors.extend(start / SECTOR..end.div_ceil(SECTOR));
            contents.allocated = contents.allocated.max(end);
        })?;
        if has_no_room { Err(faults.no_space()) } else { Ok(()) }
    }

    fn set_len(&mut self, length: u64) -> io::Result<()> {
        self.faults.lock().access(Mishap::FailedWrite, |_, is_cut_short| {
            if !is_cut_short {
                self.contents.lock().cached.resize(length as usize, 0);
            }
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        self.faults.lock().access(Mishap::FailedSync, |faults, is_cut_short| {
            self.contents.lock().write_back(faults, is_cut_short);
        })
    }
}

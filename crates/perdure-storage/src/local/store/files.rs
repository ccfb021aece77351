//! Checks the tree's files before the library opens them, and keeps it from destroying any.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::inventory::{CURRENT, Inventory, LARGE_VALUES, TABLES, check_file};
use crate::{Error, Result};

/// Stamps of the files known to be whole, so that opening need not read them all. Only a cache.
const CHECKED: &str = "checked";
/// Files that `current` does not list. They are a cut-short write, unless `current` is an old copy.
const STRAYS: &str = "strays";
const FOLDERS: [&str; 2] = [TABLES, LARGE_VALUES];

pub(super) struct Files {
    path: PathBuf,
    /// The files that have a stamp, and their stamps.
    stamped: Mutex<Vec<(String, String)>>,
}

impl Files {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), stamped: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A file may have been set aside by an attempt to open that was then refused.
    fn locate(&self, name: &str) -> PathBuf {
        let (usual, aside) = (self.path.join(name), self.aside(name));
        if !usual.exists() && aside.exists() { aside } else { usual }
    }

    fn aside(&self, name: &str) -> PathBuf {
        self.path.join(STRAYS).join(name.replace('/', "-"))
    }

    fn inventory(&self) -> Result<Inventory> {
        Inventory::read_with(&self.path, |name| self.locate(name))
    }

    /// Any write, truncation or replacement through the file system changes a file's stamp.
    fn stamp(&self, name: &str, checksum: u128) -> Option<String> {
        let file = self.locate(name).metadata().ok()?;
        let (inode, size, seconds, nanos) =
            (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
        Some(format!("{name} {checksum:x} {inode} {size} {seconds}.{nanos}"))
    }

    pub fn check_all(&self) -> Result<Inventory> {
        self.check(&BTreeSet::new())
    }

    pub fn check_changed(&self) -> Result<Inventory> {
        let stamps = fs::read_to_string(self.path.join(CHECKED)).unwrap_or_default();
        let inventory = self.check(&stamps.lines().collect())?;
        self.note_written();
        Ok(inventory)
    }

    fn check(&self, stamps: &BTreeSet<&str>) -> Result<Inventory> {
        loop {
            let before = fs::read(self.path.join(CURRENT)).ok();
            let checked = self.inventory().and_then(|inventory| {
                for (name, checksum) in &inventory.files {
                    if self.stamp(name, *checksum).is_none_or(|stamp| !stamps.contains(&*stamp)) {
                        check_file(&self.locate(name), *checksum)?;
                    }
                }
                Ok(inventory)
            });
            // In an open tree, a compaction may have replaced a file meanwhile.
            if checked.is_ok() || fs::read(self.path.join(CURRENT)).ok() == before {
                return checked;
            }
        }
    }

    /// Stamps the files that are new. An older one keeps its stamp, so a change to it still shows.
    pub fn note_written(&self) {
        let mut stamped = self.stamped.lock();
        let Ok(Inventory { mut files, .. }) = Inventory::read(&self.path) else { return };
        stamped.retain(|(name, _)| files.remove(name).is_some());
        if !files.is_empty() {
            let stamp =
                |(name, checksum): (String, u128)| self.stamp(&name, checksum).map(|s| (name, s));
            stamped.extend(files.into_iter().filter_map(stamp));
            let stamps: Vec<_> = stamped.iter().map(|(_, stamp)| &**stamp).collect();
            let _ = fs::write(self.path.join(CHECKED), stamps.join("\n"));
        }
    }

    /// The files that the library would delete or stumble over.
    fn unlisted(&self, inventory: &Inventory) -> Vec<String> {
        let names = |folder: &str| {
            let entries = fs::read_dir(self.path.join(folder)).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect::<Vec<_>>()
        };
        let lists = names("").into_iter().filter(|name| name.starts_with(['v', '.']));
        let contents = FOLDERS.into_iter().flat_map(|folder| {
            names(folder).into_iter().map(move |name| format!("{folder}/{name}"))
        });
        lists.chain(contents).filter(|name| !inventory.files.contains_key(name)).collect()
    }

    /// Until the log has agreed with this checkpoint, a later one may still be wanted.
    pub fn set_strays_aside(&self, inventory: &Inventory) -> Result<()> {
        for name in inventory.files.keys().filter(|name| !self.path.join(name).exists()) {
            let (aside, usual) = (self.aside(name), self.path.join(name));
            fs::rename(&aside, &usual).map_err(Error::io("put back", &aside))?;
            let folder = usual.parent().unwrap_or(&self.path);
            File::open(folder).and_then(|folder| folder.sync_all()).map_err(Error::sync(folder))?;
        }
        for name in self.unlisted(inventory) {
            let usual = self.path.join(&name);
            let moved = fs::create_dir_all(self.path.join(STRAYS))
                .and_then(|()| fs::rename(&usual, self.aside(&name)));
            match moved.map_err(Error::io("set aside", &usual)) {
                // Strays are then most likely the write that filled the disk.
                Ok(()) | Err(Error::Full { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn drop_strays(&self) {
        let _ = fs::remove_dir_all(self.path.join(STRAYS));
    }

    pub fn remove_unlisted(&self, inventory: &Inventory) {
        self.unlisted(inventory)
            .iter()
            .for_each(|name| drop(fs::remove_file(self.path.join(name))));
    }

    pub fn sync_large_values(&self) -> io::Result<()> {
        File::open(self.path.join(LARGE_VALUES))?.sync_all()
    }

    /// A temporary directory that looks like the tree's.
    pub fn shadow(&self, inventory: &Inventory) -> Result<TempDir> {
        let link = || {
            let shadow = tempfile::tempdir()?;
            FOLDERS.iter().try_for_each(|folder| fs::create_dir(shadow.path().join(folder)))?;
            for name in inventory.files.keys().map(String::as_str).chain([CURRENT]) {
                symlink(self.locate(name), shadow.path().join(name))?;
            }
            Ok(shadow)
        };
        link().map_err(Error::io("create a directory in", &std::env::temp_dir()))
    }
}

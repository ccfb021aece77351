//! A note, outside the log, of how far the log is known to be durable.
//!
//! Without it, damage to the last batch would pass for a torn write, and an older copy of the last
//! segment for the whole log. It is never synced, so it may lag or be unreadable, and then says less.

use std::path::PathBuf;

use crate::LogPosition;
use crate::local::{Disk, DiskFile};

pub(super) struct Mark {
    pub path: PathBuf,
    fingerprint: u64,
    file: Option<Box<dyn DiskFile>>,
}

impl Mark {
    pub fn new(path: PathBuf, fingerprint: u64) -> Self {
        Self { path, fingerprint, file: None }
    }

    fn encode(&self, position: LogPosition) -> [u8; 12] {
        let salted = [self.fingerprint, position].map(u64::to_le_bytes);
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&salted[1]);
        bytes[8..].copy_from_slice(&crc32fast::hash(salted.as_flattened()).to_le_bytes());
        bytes
    }

    pub fn read(&self, disk: &dyn Disk) -> Option<LogPosition> {
        let bytes = disk.read(&self.path).ok()?;
        let position = LogPosition::from_le_bytes(*bytes.first_chunk()?);
        bytes.starts_with(&self.encode(position)).then_some(position)
    }

    pub fn write(&mut self, disk: &dyn Disk, position: LogPosition) {
        let bytes = self.encode(position);
        if self.file.is_none() {
            self.file = disk.open_cached(&self.path).ok();
        }
        self.file.iter_mut().for_each(|file| drop(file.write_at(&bytes, 0)));
    }
}

//! The log as a chain of numbered segment files.

mod frame;
mod mark;
mod reader;
mod writer;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use self::frame::{Address, Kind};
use self::mark::Mark;
use self::writer::Writer;
use super::{BLOCK, Disk};
use crate::{Appended, Error, Log, LogPosition, Result, Verdict};

const FIRST_SEGMENT: u64 = 1;
/// Overwriting a file is twice as quick to sync as growing one, so trimmed segments are reused.
const SPARE_SEGMENTS: usize = 4;

pub struct SegmentLog {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    mark: Mark,
    fingerprint: u64,
    segment_bytes: u64,
    /// The number of every file in the directory.
    segments: BTreeSet<u64>,
    /// The segments below this one are spare.
    first_needed: u64,
    /// Present after the replay.
    writer: Option<Writer>,
}

fn position(address: Address) -> LogPosition {
    (address.segment << 32) | (address.offset / BLOCK as u64)
}

impl SegmentLog {
    pub fn new(
        disk: Arc<dyn Disk>,
        directory: PathBuf,
        mark: PathBuf,
        fingerprint: u64,
        segment_bytes: u64,
    ) -> Self {
        let segments = BTreeSet::new();
        let (mark, first_needed) = (Mark::new(mark, fingerprint), FIRST_SEGMENT);
        Self {
            disk,
            directory,
            mark,
            fingerprint,
            segment_bytes,
            segments,
            first_needed,
            writer: None,
        }
    }

    /// Makes an empty log in an empty directory.
    pub fn create(mut self) -> Result<()> {
        self.begin_segment(FIRST_SEGMENT).map(drop)
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.directory.join(format!("{segment:010}.log"))
    }

    fn address(&self, segment: u64, offset: u64) -> Address {
        Address { fingerprint: self.fingerprint, segment, offset }
    }

    fn writer(&mut self) -> &mut Writer {
        self.writer.as_mut().expect("the log was replayed")
    }

    /// Safe to repeat: nothing refers to the segment until its predecessor says that it exists.
    fn begin_segment(&mut self, segment: u64) -> Result<Writer> {
        let path = self.path(segment);
        let spare = (self.segments.first().copied())
            .filter(|spare| *spare < self.first_needed && !self.segments.contains(&segment));
        if let Some(spare) = spare {
            self.disk.rename(&self.path(spare), &path).map_err(Error::io("reuse", &path))?;
            self.segments.remove(&spare);
        }
        self.segments.insert(segment);
        let mut writer =
            Writer::open(&*self.disk, path, self.address(segment, 0), self.segment_bytes)?;
        writer.begin(spare.is_some())?;
        self.disk.sync_directory(&self.directory).map_err(Error::sync(&self.directory))?;
        Ok(writer)
    }
}

impl Log for SegmentLog {
    fn replay(
        &mut self,
        from: Option<LogPosition>,
        read: &mut dyn FnMut(&[u8]) -> Verdict,
    ) -> Result<u64> {
        self.recover(from, read)
    }

    fn append(&mut self, batch: &[u8]) -> Result<Appended> {
        if self.writer().is_full() {
            let segment = self.writer().end().segment + 1;
            let next = self.begin_segment(segment)?;
            self.writer().write(Kind::Continue, &[])?;
            self.writer = Some(next);
        }
        let position = position(self.writer().end());
        self.writer().write(Kind::Batch, batch)?;
        self.mark.write(&*self.disk, position);
        Ok(Appended { position, bytes: frame::size(batch.len()) as u64 })
    }

    fn trim(&mut self, position: LogPosition) -> Result<()> {
        self.first_needed = position >> 32;
        let spare = self.segments.range(..self.first_needed).rev();
        for surplus in spare.skip(SPARE_SEGMENTS).copied().collect::<Vec<_>>() {
            let path = self.path(surplus);
            self.disk.remove(&path).map_err(Error::io("remove", &path))?;
            self.segments.remove(&surplus);
        }
        Ok(())
    }
}

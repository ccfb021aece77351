//! Reads the log after a start, and tells a torn last batch from damage.

use super::frame::{self, Address, Kind};
use super::writer::Writer;
use super::{FIRST_SEGMENT, SegmentLog, position};
use crate::local::BLOCK;
use crate::{Error, LogPosition, Rejected, Result, Verdict};

impl SegmentLog {
    pub(super) fn recover(
        &mut self,
        from: Option<LogPosition>,
        read: &mut dyn FnMut(&[u8]) -> Verdict,
    ) -> Result<u64> {
        let names = self.disk.list(&self.directory).map_err(Error::io("list", &self.directory))?;
        self.segments = names.iter().filter_map(|n| n.strip_suffix(".log")?.parse().ok()).collect();

        let mut at = match from {
            Some(from) => self.address(from >> 32, u64::from(from as u32) * BLOCK as u64),
            None => self.address(FIRST_SEGMENT, BLOCK as u64),
        };
        self.first_needed = at.segment;
        let mut file = self.read_segment(at.segment)?;
        if from.is_some() && frame::read(&file, at).is_none() {
            let detail =
                "the batch at which the checkpoint ends is damaged, or the file is an older copy";
            return Err(self.damage(at, detail));
        }
        let mut last = None;
        let mut bytes = 0;
        while let Some((kind, body)) = frame::read(&file, at) {
            last = Some(at);
            if kind == Kind::Continue {
                at = self.address(at.segment + 1, BLOCK as u64);
                file = self.read_segment(at.segment)?;
                continue;
            }
            read(body).map_err(|rejected| match rejected {
                Rejected::Malformed(detail) => self.damage(at, &detail),
                Rejected::Failed(error) => error,
            })?;
            bytes += frame::size(body.len()) as u64;
            at.offset += frame::size(body.len()) as u64;
        }
        self.check_nothing_follows(&file, at)?;
        if self.mark.read(&*self.disk).is_some_and(|durable| durable >= position(at)) {
            let detail = format!(
                "the log ends, and {:?} says that it went on. A batch is damaged, or the file is \
                 an older copy",
                self.mark.path
            );
            return Err(self.damage(at, &detail));
        }

        // Only the last frame can be unsynced. It is written again, and not merely synced, because
        // after a failed sync the kernel believes that its pages are clean.
        if let Some(last) = last {
            let (kind, body) = match last.segment == at.segment {
                true => frame::read(&file, last).expect("it was just read"),
                false => (Kind::Continue, &[][..]),
            };
            Writer::open(&*self.disk, self.path(last.segment), last, 0)?.write(kind, body)?;
        }
        let length = least_length(&file, at).expect("the segment was checked");
        self.writer = Some(Writer::open(&*self.disk, self.path(at.segment), at, length)?);
        Ok(bytes)
    }

    fn read_segment(&self, segment: u64) -> Result<Vec<u8>> {
        let path = self.path(segment);
        if !self.segments.contains(&segment) {
            let detail = "it is missing, and the checkpoints do not cover it. \
                          It was deleted, or checkpoints/current is an older copy";
            return Err(Error::damaged(&path, detail));
        }
        let file = self.disk.read(&path).map_err(Error::io("read", &path))?;
        let start = self.address(segment, 0);
        match least_length(&file, start) {
            None => Err(self.damage(start, "its header is damaged, or belongs to another store")),
            Some(length) if (file.len() as u64) < length => {
                Err(self.damage(self.address(segment, file.len() as u64), "the file was cut short"))
            }
            Some(_) => Ok(file),
        }
    }

    /// A batch is written only after the one before it is synced. So if any frame follows an
    /// unreadable one, the unreadable one was once whole, and may have been acknowledged.
    fn check_nothing_follows(&self, file: &[u8], end: Address) -> Result<()> {
        let has_frame = |file: &[u8], segment, from: u64| {
            let mut offsets = (from..file.len() as u64).step_by(BLOCK);
            offsets.any(|offset| frame::header(file, self.address(segment, offset)).is_some())
        };
        let mut follows = has_frame(file, end.segment, end.offset + BLOCK as u64);
        for &segment in self.segments.range(end.segment + 1..) {
            let path = self.path(segment);
            let later = self.disk.read(&path).map_err(Error::io("read", &path))?;
            follows |= has_frame(&later, segment, BLOCK as u64);
        }
        match follows {
            true => Err(self.damage(end, "a batch fails its checksum, and later ones exist")),
            false => Ok(()),
        }
    }

    fn damage(&self, at: Address, detail: &str) -> Error {
        Error::damaged(&self.path(at.segment), format!("at byte {}, {detail}", at.offset))
    }
}

/// The length that a segment's first frame promises.
fn least_length(file: &[u8], within: Address) -> Option<u64> {
    let (kind, body) = frame::read(file, Address { offset: 0, ..within })?;
    body.try_into().ok().filter(|_| kind == Kind::Begin).map(u64::from_le_bytes)
}

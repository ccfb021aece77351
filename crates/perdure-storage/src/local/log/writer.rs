//! Appends frames to one segment, each synced before the next.

use std::path::PathBuf;

use super::frame::{self, Address, Kind};
use crate::local::{BLOCK, Disk, DiskFile};
use crate::{Error, Result};

/// A small write into new space also zeroes this much, so the next ones allocate nothing.
const PREPARE_BYTES: u64 = 256 << 10;
/// A larger buffer is given back after use.
const KEPT_BUFFER_BYTES: usize = 4 << 20;

pub(super) struct Writer {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    end: Address,
    segment_bytes: u64,
    /// The file has been written at least this far.
    prepared: u64,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn open(disk: &dyn Disk, path: PathBuf, end: Address, segment_bytes: u64) -> Result<Self> {
        let file = disk.open(&path).map_err(Error::io("open", &path))?;
        Ok(Self { file, path, end, segment_bytes, prepared: end.offset, buffer: Vec::new() })
    }

    /// Gives the file its full length at once, so that a shorter one is known to be damaged.
    pub fn begin(&mut self, recycled: bool) -> Result<()> {
        self.file.set_len(self.segment_bytes).map_err(Error::io("size", &self.path))?;
        if recycled {
            self.prepared = self.segment_bytes;
        }
        self.write(Kind::Begin, &self.segment_bytes.to_le_bytes())
    }

    pub fn end(&self) -> Address {
        self.end
    }

    /// The last block is for the frame that leads to the next segment.
    pub fn is_full(&self) -> bool {
        self.end.offset + BLOCK as u64 >= self.segment_bytes
    }

    pub fn write(&mut self, kind: Kind, body: &[u8]) -> Result<()> {
        let offset = self.end.offset;
        let frame_end = offset + frame::size(body.len()) as u64;
        let write_end = if frame_end > self.prepared {
            (offset + PREPARE_BYTES).min(self.segment_bytes).max(frame_end)
        } else {
            frame_end
        };
        let length = (write_end - offset) as usize;
        if self.buffer.len() < length + BLOCK {
            self.buffer = vec![0; length + BLOCK];
        }
        let aligned = self.buffer.as_ptr().align_offset(BLOCK);
        let blocks = &mut self.buffer[aligned..aligned + length];
        frame::write(blocks, self.end, kind, body);
        self.file.write_at(blocks, offset).map_err(Error::io("write", &self.path))?;
        self.file.sync().map_err(Error::sync(&self.path))?;
        self.end.offset = frame_end;
        self.prepared = self.prepared.max(write_end);
        if self.buffer.len() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        Ok(())
    }
}

//! The events of one commit.

use perdure_core::codec::{self, LARGE_BYTES};
use perdure_core::event::Record;

#[derive(Default)]
pub(crate) struct Batch {
    encoded: Vec<u8>,
    /// Events that the log's thread encodes, each with its place among the others.
    large: Vec<(usize, Record)>,
    large_bytes: usize,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, record: &Record) {
        match record.event.payload_bytes() {
            ..=LARGE_BYTES => codec::append(&mut self.encoded, record),
            bytes => {
                self.large.push((self.encoded.len(), record.clone()));
                self.large_bytes += bytes;
            }
        }
    }

    pub fn size(&self) -> usize {
        self.encoded.len() + self.large_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    /// An empty batch, with this one's buffer unless that is larger than `limit`.
    pub fn recycled(mut self, limit: usize) -> Self {
        self.encoded.clear();
        self.encoded.shrink_to(limit);
        Self { encoded: self.encoded, ..Self::default() }
    }

    pub fn write_to(&self, sink: &mut dyn FnMut(&[u8])) {
        let mut written = 0;
        for (place, record) in &self.large {
            sink(&self.encoded[written..*place]);
            codec::stream(record, sink);
            written = *place;
        }
        sink(&self.encoded[written..]);
    }
}

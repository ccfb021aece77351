//! One run's turns, deliveries and calls in order, as bytes cut into append-only chunks.

use std::borrow::Cow;
use std::sync::Arc;

use minicbor::{Decode, Encode};

use crate::{Call, CallId, Delivery, Millis, Payload, codec};

/// The unfinished chunk is stored with its run, and so is written again when the run changes.
const CHUNK_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Entry {
    /// A turn begins, and its function sees this time. Its deliveries follow, then its calls.
    #[n(0)]
    Turn(#[n(0)] Millis),
    #[n(1)]
    Delivered(#[n(0)] Delivery),
    #[n(2)]
    Called(#[n(0)] Call),
    #[n(3)]
    Cancelled(#[n(0)] CallId),
}

/// A finished part of a journal.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub entries: Payload,
    /// A large entry ends its chunk, and is not encoded until it is stored.
    pub large: Option<Arc<Entry>>,
}

impl Entry {
    #[inline]
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Delivered(delivery) => delivery.payload_bytes(),
            Self::Called(call) => call.payload_bytes(),
            Self::Turn(_) | Self::Cancelled(_) => 0,
        }
    }
}

impl Chunk {
    pub fn size(&self) -> usize {
        self.entries.len() + self.large.as_deref().map_or(0, Entry::payload_bytes)
    }

    pub fn encode(&self) -> Cow<'_, [u8]> {
        let Some(large) = &self.large else { return Cow::Borrowed(&self.entries) };
        let mut bytes = Vec::with_capacity(self.size() + CHUNK_BYTES);
        bytes.extend_from_slice(&self.entries);
        codec::append(&mut bytes, &**large);
        bytes.into()
    }
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Journal {
    #[n(0)]
    chunks: u64,
    /// Roughly the size of the finished chunks.
    #[n(1)]
    chunk_bytes: u64,
    #[cbor(n(2), with = "minicbor::bytes")]
    tail: Vec<u8>,
    /// The last of the finished chunks: those that the store may not have yet.
    #[cbor(skip)]
    unstored: Vec<Chunk>,
    #[cbor(skip)]
    unstored_bytes: usize,
}

impl Journal {
    #[inline]
    pub(crate) fn push(&mut self, entry: &Entry) {
        if self.tail.capacity() == 0 {
            // Enough for a typical short run, which then never grows the buffer.
            self.tail.reserve(384);
        }
        if entry.payload_bytes() > codec::LARGE_BYTES {
            return self.finish_chunk(Some(Arc::new(entry.clone())));
        }
        codec::append(&mut self.tail, entry);
        if self.tail.len() >= CHUNK_BYTES {
            self.finish_chunk(None);
        }
    }

    fn finish_chunk(&mut self, large: Option<Arc<Entry>>) {
        let chunk = Chunk { entries: std::mem::take(&mut self.tail)[..].into(), large };
        self.chunks += 1;
        self.chunk_bytes += chunk.size() as u64;
        self.unstored_bytes += chunk.size();
        self.unstored.push(chunk);
    }

    /// How many finished chunks the journal has.
    pub fn chunks(&self) -> u64 {
        self.chunks
    }

    /// How many chunks, from the first, must be read from the store.
    pub fn stored_chunks(&self) -> u64 {
        self.chunks - self.unstored.len() as u64
    }

    /// The finished chunks that follow the stored ones.
    pub fn unstored(&self) -> &[Chunk] {
        &self.unstored
    }

    /// The entries that follow every finished chunk.
    pub fn tail(&self) -> &[u8] {
        &self.tail
    }

    /// Lets go of the first `chunks` chunks, which the store now has.
    pub fn forget_stored(&mut self, chunks: u64) {
        let stored = chunks.saturating_sub(self.stored_chunks()) as usize;
        self.unstored_bytes -=
            self.unstored.drain(..stored).map(|chunk| chunk.size()).sum::<usize>();
    }

    /// Roughly how much a replay would read.
    pub fn length(&self) -> u64 {
        self.chunk_bytes + self.tail.len() as u64
    }

    pub(crate) fn memory(&self) -> usize {
        self.tail.capacity() + self.unstored_bytes
    }
}

//! One run's turns, deliveries and calls in order, as bytes cut into append-only chunks.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use minicbor::{Decode, Encode};

use crate::{
    Call, CallId, Delivery, Key, Millis, Outcome, Payload, Shared, Snapshot, Text, Topic, codec,
};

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
    /// A value of the wrong type, which the function never saw.
    #[n(4)]
    Refused(#[n(0)] Topic, #[n(1)] Outcome),
    /// Rounds of a loop were dropped here. It now waits for the call `round`, and the run has made
    /// this many calls and drawn this many random numbers.
    #[n(5)]
    Folded {
        #[n(0)]
        round: CallId,
        #[n(1)]
        calls: u64,
        #[n(2)]
        randoms: u64,
    },
    /// A task's call.
    #[n(6)]
    Promised(#[n(0)] Box<Promised>),
    /// That call has settled. The promise is here whole, so a replay needs nothing but this journal.
    #[n(7)]
    Reported(#[n(0)] CallId, #[n(1)] Shared<Snapshot>),
}

/// The open promise that a task calls.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Promised {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub function: Text,
    /// Whether the task created it. Of any other, only the key is known.
    #[n(2)]
    pub is_own: bool,
    #[n(3)]
    pub input: Option<Payload>,
}

/// A finished part of a journal.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub number: u64,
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
            Self::Reported(_, promise) => promise.payload_bytes(),
            _ => 0,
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
    /// The number of the next chunk. No number is used twice, even after chunks are dropped.
    #[cbor(n(0), decode_with = "codec::count")]
    next: u64,
    /// Roughly the size of the finished chunks.
    #[cbor(n(1), decode_with = "codec::count")]
    chunk_bytes: u64,
    #[cbor(n(2), with = "minicbor::bytes")]
    tail: Vec<u8>,
    #[n(3)]
    cuts: Option<Box<Cuts>>,
    /// The last of the finished chunks: those that the store may not have yet.
    #[cbor(skip)]
    unstored: Vec<Chunk>,
    #[cbor(skip)]
    unstored_bytes: usize,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
struct Cuts {
    /// The numbers of the chunks that were dropped, in order.
    #[n(0)]
    gaps: Vec<Range<u64>>,
    /// The number of the first chunk that a fold drops, and the size of those before it.
    #[n(1)]
    mark: (u64, u64),
    /// The chunks that were dropped since the last checkpoint was frozen.
    #[cbor(skip)]
    garbage: Vec<u64>,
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
        let entries = std::mem::take(&mut self.tail)[..].into();
        let chunk = Chunk { number: self.next, entries, large };
        self.next += 1;
        self.chunk_bytes += chunk.size() as u64;
        self.unstored_bytes += chunk.size();
        self.unstored.push(chunk);
    }

    pub(crate) fn mark(&mut self) {
        self.finish_chunk(None);
        self.cuts.get_or_insert_default().mark = (self.next, self.chunk_bytes);
    }

    /// Drops every entry since the mark.
    pub(crate) fn fold(&mut self) {
        let (first, bytes) = self.cuts.get_or_insert_default().mark;
        let dropped: Vec<u64> = self.ranges_from(first).flatten().collect();
        let cuts = self.cuts.get_or_insert_default();
        if !dropped.is_empty() {
            cuts.garbage.extend(dropped);
            cuts.gaps.retain(|gap| gap.start < first);
            cuts.gaps.push(first..self.next);
        }
        self.forget(|chunk| chunk.number >= first);
        self.chunk_bytes = bytes;
        self.tail.clear();
    }

    pub(crate) fn clear(&mut self) {
        self.cuts.get_or_insert_default().mark = (0, 0);
        self.fold();
    }

    /// Whether entries may have been dropped.
    pub fn is_cut(&self) -> bool {
        self.cuts.is_some()
    }

    fn ranges_from(&self, first: u64) -> impl Iterator<Item = Range<u64>> {
        let gaps = self.cuts.as_ref().map_or(&[][..], |cuts| &cuts.gaps);
        let gaps = &gaps[gaps.partition_point(|gap| gap.end <= first)..];
        let starts = [first].into_iter().chain(gaps.iter().map(|gap| gap.end));
        starts
            .zip(gaps.iter().map(|gap| gap.start).chain([self.next]))
            .map(|(start, end)| start..end)
    }

    /// The numbers of the finished chunks.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.ranges_from(0).flatten()
    }

    /// The numbers of those that must be read from the store.
    pub fn stored(&self) -> impl Iterator<Item = Range<u64>> {
        let end = self.unstored.first().map_or(self.next, |chunk| chunk.number);
        self.ranges_from(0)
            .map(move |range| range.start..range.end.min(end))
            .filter(|range| !range.is_empty())
    }

    pub fn next_number(&self) -> u64 {
        self.next
    }

    /// The finished chunks that follow the stored ones.
    pub fn unstored(&self) -> &[Chunk] {
        &self.unstored
    }

    /// The entries that follow every finished chunk.
    pub fn tail(&self) -> &[u8] {
        &self.tail
    }

    pub(crate) fn take_garbage(&mut self) -> Vec<u64> {
        self.cuts.as_mut().map_or(Vec::new(), |cuts| std::mem::take(&mut cuts.garbage))
    }

    /// Lets go of the chunks below this number, which the store now has.
    pub fn forget_stored(&mut self, end: u64) {
        self.forget(|chunk| chunk.number < end);
    }

    fn forget(&mut self, which: impl Fn(&Chunk) -> bool) {
        let forgotten = self.unstored.extract_if(.., |chunk| which(chunk));
        self.unstored_bytes -= forgotten.map(|chunk| chunk.size()).sum::<usize>();
    }

    /// Roughly how much a replay would read.
    pub fn length(&self) -> u64 {
        self.chunk_bytes + self.tail.len() as u64
    }

    pub(crate) fn memory(&self) -> usize {
        self.tail.capacity() + self.unstored_bytes
    }
}

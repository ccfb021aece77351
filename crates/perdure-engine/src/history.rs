//! Reads a journal, wherever its chunks are.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use perdure_core::checkpoint::layout;
use perdure_core::{Chunk, Entry, Incarnation, Key, Payload, Run, codec};
use perdure_storage::{Error, Store};

use crate::stored;

/// A journal as it was at one moment: chunks in the store, then chunks in memory.
pub(crate) struct History {
    key: Key,
    incarnation: Incarnation,
    stored_chunks: VecDeque<Range<u64>>,
    rest: VecDeque<Chunk>,
}

impl History {
    pub fn of(key: &Key, run: &Run) -> Self {
        let journal = &run.journal;
        Self {
            key: key.clone(),
            incarnation: run.incarnation,
            stored_chunks: journal.stored().collect(),
            rest: journal
                .unstored()
                .iter()
                .cloned()
                .chain([Chunk {
                    number: journal.next_number(),
                    entries: journal.tail().into(),
                    large: None,
                }])
                .collect(),
        }
    }

    /// The number of the next chunk, if any is left.
    pub fn next_number(&self) -> Option<u64> {
        self.stored_chunks
            .front()
            .map(|range| range.start)
            .or(self.rest.front().map(|chunk| chunk.number))
    }

    pub fn skip_to(&mut self, number: u64) {
        self.stored_chunks.retain(|range| range.end > number);
        self.stored_chunks.iter_mut().for_each(|range| range.start = range.start.max(number));
        self.rest.retain(|chunk| chunk.number >= number);
    }

    fn next_chunk<T>(
        &mut self,
        store: &dyn Store,
        visit: impl FnOnce(Cow<'_, [u8]>) -> T,
    ) -> Result<Option<T>, Error> {
        let Some(range) = self.stored_chunks.front_mut() else {
            return Ok(self.rest.pop_front().map(|chunk| visit(chunk.encode())));
        };
        let key = layout::chunk(&self.key, self.incarnation, range.start);
        range.start += 1;
        if range.is_empty() {
            self.stored_chunks.pop_front();
        }
        let chunk = stored::required(store, format_args!("the journal of run {}", self.key), &key)?;
        Ok(Some(visit(chunk.into())))
    }

    /// Reads one chunk at a time, so a journal of any length takes constant memory.
    pub fn read<E: From<Error>>(
        mut self,
        store: &dyn Store,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let key = self.key.clone();
        let what = format_args!("the journal of run {key}");
        let mut read_chunk = |chunk: Cow<'_, [u8]>| {
            codec::sequence(&chunk)
                .try_for_each(|entry| visit(stored::understand(store, what, entry)?))
        };
        while self.next_chunk(store, &mut read_chunk)?.transpose()?.is_some() {}
        Ok(())
    }

    /// The entries of as many whole chunks as make `bytes`.
    pub fn next_page(&mut self, store: &dyn Store, bytes: usize) -> Result<Payload, Error> {
        let mut page = Vec::new();
        while page.len() < bytes
            && self.next_chunk(store, |chunk| page.extend_from_slice(&chunk))?.is_some()
        {}
        Ok(page[..].into())
    }
}

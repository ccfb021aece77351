//! Reads a journal, wherever its chunks are.

use std::ops::Range;

use perdure_core::checkpoint::layout;
use perdure_core::{Chunk, Entry, Incarnation, Key, Run, codec};
use perdure_storage::{Error, Store};

use crate::stored;

/// A journal as it was at one moment: chunks in the store, then chunks in memory.
pub(crate) struct History {
    key: Key,
    incarnation: Incarnation,
    stored_chunks: Vec<Range<u64>>,
    rest: Vec<Chunk>,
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

    /// Reads one chunk at a time, so a journal of any length takes constant memory.
    pub fn read<E: From<Error>>(
        &self,
        store: &dyn Store,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let what = format_args!("the journal of run {}", self.key);
        let mut read_chunk = |chunk: &[u8]| {
            codec::sequence(chunk)
                .try_for_each(|entry| visit(stored::understand(store, what, entry)?))
        };
        for number in self.stored_chunks.iter().cloned().flatten() {
            let key = layout::chunk(&self.key, self.incarnation, number);
            read_chunk(&stored::required(store, what, &key)?)?;
        }
        self.rest.iter().try_for_each(|chunk| read_chunk(&chunk.encode()))
    }
}

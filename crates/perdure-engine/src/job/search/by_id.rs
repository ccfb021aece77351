//! Reads the keys that share a prefix, in order.

use std::ops::ControlFlow;

use perdure_core::checkpoint::layout::{self, Place, Stored};
use perdure_core::{Key, Row, Run, codec};
use perdure_storage::Result;

use super::Reader;
use crate::{Cursor, Page, stored};

/// How many keys one page looks at: if it only counts, and if it has to read their runs.
const COUNTED_AT_ONCE: usize = 50_000;
const READ_AT_ONCE: usize = 1024;

enum Seen {
    Live(Row),
    Finished(Key, Place),
}

impl Reader<'_> {
    pub(super) fn by_id(&mut self) -> Result<Page> {
        let query = self.query;
        let after = if let Some(Cursor::Id(key)) = &query.after { Some(key) } else { None };
        let keys_decide = query.stages.is_empty()
            && query.function.is_none()
            && query.tags.is_empty()
            && !query.has_times();
        let budget =
            if keys_decide { query.limit.unwrap_or(COUNTED_AT_ONCE) } else { READ_AT_ONCE };
        let (seen, last) = self.read_keys(after, budget)?;

        let (mut rows, mut unread) = (Vec::new(), 0);
        for seen in seen {
            let row = match seen {
                Seen::Live(row) => Some(row),
                Seen::Finished(_, place) if place.pack < self.expired_packs => None,
                Seen::Finished(key, _) if !query.has_key(&key) => None,
                Seen::Finished(key, _)
                    if keys_decide && query.limit.is_none() && !key.is_rooted() =>
                {
                    unread += 1;
                    None
                }
                Seen::Finished(_, place) => self.finished(place)?,
            };
            rows.extend(row.filter(|row| query.matches(row)));
        }
        let is_covered = |row: &Row| {
            after.is_none_or(|after| row.key > *after)
                && last.as_ref().is_none_or(|last| row.key <= *last)
        };
        let next = last.clone().map(Cursor::Id);
        let Some(limit) = query.limit else {
            let count = self.corrected_count((rows.len() + unread) as u64, is_covered);
            return Ok(Page { rows: Vec::new(), count, next });
        };
        let (rows, has_more) = self.corrected_rows(&rows, is_covered, |row| row.key.clone(), limit);
        let next =
            rows.last().filter(|_| has_more).map(|last| Cursor::Id(last.key.clone())).or(next);
        Ok(Page { rows, count: 0, next })
    }

    /// Also returns the last key that was read, if more follow it.
    fn read_keys(&self, after: Option<&Key>, budget: usize) -> Result<(Vec<Seen>, Option<Key>)> {
        let (store, query) = (self.store, self.query);
        let prefix = [
            layout::RUNS,
            query.kind.prefix(),
            query.namespace.as_bytes(),
            &[0],
            query.prefix.as_bytes(),
        ];
        let prefix = prefix.concat();
        let from = after.map(layout::run).unwrap_or_default().max(prefix.clone());
        let (mut seen, mut last, mut has_more) = (Vec::new(), None, false);
        stored::scan(store, &prefix, &from, |key, value| {
            let key = stored::understand(store, "the key of a run", Key::from_bytes(&key[1..]))?;
            has_more = seen.len() >= budget;
            if has_more {
                return Ok(ControlFlow::Break(()));
            } else if Some(&key) != after {
                seen.push(
                    match stored::understand(store, "a run", codec::decode::<Stored<Run>>(value))? {
                        Stored::Live(run) => Seen::Live(Row::of(&key, &run)),
                        Stored::Finished(place) => Seen::Finished(key.clone(), place),
                    },
                );
                last = Some(key);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((seen, last.filter(|_| has_more)))
    }
}

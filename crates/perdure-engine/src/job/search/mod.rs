//! Answers a list or a count: from the store's indexes, corrected by what has changed since.

mod by_id;
mod by_time;

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use perdure_core::checkpoint::index::Tally;
use perdure_core::checkpoint::layout::{self, Place};
use perdure_core::checkpoint::pack;
use perdure_core::{Kind, Relisting, Row, Stage, Text};
use perdure_storage::{Result, Store};

use crate::{Cursor, Page, Query, Reply, stored};

/// With fewer runs of its function and stages than this, a query with a prefix reads those.
const FEW_RUNS: u64 = 10_000;

type Relistings = Vec<Arc<Vec<Relisting>>>;

/// The store gets no checkpoint later than the frozen one while this runs.
pub struct Search {
    pub(crate) query: Query,
    pub(crate) reply: Reply,
    /// The last batch that the answer reflects.
    pub(crate) batch: u64,
    pub(crate) expired_packs: u64,
    /// The checkpoint that is being written, by number.
    pub(crate) frozen: Option<(u64, Relistings)>,
    pub(crate) later: Relistings,
}

pub struct Searched {
    pub(crate) reply: Reply,
    pub(crate) batch: u64,
    pub(crate) page: Result<Page>,
}

struct Reader<'a> {
    store: &'a dyn Store,
    query: &'a Query,
    expired_packs: u64,
    tally: Tally,
    /// The changes to rows that match, in order.
    changes: Vec<&'a Relisting>,
    packs: BTreeMap<u64, Option<Vec<u8>>>,
}

impl Search {
    pub(super) fn run(self, store: &dyn Store) -> Searched {
        let page = super::storage::guarded(|| self.page(store));
        Searched { reply: self.reply, batch: self.batch, page }
    }

    fn page(&self, store: &dyn Store) -> Result<Page> {
        loop {
            let manifest = stored::manifest(store)?.unwrap_or_default();
            let frozen = self.frozen.iter().filter(|(number, _)| *number > manifest.number);
            let changes =
                frozen.flat_map(|(_, pages)| pages).chain(&self.later).flat_map(|page| page.iter());
            let mut reader = Reader {
                store,
                query: &self.query,
                expired_packs: self.expired_packs,
                tally: manifest.tally,
                changes: changes.filter(|change| self.query.matches(change.row())).collect(),
                packs: BTreeMap::new(),
            };
            let page = reader.page()?;
            if stored::manifest(store)?.unwrap_or_default().number == manifest.number {
                return Ok(page);
            }
        }
    }
}

impl<'a> Reader<'a> {
    fn page(&mut self) -> Result<Page> {
        let query = self.query;
        let tallied = self.groups().map(|(.., count)| count).sum();
        let has_prefix = !query.prefix.as_bytes().is_empty();
        let is_selective = !query.tags.is_empty()
            || (tallied < FEW_RUNS && (query.function.is_some() || !query.stages.is_empty()));
        match &query.after {
            Some(Cursor::Time(..)) => self.by_time(),
            Some(Cursor::Id(_)) => self.by_id(),
            // The index by function lacks the steps and sleeps of tasks.
            None if query.is_open && query.tags.is_empty() => self.by_id(),
            None if query.kind != Kind::Run || (has_prefix && !is_selective) => self.by_id(),
            None if query.limit.is_some()
                || has_prefix
                || query.has_times()
                || !query.tags.is_empty() =>
            {
                self.by_time()
            }
            None => Ok(Page { count: self.corrected_count(tallied, |_| true), ..Page::default() }),
        }
    }

    /// The functions and stages that the store has runs of, and that the query allows.
    fn groups(&self) -> impl Iterator<Item = (&Text, Stage, u64)> {
        self.tally.0.iter().filter_map(|((namespace, function, stage), count)| {
            let query = self.query;
            let fits = *namespace == query.namespace
                && query.has_stage(*stage)
                && query.has_function(function);
            fits.then_some((function, *stage, *count))
        })
    }

    /// Absent if the run has been removed.
    fn finished(&mut self, place: Place) -> Result<Option<Row>> {
        let runs = match self.packs.entry(place.pack) {
            Entry::Occupied(read) => read.into_mut(),
            Entry::Vacant(unread) => unread.insert(self.store.get(&layout::pack(place.pack))?),
        };
        let Some(runs) = runs else { return Ok(None) };
        let found = stored::understand(self.store, "a pack", pack::at(runs, place.index))?;
        // A count may read a great many, and a pack may be as large as a payload.
        if self.packs.values().flatten().map(Vec::len).sum::<usize>() > 2 << 20 {
            self.packs.retain(|number, _| *number == place.pack);
        }
        Ok(found.map(|(key, run)| Row::of(&key, &run)))
    }

    fn corrected_count(&self, stored: u64, is_covered: impl Fn(&Row) -> bool) -> u64 {
        let covered = self.changes.iter().filter(|change| is_covered(change.row()));
        stored.saturating_add_signed(
            covered.map(|change| if change.is_addition() { 1 } else { -1 }).sum(),
        )
    }

    /// The first `limit` of the rows as they are now, and whether there are more.
    fn corrected_rows<K: Ord>(
        &self,
        stored: &[Row],
        is_covered: impl Fn(&Row) -> bool,
        order: impl Fn(&Row) -> K,
        limit: usize,
    ) -> (Vec<Row>, bool) {
        let covered = self.changes.iter().rev().filter(|change| is_covered(change.row()));
        let changes = covered.map(|change| (change.row(), change.is_addition()));
        let (mut removed, mut rows) = (foldhash::HashSet::default(), Vec::new());
        for (row, is_addition) in changes.chain(stored.iter().map(|row| (row, true))) {
            let name = (&row.key, row.incarnation, row.stage);
            if !is_addition {
                removed.insert(name);
            } else if !removed.contains(&name) {
                rows.push(row);
            }
        }
        let has_more = rows.len() > limit;
        if has_more {
            rows.select_nth_unstable_by_key(limit, |row| order(row));
            rows.truncate(limit);
        }
        rows.sort_by_key(|row| order(row));
        (rows.into_iter().cloned().collect(), has_more)
    }
}

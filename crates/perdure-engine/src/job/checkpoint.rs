//! Writes frozen changes, and deletes what was purged or has expired.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use perdure_core::checkpoint::index::{self, Tally};
use perdure_core::checkpoint::layout::{self, Age, Manifest, Place};
use perdure_core::checkpoint::{Changes, Write, pack};
use perdure_core::{Key, Row, Run};
use perdure_storage::{LogPosition, Result, Store};

use crate::stored::{self, Found};

/// The log already holds the changes durably. Running it twice does no harm.
pub struct Checkpoint {
    pub(crate) changes: Arc<Changes>,
    pub(crate) fingerprint: u64,
    pub(crate) log_position: LogPosition,
}

struct Removals<'a> {
    store: &'a dyn Store,
    changes: &'a Changes,
    /// Of two writes to one key, the first counts.
    writes: Vec<Write<'static>>,
    tally: Tally,
    freed_bytes: u64,
}

impl Checkpoint {
    pub(crate) fn run(self, store: &dyn Store) -> Result<()> {
        let Self { changes, fingerprint, log_position } = self;
        let Manifest { number, first_pack, mut tally, .. } =
            stored::manifest(store)?.unwrap_or_default();
        if number >= changes.number() {
            return Ok(());
        }
        for change in changes.relistings().iter().flat_map(|page| page.iter()) {
            tally.count(change.row(), change.is_addition());
        }
        let freed_bytes = changes.freed_bytes;
        let mut removals =
            Removals { store, changes: &changes, writes: Vec::new(), tally, freed_bytes };
        removals.expire(first_pack, changes.expired_packs)?;
        removals.purge()?;
        let Removals { writes, tally, freed_bytes, .. } = removals;
        let manifest = Manifest { fingerprint, log_position, tally, ..Manifest::default() };
        store.write(&changes.writes(manifest, writes), freed_bytes)
    }
}

impl Removals<'_> {
    /// Visits each run of a pack, and returns the pack's entries in the index.
    fn read(
        &self,
        number: u64,
        runs: &[u8],
        mut visit: impl FnMut(&Key, &Run, &Row),
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut rows = Vec::new();
        for entry in pack::runs(runs) {
            let (index, key, run) =
                stored::understand(self.store, format_args!("pack {number}"), entry)?;
            let row = Row::of(&key, &run);
            visit(&key, &run, &row);
            rows.push((row, Place { pack: number, index }));
        }
        Ok(index::of_finished(rows.iter().map(|(row, place)| (row, *place))).collect())
    }

    /// This is the first checkpoint since the runs expired. So if one's id is in use again, the new
    /// run is in this same checkpoint and overrides the deletion, and no key needs looking up.
    fn expire(&mut self, first: u64, end: u64) -> Result<()> {
        let store = self.store;
        if first >= end {
            return Ok(());
        }
        let purged: BTreeSet<_> = self.changes.purged.iter().map(|(key, of)| (*of, key)).collect();
        let (mut keys, mut tally, mut freed_bytes) =
            (Vec::new(), std::mem::take(&mut self.tally), 0);
        for number in first..end {
            let Some(runs) = store.get(&layout::pack(number))? else { continue };
            let postings = self.read(number, &runs, |key, run, row| {
                keys.extend(layout::chunks(key, run).chain([layout::run(key)]));
                freed_bytes += run.journal.length();
                if !purged.contains(&(run.incarnation, key)) {
                    tally.count(row, false);
                }
            })?;
            keys.extend(postings.into_iter().map(|(key, _)| key).chain([layout::pack(number)]));
            freed_bytes += runs.len() as u64;
        }
        self.writes.extend(keys.into_iter().map(|key| (key, None)));
        (self.tally, self.freed_bytes) = (tally, self.freed_bytes + freed_bytes);
        // The deleted keys before this would slow the scan.
        let from = Age { packs: first + 1, time: 0 }.encode();
        stored::scan(store, Age::PREFIX, &from, |key, _| {
            if stored::understand(store, "the age of a pack", Age::decode(key))?.packs > end {
                return Ok(ControlFlow::Break(()));
            }
            self.writes.push((key.to_vec(), None));
            Ok(ControlFlow::Continue(()))
        })
    }

    fn purge(&mut self) -> Result<()> {
        let (store, changes, mut packs, mut outdated) =
            (self.store, self.changes, BTreeMap::new(), Vec::new());
        for (key, incarnation) in &changes.purged {
            let Some(Found { run, place: Some(place) }) = stored::run(store, key)? else {
                continue;
            };
            if run.incarnation != *incarnation || place.pack < changes.expired_packs {
                continue;
            }
            let what = format_args!("pack {}", place.pack);
            let runs = match packs.entry(place.pack) {
                Entry::Occupied(read) => read.into_mut(),
                Entry::Vacant(unread) => {
                    let runs = stored::required(store, what, &layout::pack(place.pack))?;
                    outdated.extend(self.read(place.pack, &runs, |_, _, _| {})?);
                    unread.insert(runs)
                }
            };
            let rest = stored::understand(store, what, pack::without(runs, place.index))?;
            self.freed_bytes += (runs.len() - rest.len()) as u64;
            *runs = rest;
        }
        for (number, runs) in packs {
            let postings = self.read(number, &runs, |_, _, _| {})?;
            self.writes.extend(postings.into_iter().map(|(key, value)| (key, Some(value.into()))));
            self.writes.push((layout::pack(number), (!pack::is_empty(&runs)).then(|| runs.into())));
        }
        self.writes.extend(outdated.into_iter().map(|(key, _)| (key, None)));
        Ok(())
    }
}

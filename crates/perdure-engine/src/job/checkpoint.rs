//! Writes frozen changes, and deletes what was purged or has expired.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::ControlFlow;
use std::sync::Arc;

use perdure_core::checkpoint::layout::{self, Age};
use perdure_core::checkpoint::{Changes, Write, pack};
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
    writes: Vec<Write<'static>>,
    freed_bytes: u64,
}

impl Checkpoint {
    pub(crate) fn run(self, store: &dyn Store) -> Result<()> {
        let Self { changes, fingerprint, log_position } = self;
        let mut removals = Removals { store, writes: Vec::new(), freed_bytes: changes.freed_bytes };
        removals.expire(changes.expired_packs)?;
        removals.purge(&changes)?;
        let Removals { writes, freed_bytes, .. } = removals;
        store.write(&changes.writes(fingerprint, log_position, writes), freed_bytes)
    }
}

impl Removals<'_> {
    /// This is the first checkpoint since the runs expired. So if one's id is in use again, the new
    /// run is in this same checkpoint and overrides the deletion, and no key needs looking up.
    fn expire(&mut self, end: u64) -> Result<()> {
        let store = self.store;
        let first = stored::manifest(store)?.map_or(0, |manifest| manifest.first_pack);
        if first >= end {
            return Ok(());
        }
        for number in first..end {
            let Some(runs) = store.get(&layout::pack(number))? else { continue };
            for entry in pack::runs(&runs) {
                let (_, key, run) =
                    stored::understand(store, format_args!("pack {number}"), entry)?;
                self.writes.push((layout::run(&key), None));
                self.writes.extend(layout::chunks(&key, &run).map(|chunk| (chunk, None)));
                self.freed_bytes += run.journal.length();
            }
            self.writes.push((layout::pack(number), None));
            self.freed_bytes += runs.len() as u64;
        }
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

    fn purge(&mut self, changes: &Changes) -> Result<()> {
        let (store, mut packs) = (self.store, BTreeMap::new());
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
                    unread.insert(stored::required(store, what, &layout::pack(place.pack))?)
                }
            };
            let rest = stored::understand(store, what, pack::without(runs, place.index))?;
            self.freed_bytes += (runs.len() - rest.len()) as u64;
            *runs = rest;
        }
        for (number, runs) in packs {
            self.writes.push((layout::pack(number), (!pack::is_empty(&runs)).then(|| runs.into())));
        }
        Ok(())
    }
}

//! What the next checkpoint will write.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::layout::{self, Age, Manifest, Place, Stored, Wake};
use super::{index, pack};
use crate::call::outcome_bytes;
use crate::{
    Chunk, Head, Incarnation, Journal, Key, KeyMap, Kind, Millis, Partition, PartitionId,
    Relisting, Resident, Row, Run, codec,
};

/// Finished runs share values of about this size, so each costs the store only one small key.
const PACK_BYTES: usize = 32 << 10;
/// What a finished run takes in memory beside its place in a pack.
const ENTRY_BYTES: usize = 256;
/// A list shares the full pages of relistings, and copies only the last.
const RELISTINGS_PER_PAGE: usize = 512;

/// A key, and its new value or `None` to delete it.
pub type Write<'a> = (Vec<u8>, Option<Cow<'a, [u8]>>);

/// Finished runs join as they finish, and can be read back. Everything else joins at the freeze.
#[derive(Debug, Default)]
pub struct Changes {
    number: u64,
    first_pack: u64,
    packs: Vec<Pack>,
    runs_in_last_pack: u32,
    /// Each finished run's place, or none if it was purged, and a mark of the caller's choosing.
    finished: KeyMap<(Option<Place>, u64)>,
    /// The journals of those of them whose chunks the store does not have yet.
    journals: KeyMap<Journal>,
    chunks: Vec<(Vec<u8>, Chunk)>,
    values: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// These are encoded by the thread that writes them, as they may hold large payloads.
    heads: Vec<Head>,
    large_runs: Vec<(Key, Run)>,
    relistings: Vec<Arc<Vec<Relisting>>>,
    /// The places of runs that were purged again.
    emptied: BTreeSet<Place>,
    bytes: usize,
    /// Purged runs that are in the packs of earlier checkpoints.
    pub purged: Vec<(Key, Incarnation)>,
    /// The size of the purged runs' journals.
    pub freed_bytes: u64,
    /// The packs below this number are to be deleted.
    pub expired_packs: u64,
}

#[derive(Debug)]
enum Pack {
    Encoded(Vec<u8>),
    Large(Box<(Key, Run)>),
}

/// What became of a run that the store does not know the end of yet.
pub struct Finished {
    /// Absent if it was purged.
    pub run: Option<Run>,
    pub mark: u64,
}

impl Changes {
    /// The changes that follow the checkpoint with this number.
    pub fn after(number: u64, first_pack: u64) -> Self {
        Self { number: number + 1, first_pack, ..Self::default() }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn relistings(&self) -> &[Arc<Vec<Relisting>>] {
        &self.relistings
    }

    #[inline]
    fn relist(&mut self, change: Relisting) {
        match self.relistings.last_mut().filter(|page| page.len() < RELISTINGS_PER_PAGE) {
            Some(page) => Arc::make_mut(page).push(change),
            None => {
                let mut page = Vec::with_capacity(RELISTINGS_PER_PAGE);
                page.push(change);
                self.relistings.push(Arc::new(page));
            }
        }
    }

    /// The packs below this number are in earlier checkpoints.
    pub fn first_pack(&self) -> u64 {
        self.first_pack
    }

    /// The changes that come after these.
    pub fn successor(&self) -> Self {
        let mut next = Self::after(self.number, self.next_pack());
        next.finished.reserve(self.finished.len());
        next
    }

    fn next_pack(&self) -> u64 {
        self.first_pack + self.packs.len() as u64
    }

    /// Roughly how much memory the finished runs occupy.
    pub fn memory(&self) -> usize {
        self.bytes
    }

    /// If the run has finished, takes it out of the partition, and keeps it unless it is stored.
    pub fn retire<L>(
        &mut self,
        partition: &mut Partition<L>,
        key: &Key,
        mark: u64,
    ) -> Option<Box<Resident<L>>> {
        partition.runs.get(key).filter(|resident| resident.is_over())?;
        let mut resident = partition.runs.remove(key)?;
        if resident.changed {
            resident.outdated_row().into_iter().for_each(|change| self.relist(change));
            self.add_chunks_and_wake(partition.head.id, &mut resident, None);
        }
        if key.kind() != Kind::Run {
            self.finished.insert(key.clone(), (None, mark));
            self.bytes += ENTRY_BYTES;
        } else if resident.is_purged {
            self.purge(&resident, mark);
        } else if resident.changed {
            self.archive(&resident, mark);
        }
        Some(resident)
    }

    fn archive<L>(&mut self, resident: &Resident<L>, mark: u64) {
        let Resident { key, run, .. } = resident;
        let has_room =
            matches!(self.packs.last(), Some(Pack::Encoded(pack)) if pack.len() < PACK_BYTES);
        if run.is_large() {
            self.packs.push(Pack::Large(Box::new((key.clone(), run.clone()))));
            self.bytes += run.memory() + run.returned.as_ref().map_or(0, outcome_bytes);
            self.runs_in_last_pack = 0;
        } else if !has_room {
            self.packs.push(Pack::Encoded(Vec::with_capacity(PACK_BYTES + PACK_BYTES / 16)));
            self.runs_in_last_pack = 0;
        }
        let place = Place { pack: self.next_pack() - 1, index: self.runs_in_last_pack };
        if let Some(Pack::Encoded(pack)) = self.packs.last_mut() {
            let before = pack.len();
            pack::push(pack, key, run);
            self.bytes += pack.len() - before + ENTRY_BYTES;
        }
        self.runs_in_last_pack += 1;
        self.finished.insert(resident.key.clone(), (Some(place), mark));
        if !resident.run.journal.unstored().is_empty() {
            self.journals.insert(resident.key.clone(), resident.run.journal.clone());
        }
        self.relist(Relisting::Finished(Row::of(key, run), place));
    }

    fn purge<L>(&mut self, Resident { key, run, .. }: &Resident<L>, mark: u64) {
        if let Some((Some(place), _)) = self.finished.insert(key.clone(), (None, mark)) {
            self.emptied.insert(place);
            let pack = &mut self.packs[(place.pack - self.first_pack) as usize];
            *pack = Pack::Encoded(match pack {
                Pack::Encoded(pack) => {
                    pack::without(pack, place.index).expect("this process encoded it")
                }
                Pack::Large(_) => pack::EMPTIED.to_vec(),
            });
        } else {
            self.purged.push((key.clone(), run.incarnation));
            // Its pack will be read and written again.
            self.bytes += PACK_BYTES;
        }
        self.values.extend(layout::chunks(key, run).map(|chunk| (chunk, None)));
        self.journals.remove(key);
        self.relist(Relisting::Purged(Row::of(key, run)));
        self.freed_bytes += run.journal.length();
    }

    pub fn finished(&self, key: &Key) -> Option<Finished> {
        let &(place, mark) = self.finished.get(key)?;
        let read = |place: Place| {
            let run = match &self.packs[(place.pack - self.first_pack) as usize] {
                Pack::Encoded(pack) => {
                    pack::read(pack, place.index, key).expect("this process encoded it")
                }
                Pack::Large(large) => large.1.clone(),
            };
            Run { journal: self.journals.get(key).cloned().unwrap_or(run.journal), ..run }
        };
        Some(Finished { run: place.map(read), mark })
    }

    /// Records that every run archived here had finished by `time`.
    pub fn date(&mut self, time: Millis) {
        if !self.packs.is_empty() {
            self.values.push((Age { packs: self.next_pack(), time }.encode(), Some(Vec::new())));
        }
    }

    /// Takes in a partition's head and its changed runs, as they are now.
    pub fn freeze<L>(
        &mut self,
        partition: &mut Partition<L>,
        mut frozen: impl FnMut(&mut Resident<L>),
    ) {
        let id = partition.head.id;
        self.expired_packs = self.expired_packs.max(partition.head.expired_packs);
        partition.relisted.clear();
        self.heads.push(partition.head.clone());
        for resident in partition.runs.values_mut().filter(|resident| resident.changed) {
            if resident.run.is_large() {
                self.large_runs.push((resident.key.clone(), resident.run.clone()));
            } else {
                self.values.push((layout::run(&resident.key), Some(live(&resident.run))));
            }
            resident.relistings().for_each(|change| self.relist(change));
            (resident.stored_stage, resident.is_relisted) = (Some(resident.run.stage()), false);
            let wake = resident.run.wake();
            self.add_chunks_and_wake(id, resident, wake);
            resident.stored_wake = wake;
            resident.changed = false;
            frozen(resident);
        }
    }

    fn add_chunks_and_wake<L>(
        &mut self,
        partition: PartitionId,
        resident: &mut Resident<L>,
        wake: Option<Millis>,
    ) {
        let Resident { key, run, stored_wake, .. } = resident;
        for chunk in run.journal.unstored() {
            self.bytes += chunk.size();
            self.chunks.push((layout::chunk(key, run.incarnation, chunk.number), chunk.clone()));
        }
        for number in run.journal.take_garbage() {
            self.values.push((layout::chunk(key, run.incarnation, number), None));
        }
        if wake != *stored_wake {
            let entry = |due| Wake { due, run: Some(key.clone()) }.encode(partition);
            self.values.extend(stored_wake.map(|due| (entry(due), None)));
            self.values.extend(wake.map(|due| (entry(due), Some(Vec::new()))));
        }
    }

    /// Everything to write, in key order, given a manifest with the fingerprint, the log's position and the tally.
    /// `removals` are writes to the packs of earlier checkpoints and their runs, which these override.
    pub fn writes<'a>(&'a self, manifest: Manifest, removals: Vec<Write<'a>>) -> Vec<Write<'a>> {
        let (first_pack, next_pack) = (self.expired_packs, self.next_pack());
        let manifest = Manifest { next_pack, first_pack, number: self.number, ..manifest };
        let mut writes: Vec<Write<'_>> =
            Vec::with_capacity(self.finished.len() + self.values.len());
        writes.push((layout::MANIFEST.to_vec(), Some(codec::encode(&manifest).into())));
        writes.extend(
            self.heads.iter().map(|head| (layout::head(head.id), Some(codec::encode(head).into()))),
        );
        writes.extend(
            self.large_runs.iter().map(|(key, run)| (layout::run(key), Some(live(run).into()))),
        );
        // Newest first, because the sort is stable and the first write of a key is the one kept.
        for (key, value) in self.values.iter().rev() {
            writes.push((key.clone(), value.as_deref().map(Cow::Borrowed)));
        }
        for (key, (place, _)) in &self.finished {
            let value = place.map(|place| codec::encode(&Stored::<&Run>::Finished(place)).into());
            writes.push((layout::run(key), value));
        }
        for (number, pack) in (self.first_pack..).zip(&self.packs) {
            let value = match pack {
                Pack::Encoded(pack) => (!pack::is_empty(pack)).then(|| pack.into()),
                Pack::Large(large) => Some(pack::of_one(&large.0, &large.1).into()),
            };
            writes.push((layout::pack(number), value));
        }
        writes.extend(self.chunks.iter().map(|(key, chunk)| (key.clone(), Some(chunk.encode()))));
        let relistings = || self.relistings.iter().flat_map(|page| page.iter());
        writes.extend(index::live_writes(relistings()));
        let finished = relistings().filter_map(|change| match change {
            Relisting::Finished(row, place) if !self.emptied.contains(place) => Some((row, *place)),
            _ => None,
        });
        writes.extend(index::of_finished(finished).map(|(key, value)| (key, Some(value.into()))));
        writes.extend(removals);
        writes.sort_by(|a, b| a.0.cmp(&b.0));
        writes.dedup_by(|later, earlier| later.0 == earlier.0);
        writes
    }
}

fn live(run: &Run) -> Vec<u8> {
    codec::encode(&Stored::Live(run))
}

//! What the next checkpoint will write.

use std::borrow::Cow;

use super::layout::{self, Manifest, Place, Stored, Wake};
use crate::{Key, KeyMap, Millis, Partition, PartitionId, Payload, Resident, Run, codec};

/// Finished runs share values of about this size, so each costs the store only one small key.
const PACK_BYTES: usize = 32 << 10;

/// A key, and its new value or `None` to delete it.
pub type Write<'a> = (Vec<u8>, Option<Cow<'a, [u8]>>);

/// Finished runs join as they finish, and can be read back. Everything else joins at the freeze.
#[derive(Debug)]
pub struct Changes {
    first_pack: u64,
    packs: Vec<Vec<u8>>,
    /// Each finished run's place, and a mark of the caller's choosing.
    finished: KeyMap<(Place, u64)>,
    chunks: Vec<(Vec<u8>, Payload)>,
    values: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    bytes: usize,
}

impl Changes {
    pub fn new(first_pack: u64) -> Self {
        let (packs, chunks, values) = Default::default();
        Self { first_pack, packs, finished: KeyMap::default(), chunks, values, bytes: 0 }
    }

    /// The changes that come after these.
    pub fn successor(&self) -> Self {
        let mut next = Self::new(self.next_pack());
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
        partition.runs.get(key)?.run.outcome()?;
        let resident = partition.runs.remove(key)?;
        if resident.changed {
            self.archive(partition.head.id, &resident, mark);
        }
        Some(resident)
    }

    fn archive<L>(&mut self, partition: PartitionId, resident: &Resident<L>, mark: u64) {
        if self.packs.last().is_none_or(|pack| pack.len() >= PACK_BYTES) {
            self.packs.push(Vec::with_capacity(PACK_BYTES + PACK_BYTES / 16));
        }
        let number = self.next_pack() - 1;
        let pack = self.packs.last_mut().expect("there is a pack");
        let offset = pack.len();
        codec::append(pack, &(&resident.key, &resident.run));
        self.bytes += pack.len() - offset + 128;
        let place = Place { pack: number, offset: offset as u32 };
        self.finished.insert(resident.key.clone(), (place, mark));
        self.add_chunks_and_wake(partition, resident, None);
    }

    /// A run that was archived here, with its mark.
    pub fn finished(&self, key: &Key) -> Option<(Run, u64)> {
        let (place, mark) = self.finished.get(key)?;
        let pack = &self.packs[(place.pack - self.first_pack) as usize];
        Some((place.read(key, pack).expect("this process encoded it"), *mark))
    }

    /// Takes in a partition's head and its changed runs, as they are now.
    pub fn freeze<L>(
        &mut self,
        partition: &mut Partition<L>,
        mut frozen: impl FnMut(&mut Resident<L>),
    ) {
        let id = partition.head.id;
        self.values.push((layout::head(id), Some(codec::encode(&partition.head))));
        for resident in partition.runs.values_mut().filter(|resident| resident.changed) {
            let value = codec::encode(&Stored::Live(&resident.run));
            self.values.push((layout::run(&resident.key), Some(value)));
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
        resident: &Resident<L>,
        wake: Option<Millis>,
    ) {
        let Resident { key, run, stored_wake, .. } = resident;
        for (number, chunk) in (run.journal.stored_chunks()..).zip(run.journal.unstored()) {
            self.bytes += chunk.len();
            self.chunks.push((layout::chunk(key, run.incarnation, number), chunk.clone()));
        }
        if wake != *stored_wake {
            let entry = |due| Wake { due, run: Some(key.clone()) }.encode(partition);
            self.values.extend(stored_wake.map(|due| (entry(due), None)));
            self.values.extend(wake.map(|due| (entry(due), Some(Vec::new()))));
        }
    }

    /// Everything to write, in key order, for a checkpoint that ends at `log_position`.
    pub fn writes(&self, fingerprint: u64, log_position: u64) -> Vec<Write<'_>> {
        let manifest = Manifest { fingerprint, log_position, next_pack: self.next_pack() };
        let mut writes: Vec<Write<'_>> =
            Vec::with_capacity(self.finished.len() + self.values.len());
        writes.push((layout::MANIFEST.to_vec(), Some(codec::encode(&manifest).into())));
        // Newest first, because the sort is stable and the first write of a key is the one kept.
        for (key, value) in self.values.iter().rev() {
            writes.push((key.clone(), value.as_deref().map(Cow::Borrowed)));
        }
        for (key, (place, _)) in &self.finished {
            let value = codec::encode(&Stored::<&Run>::Finished(*place));
            writes.push((layout::run(key), Some(value.into())));
        }
        for (number, pack) in (self.first_pack..).zip(&self.packs) {
            writes.push((layout::pack(number), Some(pack.into())));
        }
        writes.extend(self.chunks.iter().map(|(key, chunk)| (key.clone(), Some(chunk[..].into()))));
        writes.sort_by(|a, b| a.0.cmp(&b.0));
        writes.dedup_by(|later, earlier| later.0 == earlier.0);
        writes
    }
}

//! Verifies and copies stores, without running any of their work.

use std::ops::ControlFlow;
use std::sync::Arc;

use perdure_core::checkpoint::index::Tally;
use perdure_core::checkpoint::layout::{self, Manifest, Stored, Wake};
use perdure_core::checkpoint::{Changes, pack};
use perdure_core::{Entry, Key, Kind, Row, Run, codec};
use perdure_storage::{Error, LogPosition, Result, Storage, Store, Write};

use crate::history::History;
use crate::job::checkpoint::Checkpoint;
use crate::recovery::Recovered;
use crate::stored;

const COPIED_AT_ONCE: usize = 16 << 20;

/// What a whole store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// The unfinished runs in the last checkpoint.
    pub unfinished_runs: u64,
    /// The finished runs in the last checkpoint.
    pub finished_runs: u64,
    /// The entities in the last checkpoint.
    pub entities: u64,
    /// The events that the log holds after it.
    pub later_events: u64,
}

/// Recovers as an engine would, then reads every run and journal, and the indexes that lead to them.
/// `progress` is called for each run.
pub fn verify(storage: &mut Storage, progress: &mut dyn FnMut()) -> Result<Verified> {
    let later_events = Recovered::read(storage, false)?.events;
    let mut verified = Verified { later_events, ..Verified::default() };
    let (store, partitions) = (&*storage.store, storage.identity.partitions);
    let Some(manifest) = stored::manifest(store)? else { return Ok(verified) };

    // Looking up each finished run's key would take far longer than comparing two digests.
    let (mut packed, mut listed, mut tally) = (0u64, 0u64, Tally::default());
    let digest = |key: &Key, place| {
        std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), (key, place))
    };
    for number in manifest.first_pack..manifest.next_pack {
        for entry in pack::runs(&store.get(&layout::pack(number))?.unwrap_or_default()) {
            let (index, key, run) =
                stored::understand(store, format_args!("pack {number}"), entry)?;
            check_journal(store, &key, &run)?;
            packed = packed.wrapping_add(digest(&key, (number, index)));
            tally.count(&Row::of(&key, &run), true);
            verified.finished_runs += 1;
            progress();
        }
    }
    stored::scan(store, layout::RUNS, layout::RUNS, |key, value| {
        let key = stored::understand(store, "the key of a run", Key::from_bytes(&key[1..]))?;
        match stored::understand(
            store,
            format_args!("run {key}"),
            codec::decode::<Stored<Run>>(value),
        )? {
            Stored::Finished(place) => {
                listed = listed.wrapping_add(digest(&key, (place.pack, place.index)))
            }
            Stored::Live(run) => {
                check_journal(store, &key, &run)?;
                if let Some(due) = run.wake() {
                    let wake =
                        Wake { due, run: Some(key.clone()) }.encode(key.partition(partitions));
                    stored::required(store, format_args!("the time to wake run {key}"), &wake)?;
                }
                tally.count(&Row::of(&key, &run), true);
                verified.unfinished_runs += u64::from(key.kind() == Kind::Run);
                verified.entities += u64::from(key.kind() == Kind::Entity);
                progress();
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    match packed == listed && tally == manifest.tally {
        true => Ok(verified),
        false => Err(store.damaged("the runs do not match their keys and counts".into())),
    }
}

fn check_journal(store: &dyn Store, key: &Key, run: &Run) -> Result<()> {
    let (mut turns, mut calls) = (0, 0);
    History::of(key, run).read::<Error>(store, |entry| {
        turns += u64::from(matches!(entry, Entry::Turn(_)));
        calls += u64::from(matches!(entry, Entry::Called(_) | Entry::Promised(_)));
        Ok(())
    })?;
    match (turns, calls) == (run.turns, run.calls)
        || run.journal.is_cut()
        || key.kind() != Kind::Run
    {
        true => Ok(()),
        false => {
            Err(store.damaged(format!("the journal of run {key} is not as long as it should be")))
        }
    }
}

/// Copies the latest checkpoint of a store, which may be in use, into new storage.
pub fn copy_checkpoint(
    source: &dyn Store,
    copy: &mut Storage,
    progress: &mut dyn FnMut(u64),
) -> Result<LogPosition> {
    let mut copier = Copier::new(copy)?;
    stored::scan(source, &[], &[], |key, value| {
        progress((key.len() + value.len()) as u64);
        copier.add(key, value).map(ControlFlow::Continue)
    })?;
    copier.finish()
}

/// Fills new storage with the keys and values of a checkpoint, which come in order.
pub struct Copier<'a> {
    copy: &'a Storage,
    log_position: LogPosition,
    writes: Vec<Write<'static>>,
    bytes: usize,
}

impl<'a> Copier<'a> {
    pub fn new(copy: &'a mut Storage) -> Result<Self> {
        copy.log.replay(None, &mut |_| Ok(()))?;
        let log_position = copy.log.append(&[])?.position;
        Ok(Self { copy, log_position, writes: Vec::new(), bytes: 0 })
    }

    pub fn add(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let Storage { store, identity, .. } = self.copy;
        let value = match key {
            layout::MANIFEST => {
                let manifest = stored::understand(&**store, "the manifest", codec::decode(value))?;
                codec::encode(&Manifest {
                    fingerprint: identity.fingerprint,
                    log_position: self.log_position,
                    ..manifest
                })
            }
            _ => value.to_vec(),
        };
        self.bytes += key.len() + value.len();
        self.writes.push((key.to_vec(), Some(value.into())));
        if self.bytes >= COPIED_AT_ONCE {
            store.write(&std::mem::take(&mut self.writes), 0)?;
            self.bytes = 0;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<LogPosition> {
        self.copy.store.write(&self.writes, 0).map(|()| self.log_position)
    }
}

/// Copies a store that is not in use. The copy's checkpoint includes the log's tail.
pub fn copy(
    source: &mut Storage,
    copy: &mut Storage,
    now: u64,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    let Recovered { mut partitions, mut changes, .. } = Recovered::read(source, false)?;
    let log_position = copy_checkpoint(&*source.store, copy, progress)?;
    partitions.iter_mut().for_each(|partition| changes.freeze(partition, |_| {}));
    changes.date(now);
    let changes: Arc<Changes> = changes.into();
    Checkpoint { changes, fingerprint: copy.identity.fingerprint, log_position }.run(&*copy.store)
}

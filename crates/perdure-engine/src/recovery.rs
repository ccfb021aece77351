//! Rebuilds the partitions from the checkpoint and the log's tail.

use std::collections::VecDeque;

use perdure_core::checkpoint::Changes;
use perdure_core::event::Record;
use perdure_core::{Effect, Event, Partition};
use perdure_storage::{Rejected, Result, Storage, Store, Verdict};

use crate::driver::Local;
use crate::{BatchReader, Driver, Now, Settings, stored};

/// How much of the latest news of settlements is sent again, since a crash may have come before it left.
const NEWS_SENT_AGAIN: usize = 1024;

/// The state as of the log's end, before any work has been derived from it.
pub(crate) struct Recovered {
    pub partitions: Vec<Partition<Local>>,
    pub changes: Changes,
    pub news: VecDeque<Effect>,
    pub events: u64,
    /// The space that the log's tail takes.
    pub bytes: u64,
}

/// Reads only the partitions' heads and the runs that the tail touches. The rest loads on demand.
pub fn recover(mut storage: Storage, settings: Settings, seed: u64, now: Now) -> Result<Driver> {
    let recovered = Recovered::read(&mut storage, settings.checks_replay)?;
    Ok(Driver::new(recovered, storage, settings, seed, now))
}

impl Recovered {
    pub fn read(Storage { log, store, identity }: &mut Storage, is_checked: bool) -> Result<Self> {
        let store = &**store;
        let manifest = stored::manifest(store)?;
        if manifest.as_ref().is_some_and(|manifest| manifest.fingerprint != identity.fingerprint) {
            return Err(store.damaged("it and the FORMAT file belong to different stores".into()));
        }
        let partition = |id| {
            let mut partition = match manifest {
                Some(_) => Partition::from_head(stored::head(store, id)?),
                None => Partition::new(id, identity.partitions),
            };
            partition.is_checked = is_checked;
            Ok(partition)
        };
        let mut state = Self {
            partitions: (0..identity.partitions).map(partition).collect::<Result<_>>()?,
            changes: manifest
                .as_ref()
                .map_or(Changes::after(0, 0), |last| Changes::after(last.number, last.next_pack)),
            news: VecDeque::new(),
            events: 0,
            bytes: 0,
        };
        let from = manifest.map(|manifest| manifest.log_position);
        // The checkpoint reflects the whole of the batch that it names.
        let (mut reader, mut is_reflected) = (BatchReader::default(), from.is_some());
        state.bytes = log.replay(from, &mut |batch| match std::mem::take(&mut is_reflected) {
            true => Ok(()),
            false => state.fold(store, &mut reader, batch),
        })?;
        Ok(state)
    }

    /// Applies a batch exactly as the driver did, and drops the effects.
    fn fold(&mut self, store: &dyn Store, reader: &mut BatchReader, batch: &[u8]) -> Verdict {
        let mut effects = Vec::new();
        for record in reader.records(batch) {
            let malformed = |detail: String| Rejected::Malformed(detail);
            let Record { partition: id, position, event } =
                record.map_err(|error| malformed(format!("an event is unreadable: {error}")))?;
            let partition = (self.partitions.get_mut(usize::from(id)))
                .ok_or_else(|| malformed(format!("an event is for an unknown partition {id}")))?;
            let reached = partition.head.position;
            if position <= reached {
                continue;
            } else if position > reached + 1 {
                return Err(malformed(format!(
                    "partition {id} jumps from event {reached} to {position}"
                )));
            }
            let (needed, subject) = (event.needs().cloned(), event.subject().cloned());
            if let Some(key) = needed.as_ref().filter(|key| !partition.runs.contains_key(key)) {
                let run = match self.changes.finished(key) {
                    Some(finished) => finished.run,
                    None => (stored::run(store, key).map_err(Rejected::Failed)?)
                        .and_then(|found| found.unless_expired(&partition.head)),
                };
                if let Some(run) = run {
                    partition.install(key.clone(), run);
                }
            }
            if let Event::Purged(purged) = &event {
                self.news.retain(|news| !matches!(news, Effect::Notify { promise, .. } if promise.key == purged.run));
            }
            partition.apply(position, event, &mut effects);
            self.news
                .extend(effects.drain(..).filter(|effect| matches!(effect, Effect::Notify { .. })));
            self.news.drain(..self.news.len().saturating_sub(NEWS_SENT_AGAIN));
            if partition.head.expired_packs > self.changes.first_pack() {
                let detail =
                    "it is an older copy: the log refers to runs that it does not have yet";
                return Err(Rejected::Failed(store.damaged(detail.into())));
            }
            self.events += 1;
            if let Some(key) = subject {
                self.changes.retire(partition, &key, 0);
            }
        }
        Ok(())
    }
}

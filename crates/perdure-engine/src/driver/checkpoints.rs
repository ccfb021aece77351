//! Checkpoints: freeze what changed, wait for the log, write it, then trim the log.

use std::sync::Arc;
use std::time::Duration;

use perdure_core::checkpoint::{Changes, Finished};
use perdure_core::{Key, Partition, Resident};
use perdure_storage::{Appended, Error, LogPosition};

use super::{Driver, Local};
use crate::job::checkpoint::Checkpoint;
use crate::{Answer, Job, Rare, Refusal, Reply, Settings};

const RETRY_AFTER: Duration = Duration::from_secs(1);
const STALLED_AFTER: Duration = Duration::from_secs(30);
const MIN_DATING_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Checkpoints {
    fingerprint: u64,
    /// Gathers until the next freeze.
    open: Changes,
    frozen: Option<Frozen>,
    /// The log and the events since the last freeze.
    bytes: u64,
    events: u64,
    last_change: Duration,
    /// Set when something other than growth calls for a checkpoint.
    wanted_by: Option<Duration>,
    /// Those who wait for the next checkpoint that is frozen.
    replies: Vec<Reply>,
    trim: Option<LogPosition>,
}

struct Frozen {
    changes: Arc<Changes>,
    /// The last batch that it reflects.
    batch: u64,
    /// For each of these runs, the store will have the journal's chunks below this number.
    chunks: Vec<(Key, u64)>,
    /// Known once that batch is durable. A checkpoint must never be ahead of the log.
    log_position: Option<LogPosition>,
    /// Absent while a job is writing it.
    write_at: Option<Duration>,
    error: Option<Refusal>,
    /// Absent once the operator has been told.
    stalls_at: Option<Duration>,
    replies: Vec<Reply>,
}

impl Checkpoints {
    pub fn new(open: Changes, fingerprint: u64, bytes: u64, events: u64) -> Self {
        let last_change = Duration::ZERO;
        Self {
            fingerprint,
            open,
            frozen: None,
            bytes,
            events,
            last_change,
            wanted_by: None,
            replies: Vec::new(),
            trim: None,
        }
    }

    pub fn count_event(&mut self) {
        self.events += 1;
    }

    pub fn retire(
        &mut self,
        partition: &mut Partition<Local>,
        key: &Key,
        batch: u64,
    ) -> Option<Box<Resident<Local>>> {
        self.open.retire(partition, key, batch)
    }

    /// A finished run that the store may not have yet, and the batch in which it finished.
    pub fn finished(&self, key: &Key) -> Option<Finished> {
        self.open.finished(key).or_else(|| self.frozen.as_ref()?.changes.finished(key))
    }

    /// The changes that are being written, and those that gather.
    pub fn unstored(&self) -> (Option<&Changes>, &Changes) {
        (self.frozen.as_ref().map(|frozen| &*frozen.changes), &self.open)
    }

    /// Whether the store has the run as it is now.
    pub fn has_stored(&self, resident: &Resident<Local>) -> bool {
        let is_frozen = |frozen: &Frozen| resident.local.frozen_in == frozen.batch;
        !resident.changed && !self.frozen.as_ref().is_some_and(is_frozen)
    }

    pub fn on_durable(&mut self, appended: Appended, has_events: bool, now: Duration) {
        match &mut self.frozen {
            Some(Frozen { log_position: position @ None, .. }) => {
                *position = Some(appended.position)
            }
            _ => self.bytes += appended.bytes,
        }
        if has_events {
            self.last_change = now;
        }
    }

    /// Asks for a checkpoint as soon as may be, if anything has changed.
    pub fn want(&mut self) {
        self.want_by(Duration::ZERO);
    }

    pub fn want_by(&mut self, time: Duration) {
        if self.events > 0 {
            self.wanted_by = Some(self.wanted_by.map_or(time, |earlier| earlier.min(time)));
        }
    }

    /// The packs below this number are known to be in the store.
    pub fn stored_packs(&self) -> u64 {
        self.frozen.as_ref().map_or(&self.open, |frozen| &frozen.changes).first_pack()
    }

    pub fn refuse_all(&mut self, refusal: &Refusal) {
        let frozen = self.frozen.iter_mut().flat_map(|frozen| frozen.replies.drain(..));
        frozen
            .chain(self.replies.drain(..))
            .for_each(|reply| drop(reply.send(Err(refusal.clone()))));
    }

    pub fn is_settled(&self) -> bool {
        self.frozen.is_none() && self.events == 0
    }

    pub fn is_writing(&self) -> bool {
        self.frozen.as_ref().is_some_and(|frozen| frozen.write_at.is_none())
    }

    pub fn wants_trim(&self) -> bool {
        self.trim.is_some()
    }

    pub fn take_trim(&mut self) -> Option<LogPosition> {
        self.trim.take()
    }

    fn has_grown(&self, settings: &Settings, times: u64, excused: usize) -> bool {
        self.bytes.saturating_sub(excused as u64) >= settings.checkpoint_bytes.saturating_mul(times)
            || self.events >= settings.checkpoint_events.saturating_mul(times)
            || self.open.memory().saturating_sub(excused)
                >= settings.checkpoint_memory() * times as usize
    }

    /// Whether large payloads must wait. A checkpoint that fails would keep them waiting for ever.
    pub fn is_behind(&self, settings: &Settings) -> bool {
        self.frozen.as_ref().is_some_and(|frozen| frozen.error.is_none())
            && self.has_grown(settings, 1, 0)
    }

    /// Whether new runs must wait, so that the log and the time to recover stay bounded. They do
    /// not wait for `large_payloads`, which are held back by themselves.
    pub fn is_far_behind(&self, settings: &Settings, large_payloads: usize) -> bool {
        let excused = if self.failure().is_some() { 0 } else { large_payloads };
        self.frozen.is_some() && self.has_grown(settings, 2, excused)
    }

    /// Why the checkpoint cannot be written, if it cannot.
    pub fn failure(&self) -> Option<Refusal> {
        self.frozen.as_ref()?.error.clone()
    }
}

impl Driver {
    pub(super) fn freeze_deadline(&self) -> Option<Duration> {
        Some(self.freeze_wanted_at()?.max(self.staging.allows_freeze_at()?))
    }

    pub(super) fn wants_freeze(&self) -> bool {
        self.freeze_wanted_at().is_some_and(|at| at <= self.now.steady)
    }

    fn freeze_wanted_at(&self) -> Option<Duration> {
        let checkpoints = &self.checkpoints;
        if checkpoints.frozen.is_some() || checkpoints.events == 0 {
            None
        } else if checkpoints.has_grown(&self.settings, 1, 0) {
            Some(Duration::ZERO)
        } else {
            let idle = checkpoints.last_change.checked_add(self.settings.checkpoint_idle);
            [checkpoints.wanted_by, idle.filter(|_| self.commits.is_settled())]
                .into_iter()
                .flatten()
                .min()
        }
    }

    /// Every partition is frozen together, so an idle one cannot pin the log.
    pub(super) fn freeze_if_due(&mut self) {
        if self.freeze_deadline().is_none_or(|at| at > self.now.steady) {
            return;
        }
        self.staging.on_freeze();
        let batch = self.commits.open_number();
        let checkpoints = &mut self.checkpoints;
        let next = checkpoints.open.successor();
        let mut changes = std::mem::replace(&mut checkpoints.open, next);
        changes.date(self.now.wall);
        let mut chunks = Vec::new();
        for partition in &mut self.partitions.0 {
            changes.freeze(partition, |resident| {
                resident.local.frozen_in = batch;
                if !resident.run.journal.unstored().is_empty() {
                    chunks.push((resident.key.clone(), resident.run.journal.next_number()));
                }
            });
        }
        self.removal.on_freeze(changes.expired_packs);
        checkpoints.frozen = Some(Frozen {
            changes: Arc::new(changes),
            batch,
            chunks,
            log_position: None,
            write_at: Some(Duration::ZERO),
            error: None,
            stalls_at: Some(self.now.steady + STALLED_AFTER),
            replies: std::mem::take(&mut checkpoints.replies),
        });
        (checkpoints.bytes, checkpoints.events, checkpoints.wanted_by) = (0, 0, None);
    }

    pub(super) fn checkpoint_deadline(&self) -> Option<Duration> {
        let frozen = self.checkpoints.frozen.as_ref().filter(|_| !self.has_stopped())?;
        let is_held = self.queries.held_checkpoint == Some(frozen.changes.number());
        frozen.log_position.and(frozen.write_at).filter(|_| !is_held)
    }

    /// A checkpoint to write. It takes long, and the driver goes on meanwhile.
    pub fn next_checkpoint(&mut self) -> Option<Job> {
        self.checkpoint_deadline().filter(|at| *at <= self.now.steady)?;
        let frozen = self.checkpoints.frozen.as_mut()?;
        frozen.write_at = None;
        Some(Job::Checkpoint(Checkpoint {
            changes: frozen.changes.clone(),
            fingerprint: self.checkpoints.fingerprint,
            log_position: frozen.log_position?,
        }))
    }

    pub(super) fn on_checkpoint_request(&mut self, reply: Reply) {
        let refusal = self.refusal_of_requests().or_else(|| self.commits.full_disk());
        let checkpoints = &mut self.checkpoints;
        checkpoints.want();
        match (refusal, &mut checkpoints.frozen) {
            (Some(refusal), _) => drop(reply.send(Err(refusal))),
            _ if checkpoints.events > 0 => checkpoints.replies.push(reply),
            (None, Some(frozen)) => frozen.replies.push(reply),
            (None, None) => drop(reply.send(Ok(Answer::Done))),
        }
    }

    /// Retention counts from the checkpoint after a run's end, so that must not be long in coming.
    pub(super) fn date_finished_runs_soon(&mut self) {
        if let Some(retention) = self.settings.retention {
            self.checkpoints
                .want_by(self.now.steady.saturating_add(MIN_DATING_INTERVAL.max(retention / 8)));
        }
    }

    pub(super) fn stall_deadline(&self) -> Option<Duration> {
        self.checkpoints.frozen.as_ref()?.stalls_at
    }

    pub(super) fn report_stalled_checkpoint(&mut self) {
        let Some(frozen) = &mut self.checkpoints.frozen else { return };
        if frozen.stalls_at.take_if(|at| *at <= self.now.steady).is_some() {
            tracing::warn!(
                "a checkpoint has not ended in {STALLED_AFTER:?}; new runs will wait for it"
            );
            self.reach(Rare::CheckpointStalled);
        }
    }

    pub(super) fn on_checkpoint_end(&mut self, result: perdure_storage::Result<()>) {
        let mut frozen = self.checkpoints.frozen.take().expect("a checkpoint was being written");
        match result {
            Ok(()) => {
                for (key, chunks) in &frozen.chunks {
                    let resident = self.partitions.get(key);
                    if let Some(resident) = resident.filter(|r| r.local.frozen_in == frozen.batch) {
                        resident.run.journal.forget_stored(*chunks);
                        self.memory.weigh(resident);
                    }
                }
                self.checkpoints.trim = frozen.log_position;
                self.memory.retry_now();
                self.removal.look_soon();
                frozen.replies.into_iter().for_each(|reply| drop(reply.send(Ok(Answer::Done))));
            }
            // Damage does not pass, and going on would only lengthen the log.
            Err(error @ (Error::Full { .. } | Error::Io { .. })) if self.is_working() => {
                if frozen.error.is_none() {
                    tracing::error!(
                        "a checkpoint failed and will be tried again; the log keeps everything: {error}"
                    );
                }
                let error = Refusal::from(&error);
                frozen.error = Some(error.clone());
                frozen.write_at = Some(self.now.steady + RETRY_AFTER);
                self.checkpoints.frozen = Some(frozen);
                self.checkpoints.refuse_all(&error);
                self.reach(Rare::CheckpointRetried);
            }
            Err(error) => {
                self.checkpoints.replies.append(&mut frozen.replies);
                self.fail(error);
            }
        }
    }
}

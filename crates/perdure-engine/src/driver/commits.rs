//! Group commit: while one batch is being synced the next gathers, with no timer.

use std::time::Duration;

use perdure_core::{Effect, Key};
use perdure_storage::{Error, Log};

use super::Driver;
use crate::job::storage::{Commit, Committed};
use crate::{Answer, Attempt, Job, Rare, Refusal, Reply};

/// Damage to the last batch looks like a torn write, so an empty one soon follows it.
const SEAL_AFTER: Duration = Duration::from_millis(100);
const FULL_DISK_RETRY: Duration = Duration::from_millis(250);
/// How far turns and starts may run ahead of the log.
const MAX_OPEN_BYTES: usize = 8 << 20;

/// What waits for a batch to be durable.
pub(super) enum Held {
    Effect(Effect),
    Attempt(Box<Attempt>),
    /// A task, and the version at which it can be acquired.
    Offer(Key, u64),
    Reply(Reply, Result<Answer, Refusal>),
}

pub(super) struct Commits {
    /// Absent while a job has it.
    log: Option<Box<dyn Log>>,
    open: Vec<u8>,
    open_number: u64,
    open_held: Vec<Held>,
    /// The batch before the open one is the only other that may not be durable.
    closed_held: Vec<Held>,
    durable_number: u64,
    spare: Vec<u8>,
    /// Set while the closed batch does not fit on the disk.
    full: Option<Full>,
    seal_at: Option<Duration>,
    bytes: u64,
}

struct Full {
    refusal: Refusal,
    /// Absent while it is being tried again.
    batch: Option<Vec<u8>>,
    retry_at: Duration,
}

impl Commits {
    pub fn new(log: Box<dyn Log>) -> Self {
        Self {
            log: Some(log),
            open: Vec::new(),
            open_number: 1,
            open_held: Vec::new(),
            closed_held: Vec::new(),
            durable_number: 0,
            spare: Vec::new(),
            full: None,
            seal_at: None,
            bytes: 0,
        }
    }

    pub fn open_bytes(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    pub fn open_number(&self) -> u64 {
        self.open_number
    }

    /// The last batch that holds anything.
    pub fn last_change(&self) -> u64 {
        self.open_number - u64::from(self.open.is_empty())
    }

    pub fn hold(&mut self, held: Held) {
        self.open_held.push(held);
    }

    pub fn is_far_behind(&self) -> bool {
        self.open.len() > MAX_OPEN_BYTES
    }

    pub fn full_disk(&self) -> Option<Refusal> {
        self.full.as_ref().map(|full| full.refusal.clone())
    }

    /// Whether every event is durable.
    pub fn is_settled(&self) -> bool {
        self.open.is_empty()
            && self.open_held.is_empty()
            && self.durable_number + 1 == self.open_number
    }

    pub fn is_committing(&self) -> bool {
        self.log.is_none()
    }

    /// Replies once `batch` is durable.
    pub fn reply(&mut self, batch: u64, reply: Reply, answer: Result<Answer, Refusal>) {
        if batch <= self.durable_number {
            let _ = reply.send(answer);
        } else if let Some(refusal) = self.full_disk() {
            let _ = reply.send(Err(refusal));
        } else if batch == self.open_number {
            self.open_held.push(Held::Reply(reply, answer));
        } else {
            self.closed_held.push(Held::Reply(reply, answer));
        }
    }

    pub fn refuse_held_replies(&mut self, refusal: &Refusal) {
        for held in [&mut self.closed_held, &mut self.open_held] {
            for reply in held.extract_if(.., |held| matches!(held, Held::Reply(..))) {
                if let Held::Reply(reply, _) = reply {
                    let _ = reply.send(Err(refusal.clone()));
                }
            }
        }
    }
}

impl Driver {
    /// The next batch for the log, if the log is free and there is a reason to write.
    pub fn next_commit(&mut self) -> Option<Job> {
        if self.commit_deadline().is_none_or(|at| at > self.now.steady) {
            return None;
        }
        let batch = if let Some(full) = &mut self.commits.full {
            let batch = full.batch.take()?;
            self.reach(Rare::CommitRetried);
            batch
        } else {
            if self.is_working() {
                self.acknowledge_messages();
                self.drop_receipts();
            }
            // Between two batches, the state is exactly what the log will hold.
            self.freeze_if_due();
            let commits = &mut self.commits;
            commits.open_number += 1;
            std::mem::swap(&mut commits.open_held, &mut commits.closed_held);
            std::mem::replace(&mut commits.open, std::mem::take(&mut commits.spare))
        };
        let log = self.commits.log.take().expect("a deadline means that the log is free");
        Some(Job::Commit(Commit { log, batch, trim: self.checkpoints.take_trim() }))
    }

    pub(super) fn commit_deadline(&self) -> Option<Duration> {
        let commits = &self.commits;
        if commits.is_committing() || self.has_stopped() {
            None
        } else if let Some(full) = &commits.full {
            Some(full.retry_at)
        } else if !commits.is_settled() || self.checkpoints.wants_trim() {
            Some(Duration::ZERO)
        } else {
            [commits.seal_at, self.freeze_deadline()].into_iter().flatten().min()
        }
    }

    pub(super) fn on_committed(&mut self, Committed { log, mut batch, result }: Committed) {
        self.commits.log = Some(log);
        let appended = match result {
            Ok(appended) => appended,
            Err(error @ Error::Full { .. }) => return self.on_full_disk(error, batch),
            Err(error) => return self.fail(error),
        };
        if self.has_stopped() {
            return;
        }
        let commits = &mut self.commits;
        if commits.full.take().is_some() {
            tracing::info!("the disk has room again; work continues");
        }
        commits.durable_number += 1;
        self.steps.on_durable(commits.durable_number);
        commits.bytes += appended.bytes;
        commits.seal_at = (!batch.is_empty()).then(|| self.now.steady + SEAL_AFTER);
        self.checkpoints.on_durable(appended, !batch.is_empty(), self.now.steady);
        if batch.capacity() <= 2 * MAX_OPEN_BYTES {
            batch.clear();
            commits.spare = batch;
        }
        let mut released = std::mem::take(&mut commits.closed_held);
        for held in released.drain(..) {
            match held {
                Held::Effect(Effect::Turn { run, deliveries }) => {
                    self.offer_durable_turn(run, deliveries)
                }
                Held::Effect(effect) => self.perform(effect),
                Held::Attempt(attempt) => self.steps.announced.push(*attempt),
                Held::Offer(task, version) => self.on_durable_offer(task, version),
                Held::Reply(reply, answer) => drop(reply.send(answer)),
            }
        }
        self.commits.closed_held = released;
        self.date_finished_runs_soon();
    }

    /// The batch is kept and tried again, so the runs in memory lose nothing.
    fn on_full_disk(&mut self, error: Error, batch: Vec<u8>) {
        if !self.is_working() {
            return self.fail(error);
        }
        if self.commits.full.is_none() {
            tracing::error!("{error}; new work is refused until there is room");
        }
        let refusal = Refusal::from(&error);
        let retry_at = self.now.steady + FULL_DISK_RETRY;
        self.commits.full = Some(Full { refusal: refusal.clone(), batch: Some(batch), retry_at });

        self.commits.refuse_held_replies(&refusal);
        self.checkpoints.refuse_all(&refusal);
        self.stop_staging();
    }

    /// How many batches have been synced, and how much of the log they took.
    pub fn committed(&self) -> (u64, u64) {
        (self.commits.durable_number, self.commits.bytes)
    }

    /// Whether the next commit is small and nothing else could be done while it is under way.
    pub fn has_only_a_small_commit(&self) -> bool {
        self.commits.open.len() < 4096 && self.steps.is_idle() && !self.has_turns()
    }
}

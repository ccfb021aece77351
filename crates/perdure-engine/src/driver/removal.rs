//! Forgets finished runs: on request, and when their retention is over.

use std::time::Duration;

use perdure_core::{Event, Incarnation, Key, Millis, event};

use super::Driver;
use crate::job::removal::{Expiry, FindExpired};
use crate::{Answer, Job, Rare, Refusal, Reply};

/// The wall clock may jump, so the store is asked again and again while it has finished runs.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How soon a checkpoint gives the space of removed runs back.
const FREE_WITHIN: Duration = Duration::from_secs(1);
/// Bounds the memory that one checkpoint's deletions take.
const PACKS_PER_CHECKPOINT: u64 = 2048;

#[derive(Default)]
pub(super) struct Removal {
    /// The last batch that removed anything. "Not found" is known only once that is durable.
    pub batch: u64,
    look_at: Option<Duration>,
    is_looking: bool,
    /// The packs below this number are deleted by the last checkpoint frozen.
    frozen_packs: u64,
}

impl Removal {
    pub fn look_soon(&mut self) {
        self.look_at = Some(Duration::ZERO);
    }

    pub fn on_freeze(&mut self, expired_packs: u64) {
        self.frozen_packs = expired_packs;
    }
}

impl Driver {
    /// The run is in memory. A parent goes last, so that a purge that was cut short can be repeated.
    pub(super) fn purge(
        &mut self,
        key: Key,
        only: Option<Incarnation>,
        is_childless: bool,
        reply: Reply,
    ) {
        let resident = self.partitions.get(&key).expect("the run is in memory");
        let (run, batch) = (&resident.run, resident.local.batch);
        if only.is_some_and(|only| only != run.incarnation) {
            self.commits.reply(batch, reply, Err(Refusal::NotFound));
        } else if run.outcome().is_none() {
            self.commits.reply(batch, reply, Err(Refusal::Unfinished));
        } else if run.has_children && !is_childless {
            self.commits.reply(batch, reply, Ok(Answer::HasChildren(run.incarnation)));
        } else {
            self.submit(self.partition_of(&key), Event::Purged(event::Purged { run: key }));
            self.note_removal();
            self.commits.reply(self.removal.batch, reply, Ok(Answer::Done));
        }
    }

    fn note_removal(&mut self) {
        self.removal.batch = self.commits.open_number();
        self.checkpoints.want_by(self.now.steady + FREE_WITHIN);
    }

    pub(super) fn expired_packs(&self) -> u64 {
        self.partitions.0[0].head.expired_packs
    }

    pub(super) fn removal_deadline(&self) -> Option<Duration> {
        self.settings.retention.and(self.removal.look_at).filter(|_| !self.removal.is_looking)
    }

    pub(super) fn next_removal(&mut self) -> Option<Job> {
        self.removal_deadline().filter(|at| *at <= self.now.steady)?;
        (self.removal.look_at, self.removal.is_looking) = (None, true);
        Some(Job::FindExpired(FindExpired {
            first_pack: self.expired_packs(),
            enough: self.removal.frozen_packs + PACKS_PER_CHECKPOINT,
            now: self.now.wall,
            retention: self.settings.retention?.as_millis().try_into().unwrap_or(Millis::MAX),
        }))
    }

    pub(super) fn on_expiry(&mut self, Expiry { packs, has_more }: Expiry) {
        self.removal.is_looking = false;
        // A checkpoint's runs are served from memory until its end is known, and must exist so long.
        let limit =
            self.checkpoints.stored_packs().min(self.removal.frozen_packs + PACKS_PER_CHECKPOINT);
        if has_more || packs > limit {
            self.removal.look_at.get_or_insert(self.now.steady + LOOK_INTERVAL);
        }
        if self.is_working() && packs.min(limit) > self.expired_packs() {
            for partition in 0..self.partitions.0.len() {
                self.submit(partition, Event::Expired(event::Expired { packs: packs.min(limit) }));
            }
            self.note_removal();
            if packs > limit {
                self.reach(Rare::ExpiryHeldBack);
                self.checkpoints.want();
            }
        }
    }
}

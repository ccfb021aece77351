//! Work that waits for other code: for a worker that has any, or for a deploy.
//!
//! Neither kind is queued. A run that no worker can serve is only marked, and may leave memory. The
//! wake index still has it, as it has every parked run, so both are found by scanning that again.

use std::collections::{BTreeMap, BTreeSet};

use perdure_core::{Delivery, Event, Key, Pending, Resident, Run, Text, event};

use super::{Pools, Remote};
use crate::Rare;
use crate::driver::{Driver, Local};

#[derive(Default)]
pub(super) struct Stranded {
    has_any: bool,
    /// The epoch in which the engine opened, and in which each namespace last got new code.
    opened: u64,
    deployed: BTreeMap<Text, u64>,
    /// The namespaces that have runs of each kind out of memory. A scan loads those of all.
    evicted_stuck: BTreeSet<Text>,
    evicted_parked: BTreeSet<Text>,
}

impl Remote {
    pub fn note_opening(&mut self, epoch: u64) {
        self.stranded.opened = epoch;
    }

    pub fn note_eviction(&mut self, key: &Key, run: &Run) {
        let namespace = || Text::from_bytes(key.namespace());
        self.stranded.evicted_stuck.extend(run.has_work().then(namespace));
        self.stranded.evicted_parked.extend(run.parked.is_some().then(namespace));
    }

    /// The epoch of the run's code. If it parked before that, it is tried again.
    pub fn epoch_of(&self, key: &Key) -> u64 {
        self.stranded
            .deployed
            .get(&Text::from_bytes(key.namespace()))
            .copied()
            .unwrap_or(self.stranded.opened)
    }
}

impl Pools {
    /// For each piece of the run's work that is due: what it lacks, if no worker can do it.
    pub fn lacks(&self, key: &Key, run: &Run) -> impl Iterator<Item = Option<String>> {
        let steps = run
            .pending
            .iter()
            .take_while(|_| run.parked.is_none())
            .filter_map(|(_, call)| call.ready_step());
        let turn = run.wants_turn().then(|| self.lack_of_turn(key, run));
        turn.into_iter().chain(steps.map(|step| self.lack_of_step(key, step)))
    }

    /// Of a step that is due, or that waits at a gate which is shut for the same reason.
    pub fn lack_of_call(&self, key: &Key, call: &Pending) -> Option<String> {
        match call {
            Pending::Step(step) if call.due().is_none() => self.lack_of_step(key, step),
            _ => None,
        }
    }

    /// Whether the run can do nothing until a worker comes, or a timer fires.
    pub fn is_stuck(&self, Resident { key, run, local, .. }: &Resident<Local>) -> bool {
        local.is_stranded && self.lacks(key, run).all(|lack| lack.is_some())
    }

    pub fn has_own_work(&self, key: &Key, run: &Run) -> bool {
        let mut steps = run.pending.iter().filter_map(|(_, call)| call.ready_step());
        (run.wants_turn() && self.route_of_turn(key, run).is_none())
            || steps.any(|step| self.route_of_step(key, step).is_none())
    }
}

impl Driver {
    pub(in crate::driver) fn strand(&mut self, key: Key) {
        let Resident { run, local, .. } = self.partitions.get(&key).expect("the run is in memory");
        (local.is_stranded, self.remote.stranded.has_any) = (true, true);
        let may_have_posts =
            run.entity.is_none() && run.extra.is_some() && local.turn_since.is_none();
        if may_have_posts
            && self.remote.pools.lack_of_turn(&key, run).is_some()
            && run.inbox.iter().any(Delivery::is_awaited_post)
        {
            self.submit(self.partition_of(&key), Event::Unattended(event::Unattended { run: key }));
        } else if self.replies.is_watched(&key) {
            self.answer_watchers(&key);
        }
        self.reach(Rare::Stranded);
    }

    pub(in crate::driver) fn rescue_stranded(&mut self, namespace: &Text) {
        if self.remote.stranded.evicted_stuck.remove(namespace) {
            self.timers.scan_again();
        }
        if !std::mem::take(&mut self.remote.stranded.has_any) {
            return;
        }
        for key in self.partitions.keys_where(|resident| resident.local.is_stranded) {
            self.partitions.get(&key).expect("it was just seen").local.is_stranded = false;
            self.offer_work_again(&key);
        }
    }

    pub(super) fn retry_parked(&mut self, namespace: Text) {
        for partition in 0..self.partitions.0.len() {
            self.submit(partition, Event::Deployed);
        }
        if self.remote.stranded.evicted_parked.remove(&namespace) {
            self.timers.scan_again();
        }
        self.remote.stranded.deployed.insert(namespace, self.partitions.0[0].head.epoch);
        let parked = self.partitions.keys_where(|resident| resident.run.parked.is_some());
        parked.iter().for_each(|key| self.resume_if_outdated(key));
    }
}

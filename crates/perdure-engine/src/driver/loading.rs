//! Brings runs into memory in batches, and holds what waits for them.

use std::collections::BTreeSet;

use perdure_core::checkpoint::Finished;
use perdure_core::{Key, KeyMap, ParkCause, Run, event};
use smallvec::SmallVec;

use super::Driver;
use super::clocks::is_clocked;
use crate::job::storage::{Load, Loaded};
use crate::{Ask, Job, Rare, Refusal, Request};

const KEYS_PER_LOAD: usize = 256;

#[derive(Default)]
pub(super) struct Loading {
    /// While a key is here, nothing may create or change its run.
    waiting: KeyMap<SmallVec<Request, 1>>,
    /// Those of them that no job has yet.
    unasked: Vec<Key>,
}

impl Loading {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.waiting.contains_key(key)
    }

    /// The tasks whose fenced requests wait. Each request needs both of its promises in memory at once.
    pub fn fences(&self) -> BTreeSet<&Key> {
        let tasks = self.waiting.values().flatten().filter_map(|request| match &request.ask {
            Ask::Open(ask) => Some(&ask.fence()?.task),
            _ => None,
        });
        tasks.collect()
    }

    pub fn refuse_all(&mut self, refusal: &Refusal) {
        for request in self.waiting.drain().flat_map(|(_, requests)| requests) {
            let _ = request.reply.send(Err(refusal.clone()));
        }
    }

    fn ask(&mut self, key: &Key) -> &mut SmallVec<Request, 1> {
        self.waiting.entry(key.clone()).or_insert_with(|| {
            self.unasked.push(key.clone());
            SmallVec::new()
        })
    }
}

impl Driver {
    /// Puts the run in memory, or finds that it was purged, if that needs no I/O. If it has finished, retire it after use.
    pub(super) fn is_at_hand(&mut self, key: &Key) -> bool {
        let partition = self.partitions.of(key);
        if partition.runs.contains_key(key) {
            return true;
        }
        let Some(Finished { run, mark }) = self.checkpoints.finished(key) else { return false };
        let path = if run.is_some() { Rare::FinishedRunReadBack } else { Rare::PurgedRunAskedFor };
        run.into_iter().for_each(|run| partition.install(key.clone(), run).local.batch = mark);
        self.reach(path);
        true
    }

    pub(super) fn load_for(&mut self, request: Request) {
        if self.is_at_hand(&request.run) {
            let key = request.run.clone();
            self.serve(request);
            self.retire(&key);
        } else {
            self.loading.ask(&request.run).push(request);
        }
    }

    /// Has the run loaded, unless it is in memory in some form.
    pub(super) fn prefetch(&mut self, key: &Key) {
        if self.is_at_hand(key) {
            self.retire(key);
        } else {
            self.loading.ask(key);
        }
    }

    pub(super) fn has_loads(&self) -> bool {
        !self.loading.unasked.is_empty()
    }

    #[inline]
    pub(super) fn next_load(&mut self) -> Option<Job> {
        let count = self.loading.unasked.len().min(KEYS_PER_LOAD);
        (count > 0).then(|| Job::Load(Load { keys: self.loading.unasked.drain(..count).collect() }))
    }

    pub(super) fn on_loaded(&mut self, loaded: Loaded) {
        if !self.is_working() {
            return;
        }
        let weights = loaded.iter().filter_map(|(_, found)| Some(found.as_ref()?.run.memory()));
        if let Some(heaviest) = weights.max() {
            self.timers.on_loaded(heaviest, self.settings.run_memory());
        }
        let mut not_kept = Vec::new();
        let messages_wait = self.messages.any_blocked();
        for (key, found) in loaded {
            let is_stored = found.is_some();
            let run = found.and_then(|found| found.unless_expired(&self.partitions.of(&key).head));
            if is_stored && run.is_none() {
                self.reach(Rare::ExpiredRunLoaded);
            }
            let requests = self.loading.waiting.remove(&key).expect("the key was asked for");
            let is_finished = run.as_ref().and_then(Run::outcome).is_some();
            let is_absent = run.is_none();
            if let Some(run) = run {
                self.partitions.of(&key).install(key.clone(), run);
                if !is_finished {
                    self.take_up(&key);
                }
            }
            for request in requests {
                // An earlier request may have ended the run, which then left the partition.
                let is_read_back = self.partitions.get(&key).is_none() && self.is_at_hand(&key);
                self.serve(request);
                if is_read_back {
                    self.retire(&key);
                }
            }
            if is_finished || (is_absent && messages_wait) {
                not_kept.push(key);
            }
        }
        // What was learnt of absent and finished runs lasts only this long.
        not_kept.sort();
        self.deliver_blocked_messages(&not_kept);
        not_kept.iter().for_each(|key| self.retire(key));
    }

    /// Tries a parked run again if its code may have changed since.
    pub(super) fn resume_if_outdated(&mut self, key: &Key) {
        let parked = self.partitions.get(key).and_then(|resident| resident.run.parked.as_ref());
        if parked.is_some_and(|parked| {
            parked.cause != ParkCause::KillsProcess && parked.epoch < self.remote.epoch_of(key)
        }) {
            self.resume(event::Resume { run: key.clone(), accept_changes: false, is_asked: false });
            self.reach(Rare::ResumedOnOpening);
        }
    }

    /// Derives the work of a run that has just come into memory.
    pub(super) fn take_up(&mut self, key: &Key) {
        let resident = self.partitions.get(key).expect("the run is in memory");
        resident.local.first_new_call = resident.run.calls;
        if self.settings.takes_workers && !resident.run.suspicion.is_suspect() {
            resident.local.old_permits = resident.run.permitted_steps().collect();
        }
        self.memory.account(resident, self.now.steady);
        self.timers.take_back(resident);
        self.timers.arm(resident);
        if resident.run.has_work() {
            self.revive(key);
        } else {
            self.resume_if_outdated(key);
        }
        self.take_up_task(key);
        if is_clocked(key) {
            self.review(key);
        }
    }
}

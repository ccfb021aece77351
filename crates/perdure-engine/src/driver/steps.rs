//! Starts attempts at bounded concurrency.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use perdure_core::{CallId, Event, Failure, Incarnation, Key, Pending, PromiseRef, event};

use super::Driver;
use super::attempts::{Running, outcome_unknown};
use super::commits::Held;
use super::rotation::Rotation;
use crate::{Attempt, AttemptId, Rare, StopSignal};

pub(super) type StepId = (Incarnation, CallId);

#[derive(Default)]
pub(super) struct Steps {
    /// A step may be offered twice, or when it can no longer start; it is checked as it starts.
    offered: VecDeque<PromiseRef>,
    queue: Rotation<Key>,
    pub running: foldhash::HashMap<StepId, Running>,
    /// When to look at the attempts that have timeouts or heartbeats.
    pub checks: BTreeSet<(Duration, StepId)>,
    /// Attempts that run at most once, now that the log says that they begin.
    pub announced: Vec<Attempt>,
    serials: u64,
}

impl Steps {
    #[inline]
    pub fn offer(&mut self, promise: PromiseRef) {
        self.offered.push_back(promise);
    }

    pub fn stop(&mut self, promise: PromiseRef) {
        match self.running.get(&(promise.incarnation, promise.call)) {
            Some(running) => running.stop.cancel(),
            None => self.offer(promise),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.offered.is_empty()
    }

    pub fn has_offers(&self) -> bool {
        !(self.offered.is_empty() && self.announced.is_empty())
    }

    pub fn waiting_runs(&self) -> usize {
        self.queue.len()
    }

    pub fn withhold_all(&self) {
        self.running.values().for_each(|running| running.stop.withhold());
    }

    pub fn abandon_all(&mut self) {
        self.running.drain().for_each(|(_, running)| running.stop.abandon());
    }
}

impl Driver {
    fn max_steps_per_run(&self) -> usize {
        self.settings.max_steps.div_ceil(2)
    }

    /// Adds the attempts that may start now.
    pub fn take_attempts(&mut self, attempts: &mut Vec<Attempt>) {
        attempts
            .extend(self.steps.announced.drain(..).filter(|attempt| !attempt.stop.is_abandoned()));
        if !self.starts_steps() {
            return self.steps.offered.clear();
        }
        while let Some(promise) = self.steps.offered.pop_front() {
            self.start_or_queue(promise, false, attempts);
        }
        while self.steps.running.len() < self.settings.max_steps
            && let Some(key) = self.steps.queue.pop()
        {
            let Some(resident) = self.partitions.get(&key) else { continue };
            resident.local.in_step_queue = false;
            if let Some(call) = resident.local.queued_steps.pop() {
                let promise =
                    PromiseRef { run: key.clone(), incarnation: resident.run.incarnation, call };
                self.start_or_queue(promise, true, attempts);
                self.rejoin_step_queue(&key);
            }
        }
    }

    fn start_or_queue(
        &mut self,
        PromiseRef { run: key, incarnation, call }: PromiseRef,
        its_turn: bool,
        attempts: &mut Vec<Attempt>,
    ) {
        let per_run = self.max_steps_per_run();
        let resident = self.partitions.get(&key);
        let Some(resident) = resident.filter(|found| found.run.incarnation == incarnation) else {
            return;
        };
        let (run, local) = (&resident.run, &mut resident.local);
        let Some(step) = run.pending.get(call).and_then(Pending::ready_step) else { return };
        let (id, options) = ((run.incarnation, call), step.options());
        if self.steps.running.contains_key(&id) {
            return;
        } else if step.has_begun {
            let failure = outcome_unknown(&step.name, "was interrupted");
            self.reach(Rare::OutcomeUnknown);
            return self.settle_step(key, call, Err(failure));
        } else if step.cancelled {
            return self.settle_step(key, call, Err(Failure::cancelled()));
        } else if run.parked.is_some() || local.awaits_trial {
            return;
        }
        let has_slot =
            self.steps.running.len() < self.settings.max_steps && local.running_steps < per_run;
        let is_next = its_turn || self.steps.queue.len() + local.queued_steps.len() == 0;
        if !(has_slot && is_next) {
            local.queued_steps.push(
                options.rank(),
                options.tenant.clone().unwrap_or_default(),
                call,
            );
            self.reach(Rare::StepWaitedForSlot);
            return self.rejoin_step_queue(&key);
        }
        local.running_steps += 1;
        self.steps.serials += 1;
        let (stop, serial) = (Arc::<StopSignal>::default(), self.steps.serials);
        self.steps
            .running
            .insert(id, Running::new(key.clone(), serial, stop.clone(), self.now.steady));
        let attempt = Attempt {
            id: AttemptId { step: id, serial },
            promise: PromiseRef { run: key, incarnation: run.incarnation, call },
            name: step.name.clone(),
            input: step.input.clone(),
            number: step.failures().saturating_add(1),
            progress: step.progress.clone(),
            is_timed: options.attempt_timeout.or(options.heartbeat_timeout).is_some(),
            stop,
        };
        if options.at_most_once {
            self.note_beginning(attempt.promise.run.clone(), call, true);
            self.commits.hold(Held::Attempt(Box::new(attempt)));
        } else {
            attempts.push(attempt);
        }
    }

    pub(super) fn note_beginning(&mut self, run: Key, call: CallId, has_begun: bool) {
        self.submit(
            self.partition_of(&run),
            Event::StepBegan(event::StepBegan { run, call, has_begun }),
        );
    }

    pub(super) fn rejoin_step_queue(&mut self, key: &Key) {
        let per_run = self.max_steps_per_run();
        let Some(resident) = self.partitions.get(key) else { return };
        let local = &mut resident.local;
        if let Some((rank, tenant)) = local.queued_steps.peek()
            && !local.in_step_queue
            && local.running_steps < per_run
        {
            local.in_step_queue = true;
            self.steps.queue.push(rank, tenant.clone(), key.clone());
        }
    }
}

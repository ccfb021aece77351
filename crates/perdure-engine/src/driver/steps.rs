//! Starts attempts at bounded concurrency, and decides what their results mean.

use std::collections::VecDeque;
use std::sync::Arc;

use perdure_core::{
    CallId, Event, Failure, Incarnation, Key, Outcome, ParkCause, Pending, PromiseRef, Retry, event,
};

use super::Driver;
use crate::{Attempt, AttemptEnd, Rare, StepResult, StopSignal};

#[derive(Default)]
pub(super) struct Steps {
    /// A step may be offered twice, or when it can no longer start; it is checked as it starts.
    offered: VecDeque<(Key, CallId)>,
    /// Runs with steps that wait for a free slot. They take slots in rotation.
    queue: VecDeque<Key>,
    running: foldhash::HashMap<(Incarnation, CallId), Arc<StopSignal>>,
}

impl Steps {
    #[inline]
    pub fn offer(&mut self, run: Key, call: CallId) {
        self.offered.push_back((run, call));
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.offered.is_empty()
    }

    pub fn any_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn waiting_runs(&self) -> usize {
        self.queue.len()
    }

    pub fn withhold_all(&self) {
        self.running.values().for_each(|stop| stop.withhold());
    }

    pub fn abandon_all(&mut self) {
        self.running.drain().for_each(|(_, stop)| stop.abandon());
    }
}

impl Driver {
    fn max_steps_per_run(&self) -> usize {
        self.settings.max_steps.div_ceil(2)
    }

    /// Adds the attempts that may start now.
    pub fn take_attempts(&mut self, attempts: &mut Vec<Attempt>) {
        if !self.starts_steps() {
            return self.steps.offered.clear();
        }
        while let Some((key, call)) = self.steps.offered.pop_front() {
            self.start_or_queue(key, call, false, attempts);
        }
        while self.steps.running.len() < self.settings.max_steps
            && let Some(key) = self.steps.queue.pop_front()
        {
            let Some(resident) = self.partitions.get(&key) else { continue };
            resident.local.in_step_queue = false;
            if let Some(call) = resident.local.queued_steps.pop_front() {
                self.start_or_queue(key.clone(), call, true, attempts);
                self.rejoin_step_queue(&key);
            }
        }
    }

    fn start_or_queue(
        &mut self,
        key: Key,
        call: CallId,
        its_turn: bool,
        attempts: &mut Vec<Attempt>,
    ) {
        let per_run = self.max_steps_per_run();
        let Some(resident) = self.partitions.get(&key) else { return };
        let (run, local) = (&resident.run, &mut resident.local);
        let Some(step) = run.pending.get(call).and_then(Pending::ready_step) else { return };
        let id = (run.incarnation, call);
        if self.steps.running.contains_key(&id) {
            return;
        } else if step.cancelled {
            return self.settle_step(key, call, Err(Failure::cancelled()));
        } else if run.parked.is_some() || local.awaits_trial {
            return;
        }
        let has_slot =
            self.steps.running.len() < self.settings.max_steps && local.running_steps < per_run;
        if !has_slot
            || !(its_turn || (self.steps.queue.is_empty() && local.queued_steps.is_empty()))
        {
            local.queued_steps.push_back(call);
            self.reach(Rare::StepWaitedForSlot);
            return self.rejoin_step_queue(&key);
        }
        local.running_steps += 1;
        let stop = Arc::<StopSignal>::default();
        self.steps.running.insert(id, stop.clone());
        attempts.push(Attempt {
            promise: PromiseRef { run: key, incarnation: run.incarnation, call },
            name: step.name.clone(),
            input: step.input.clone(),
            number: step.failures().saturating_add(1),
            stop,
        });
    }

    fn rejoin_step_queue(&mut self, key: &Key) {
        let per_run = self.max_steps_per_run();
        let Some(resident) = self.partitions.get(key) else { return };
        let local = &mut resident.local;
        if !local.in_step_queue && !local.queued_steps.is_empty() && local.running_steps < per_run {
            local.in_step_queue = true;
            self.steps.queue.push_back(key.clone());
        }
    }

    pub(super) fn stop_step(&mut self, run: Key, call: CallId) {
        let Some(resident) = self.partitions.get(&run) else { return };
        match self.steps.running.get(&(resident.run.incarnation, call)) {
            Some(stop) => stop.cancel(),
            None => self.steps.offer(run, call),
        }
    }

    pub(super) fn on_attempt_end(&mut self, AttemptEnd { promise, result }: AttemptEnd) {
        let PromiseRef { run: key, incarnation, call } = promise;
        if self.steps.running.remove(&(incarnation, call)).is_none() {
            return;
        }
        let resident =
            self.partitions.get(&key).expect("a run with a running step stays in memory");
        resident.local.running_steps -= 1;
        if !resident.local.queued_steps.is_empty() {
            self.rejoin_step_queue(&key);
        }
        match result {
            StepResult::Settled(outcome) => self.settle_step(key, call, outcome),
            StepResult::Stopped => self.settle_step(key, call, Err(Failure::cancelled())),
            StepResult::Withheld => {}
            StepResult::Failed(failure) => self.on_failure(key, call, failure),
            StepResult::Park(reason) => {
                self.park(key, ParkCause::Code, format!("call {call}: {reason}"))
            }
        }
    }

    #[inline]
    fn settle_step(&mut self, run: Key, call: CallId, outcome: Outcome) {
        let partition = self.partition_of(&run);
        self.submit(partition, Event::StepSettled(event::StepSettled { run, call, outcome }));
    }

    fn on_failure(&mut self, key: Key, call: CallId, failure: Box<Failure>) {
        let pending = self.partitions.get(&key).and_then(|found| found.run.pending.get(call));
        let Some(Pending::Step(step)) = pending else { return };
        if step.cancelled {
            return self.settle_step(key, call, Err(Failure::cancelled()));
        }
        let (time, attempt) = (self.now.wall, step.failures().saturating_add(1));
        let retry = step.retry.as_deref().copied().unwrap_or(Retry::DEFAULT);
        let (name, error) = (step.name.clone(), failure.message.clone());
        tracing::warn!(
            "run {key}, call {call}: attempt {attempt} of step `{name}` failed: {error}"
        );
        if retry.max_attempts.is_some_and(|limit| attempt >= limit) {
            return self.settle_step(key, call, Err(failure));
        }
        let since = step.failing.as_ref().and_then(|failing| failing.since).unwrap_or(time);
        let exhausted =
            retry.max_attempts.is_none() && time.saturating_sub(since) >= Retry::PATIENCE;
        let reason = exhausted.then(|| {
            format!(
                "call {call}: step `{name}` has failed {attempt} times in a day, last with: {error}"
            )
        });
        // Up to a quarter early, so that steps that failed together do not retry together.
        let delay = retry.delay(attempt);
        let retry_at = time.saturating_add(delay - self.random.u64(..=delay / 4));
        let failed = event::StepFailed { run: key.clone(), call, error, time, retry_at };
        self.submit(self.partition_of(&key), Event::StepFailed(failed));
        if let Some(reason) = reason {
            self.park(key, ParkCause::FailingStep, reason);
            self.reach(Rare::StepOutOfPatience);
        }
    }
}

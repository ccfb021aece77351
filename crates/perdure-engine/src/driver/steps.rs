//! Starts attempts at bounded concurrency.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use perdure_core::{
    CallId, Event, FIRST_VERSION, Failure, Incarnation, Key, Pending, PromiseRef, Resident, event,
};

use super::Driver;
use super::attempts::{Running, outcome_unknown};
use super::commits::Held;
use super::remote::Placement;
use super::rotation::Rotation;
use crate::{Attempt, AttemptEnd, AttemptId, Order, Rare, StopSignal, WorkerId};

pub(super) type StepId = (Incarnation, CallId);

/// What a step has just been waiting for, so that it is not sent to the back of that queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Queued {
    No,
    ForSlot,
    ForCredit,
}

#[derive(Default)]
pub(super) struct Steps {
    /// A step may be offered twice, or when it can no longer start; it is checked as it starts.
    offered: VecDeque<PromiseRef>,
    /// Steps that became due again in a batch that is not durable, whose commit will offer them.
    /// An offer left over from an earlier attempt must not start them ahead of it.
    due_after: foldhash::HashMap<StepId, u64>,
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

    pub fn hold_until(&mut self, promise: &PromiseRef, batch: u64) {
        self.due_after.insert((promise.incarnation, promise.call), batch);
    }

    pub fn on_durable(&mut self, durable: u64) {
        if !self.due_after.is_empty() {
            self.due_after.retain(|_, batch| *batch > durable);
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

    pub(super) fn stop_step(&mut self, promise: PromiseRef) {
        let step = (promise.incarnation, promise.call);
        let Some(running) = self.steps.running.get(&step) else { return self.steps.offer(promise) };
        running.stop.cancel();
        if let Some(worker) = running.worker {
            self.remote.order(worker, Order::Cancel(AttemptId { step, serial: running.serial }));
        }
    }

    /// Adds the attempts that may start now in this process, and sends the workers their orders.
    pub fn take_attempts(&mut self, attempts: &mut Vec<Attempt>) {
        for attempt in std::mem::take(&mut self.steps.announced) {
            let running = self
                .steps
                .running
                .get_mut(&attempt.id.step)
                .filter(|running| running.serial == attempt.id.serial);
            let Some(running) = running else { continue };
            running.is_held = false;
            match (running.worker, attempt.stop.instead_of_beginning()) {
                (Some(_), Some(result)) => {
                    self.on_attempt_end(AttemptEnd { id: attempt.id, result })
                }
                (Some(worker), None) => self.send_attempt(worker, attempt),
                (None, _) => attempts.push(attempt),
            }
        }
        if self.starts_steps() {
            self.start_due_steps(attempts);
        } else {
            self.steps.offered.clear();
        }
        self.send_orders();
    }

    fn start_due_steps(&mut self, attempts: &mut Vec<Attempt>) {
        self.serve_backlogs(attempts);
        while let Some(promise) = self.steps.offered.pop_front() {
            self.start_or_queue(promise, Queued::No, attempts);
        }
        while self.steps.running.len() < self.settings.max_steps
            && let Some(key) = self.steps.queue.pop()
        {
            let Some(resident) = self.partitions.get(&key) else { continue };
            resident.local.in_step_queue = false;
            if let Some(call) = resident.local.queued_steps.pop() {
                let promise =
                    PromiseRef { run: key.clone(), incarnation: resident.run.incarnation, call };
                self.start_or_queue(promise, Queued::ForSlot, attempts);
                self.rejoin_step_queue(&key);
            }
        }
    }

    pub(super) fn start_or_queue(
        &mut self,
        promise: PromiseRef,
        queued: Queued,
        attempts: &mut Vec<Attempt>,
    ) {
        let (id @ (_, call), per_run) =
            ((promise.incarnation, promise.call), self.max_steps_per_run());
        if !self.steps.due_after.is_empty() && self.steps.due_after.contains_key(&id) {
            return;
        }
        let resident = self
            .partitions
            .get(&promise.run)
            .filter(|found| found.run.incarnation == promise.incarnation);
        let Some(Resident { run, local, .. }) = resident else { return };
        let step = run.pending.get(call).and_then(Pending::ready_step);
        let Some(step) = step.filter(|_| !self.steps.running.contains_key(&id)) else { return };
        let (options, route) =
            (step.options(), self.remote.pools.route_of_step(&promise.run, step));
        let claimant = route.as_ref().and_then(|_| self.remote.claimant(&promise, step));
        if claimant.is_none() {
            if route.is_some() && self.remote.waits_for_claim(&promise, local) {
                return;
            } else if step.has_begun {
                let failure = outcome_unknown(&step.name, "was interrupted");
                self.reach(Rare::OutcomeUnknown);
                return self.settle_step(promise.run, call, Err(failure));
            } else if step.cancelled {
                return self.settle_step(promise.run, call, Err(Failure::cancelled()));
            } else if run.parked.is_some() || local.awaits_trial {
                return;
            }
            let has_slot =
                self.steps.running.len() < self.settings.max_steps && local.running_steps < per_run;
            let is_next =
                queued != Queued::No || self.steps.queue.len() + local.queued_steps.len() == 0;
            if !(has_slot && is_next) {
                local.queued_steps.push(
                    options.rank(),
                    options.tenant.clone().unwrap_or_default(),
                    call,
                );
                self.reach(Rare::StepWaitedForSlot);
                return self.rejoin_step_queue(&promise.run);
            }
        }
        let has_old_permit = !local.old_permits.is_empty() && local.old_permits.remove(&call);
        let lone_holder = (run.pending.len() == 1).then_some(&*local);
        let placement = match route {
            Some(_) if claimant.is_some() => None,
            Some(_) if has_old_permit => Some(Placement::NeedsPermit),
            Some(route) => Some(self.remote.place_step(route, &promise, step, lone_holder, queued)),
            None => (self.remote.pools.lacks_own_permit(&promise.run, step))
                .then_some(Placement::NeedsPermit),
        };
        match placement {
            None => self.start_attempt(promise, claimant, claimant.is_some(), attempts),
            Some(Placement::On(worker)) => {
                self.start_attempt(promise, Some(worker), false, attempts)
            }
            Some(Placement::Queued) => self.reach(Rare::StepWaitedForCredit),
            Some(Placement::Stranded) => self.strand(promise.run),
            Some(Placement::NeedsPermit) => {
                let bound = event::Bound {
                    run: promise.run,
                    call,
                    version: FIRST_VERSION,
                    is_limited: true,
                };
                self.submit(self.partition_of(&bound.run), Event::Bound(bound));
            }
        }
    }

    #[inline]
    fn start_attempt(
        &mut self,
        promise: PromiseRef,
        worker: Option<WorkerId>,
        is_adopted: bool,
        attempts: &mut Vec<Attempt>,
    ) {
        let Resident { run, local, .. } =
            self.partitions.get(&promise.run).expect("the run is in memory");
        let step =
            run.pending.get(promise.call).and_then(Pending::ready_step).expect("the step is due");
        let (options, is_cancelled) = (step.options(), step.cancelled);
        local.running_steps += 1;
        self.steps.serials += 1;
        let id =
            AttemptId { step: (promise.incarnation, promise.call), serial: self.steps.serials };
        let (stop, is_held) = (Arc::<StopSignal>::default(), options.at_most_once && !is_adopted);
        let running = Running::new(
            promise.run.clone(),
            id.serial,
            worker,
            is_held,
            stop.clone(),
            self.now.steady,
        );
        self.steps.running.insert(id.step, running);
        worker.into_iter().for_each(|worker| self.remote.take_step_credit(worker, id.step));
        let attempt = Attempt {
            id,
            promise,
            name: step.name.clone(),
            input: step.input.clone(),
            number: step.failures().saturating_add(1),
            progress: step.progress.clone(),
            is_timed: options.attempt_timeout.or(options.heartbeat_timeout).is_some(),
            stop,
        };
        match worker {
            _ if is_held => {
                self.note_beginning(attempt.promise.run.clone(), attempt.promise.call, true);
                self.commits.hold(Held::Attempt(Box::new(attempt)));
            }
            Some(worker) if is_adopted => {
                self.remote.order(worker, Order::Adopt(id));
                self.reach(Rare::AttemptAdopted);
                self.acquit(&attempt.promise.run);
                if is_cancelled {
                    self.stop_step(attempt.promise);
                }
            }
            Some(worker) => self.send_attempt(worker, attempt),
            None => attempts.push(attempt),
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

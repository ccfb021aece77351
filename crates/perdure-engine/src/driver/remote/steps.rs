//! Attempts on workers, and those that outlive a connection.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use perdure_core::{
    CallId, Delivery, FIRST_VERSION, Incarnation, Key, Payload, PendingStep, PromiseRef,
};

use super::{Remote, Route, Worker};
use crate::driver::staging::Bulky;
use crate::driver::steps::{Queued, StepId};
use crate::driver::{Driver, Local};
use crate::orders::digest;
use crate::{
    Attempt, AttemptEnd, AttemptId, AttemptOrder, Order, Rare, Sequel, StepResult, WorkerId,
    vetting,
};

#[derive(Default)]
pub(super) struct Backlogs {
    /// The pools in which steps wait for credit.
    routes: BTreeSet<Route>,
    pub has_new_credit: bool,
    rounds: usize,
}

/// Attempts that went on at their workers while those were not connected.
#[derive(Default)]
pub(super) struct Orphans {
    claims: foldhash::HashMap<StepId, (WorkerId, u64)>,
    awaited_until: Option<Duration>,
    unclaimed: Vec<PromiseRef>,
}

pub(crate) enum Placement {
    On(WorkerId),
    Queued,
    Stranded,
    /// Whoever runs it limits it, which its caller did not know.
    NeedsPermit,
}

impl Backlogs {
    pub fn is_ready(&self) -> bool {
        self.has_new_credit && !self.routes.is_empty()
    }
}

impl Orphans {
    pub fn forget(&mut self, id: WorkerId) {
        self.claims.retain(|_, (claimant, _)| *claimant != id);
    }
}

impl Worker {
    /// How much of its credit is taken, unless all is.
    fn step_load(&self) -> Option<usize> {
        let credit = self.introduction.max_steps as usize;
        (self.steps < credit).then(|| (self.steps << 16) / credit)
    }
}

impl Remote {
    pub fn await_orphans(&mut self, until: Duration) {
        self.orphans.awaited_until = Some(until);
    }

    pub fn orphan_deadline(&self) -> Option<Duration> {
        self.orphans.awaited_until
    }

    /// Holds a step back if a worker may yet claim it.
    pub fn waits_for_claim(&mut self, promise: &PromiseRef, local: &Local) -> bool {
        let waits = self.orphans.awaited_until.is_some() && promise.call < local.first_new_call;
        self.orphans.unclaimed.extend(waits.then(|| promise.clone()));
        waits
    }

    /// The worker at which this very attempt is still going on.
    pub fn claimant(&self, promise: &PromiseRef, step: &PendingStep) -> Option<WorkerId> {
        let &(id, claimed) = self.orphans.claims.get(&(promise.incarnation, promise.call))?;
        let (name, number) = (&step.name, step.failures().saturating_add(1));
        let is_same = claimed == digest(name, &step.input, number, false)
            || (step.cancelled && claimed == digest(name, &step.input, number, true));
        (is_same && self.workers.get(&id)?.namespace.as_bytes() == promise.run.namespace())
            .then_some(id)
    }

    pub fn place_step(
        &mut self,
        route: Route,
        promise: &PromiseRef,
        step: &PendingStep,
        lone_holder: Option<&Local>,
        queued: Queued,
    ) -> Placement {
        let holder = lone_holder.and_then(|local| self.holder(local.future.as_ref()));
        let Some(pool) = self.pools.get(&route) else {
            let is_shut_out = self.pools.is_shut_out(&promise.run, step);
            return if is_shut_out { Placement::NeedsPermit } else { Placement::Stranded };
        };
        if pool.limit.is_some() && !step.options().is_limited {
            return Placement::NeedsPermit;
        }
        let load = |id| self.workers[&id].step_load();
        if queued == Queued::ForCredit || !pool.has_backlog() {
            let holder = holder.map(|(id, _)| id).filter(|id| pool.has(*id) && load(*id).is_some());
            if let Some(id) = holder.or_else(|| pool.pick(FIRST_VERSION, load)) {
                return Placement::On(id);
            }
        }
        pool.enqueue(promise.clone(), step.options());
        self.backlogs.routes.insert(route);
        Placement::Queued
    }

    pub fn take_step_credit(&mut self, id: WorkerId, step: StepId) {
        self.workers.entry(id).and_modify(|worker| worker.steps += 1);
        if !self.orphans.claims.is_empty() {
            self.orphans.claims.remove(&step);
        }
    }

    /// A step of this process frees a slot too, which a backlog may have waited for.
    #[inline]
    pub fn return_step_credit(&mut self, worker: Option<WorkerId>) {
        self.backlogs.has_new_credit = true;
        if let Some(worker) = worker.and_then(|id| self.workers.get_mut(&id)) {
            worker.steps -= 1;
        }
    }
}

impl Driver {
    pub fn has_only_a_remote_step(&self) -> bool {
        let running = &self.steps.running;
        running.len() == 1 && self.remote.workers.values().any(|worker| worker.steps == 1)
    }

    pub(super) fn note_orphans(&mut self, id: WorkerId, orphans: Vec<(Incarnation, CallId, u64)>) {
        for &(incarnation, call, digest) in &orphans {
            let step = (incarnation, call);
            match self.steps.running.contains_key(&step) {
                true => self.remote.order(id, Order::Abandon(AttemptId { step, serial: 0 })),
                false => _ = self.remote.orphans.claims.insert(step, (id, digest)),
            }
        }
        if !orphans.is_empty() {
            self.offer_unclaimed();
        }
    }

    fn offer_unclaimed(&mut self) {
        self.remote.orphans.unclaimed.drain(..).for_each(|promise| self.steps.offer(promise));
    }

    pub(in crate::driver) fn give_up_on_orphans(&mut self) {
        if self.remote.orphans.awaited_until.take_if(|until| *until <= self.now.steady).is_some() {
            self.offer_unclaimed();
        }
    }

    /// Pools take turns, since they may share their workers.
    pub(in crate::driver) fn serve_backlogs(&mut self, attempts: &mut Vec<Attempt>) {
        let backlogs = &mut self.remote.backlogs;
        if !std::mem::take(&mut backlogs.has_new_credit) || backlogs.routes.is_empty() {
            return;
        }
        let mut routes: VecDeque<Route> = backlogs.routes.iter().cloned().collect();
        backlogs.rounds += 1;
        routes.rotate_left(backlogs.rounds % routes.len());
        while self.steps.running.len() < self.settings.max_steps
            && let Some(route) = routes.pop_front()
        {
            let Remote { pools, workers, backlogs, .. } = &mut self.remote;
            let Some(pool) = pools.get(&route).filter(|pool| pool.has_backlog()) else {
                backlogs.routes.remove(&route);
                continue;
            };
            if let Some(promise) =
                pool.pick(FIRST_VERSION, |id| workers[&id].step_load()).and_then(|_| pool.dequeue())
            {
                self.start_or_queue(promise, Queued::ForCredit, attempts);
                routes.push_back(route);
            }
        }
    }

    pub(in crate::driver) fn send_attempt(&mut self, id: WorkerId, attempt: Attempt) {
        let Attempt {
            id: AttemptId { serial, .. },
            promise,
            name,
            input,
            number,
            progress,
            is_timed,
            ..
        } = attempt;
        let sequel = self.allow_sequel(&promise.run, id);
        self.remote.order(
            id,
            Order::Attempt(AttemptOrder {
                serial,
                promise,
                name,
                input,
                number,
                progress,
                is_timed,
                sequel,
            }),
        );
    }

    /// The attempt's run, if it is this worker's to report on.
    fn run_of(&mut self, id: WorkerId, attempt: AttemptId) -> Option<Key> {
        let running = self.steps.running.get(&attempt.step);
        let run = running
            .filter(|running| (running.serial, running.worker) == (attempt.serial, Some(id)))
            .map(|running| running.run.clone());
        self.reached[Rare::LateReport as usize] += u64::from(run.is_none());
        run
    }

    pub(super) fn on_remote_attempt(
        &mut self,
        id: WorkerId,
        attempt: AttemptId,
        mut result: StepResult,
        sequel: Option<Sequel>,
    ) {
        let Some(run) = self.run_of(id, attempt) else { return };
        if let Err(fault) = vetting::step_result(&result) {
            result =
                StepResult::Park(format!("its worker sent a result that cannot be taken: {fault}"));
        }
        let sequel = match (sequel, &result) {
            (Some(sequel), StepResult::Settled(outcome)) => {
                Some((sequel, Delivery::Settled(attempt.step.1, outcome.clone())))
            }
            _ => None,
        };
        self.take_in(Bulky::Attempt(AttemptEnd { id: attempt, result }));
        sequel
            .into_iter()
            .for_each(|(sequel, delivery)| self.on_sequel(id, &run, sequel, delivery));
    }

    pub(super) fn on_remote_heartbeat(
        &mut self,
        id: WorkerId,
        attempt: AttemptId,
        progress: Option<Payload>,
    ) {
        let progress = progress.filter(|progress| vetting::payload(progress).is_ok());
        if self.run_of(id, attempt).is_some()
            && self.steps.running[&attempt.step].stop.beat(progress)
        {
            self.on_heartbeat(attempt);
        }
    }

    /// Returns the runs whose steps the worker had been sent.
    pub(super) fn recall_steps(&mut self, id: WorkerId) -> BTreeSet<Key> {
        let of_worker = self.steps.running.iter().filter(|(_, running)| running.worker == Some(id));
        let mut steps: Vec<_> = of_worker.map(|(step, running)| (running.serial, *step)).collect();
        steps.sort();
        let mut runs = BTreeSet::new();
        for (serial, step) in steps {
            let running = &self.steps.running[&step];
            running.stop.abandon();
            runs.extend((!running.is_held).then(|| running.run.clone()));
            let result = if running.is_held { StepResult::Withheld } else { StepResult::Lost };
            self.on_attempt_end(AttemptEnd { id: AttemptId { step, serial }, result });
        }
        runs
    }
}

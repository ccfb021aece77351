//! Watches attempts that are under way, and decides what their results mean.

use std::sync::Arc;
use std::time::Duration;

use perdure_core::{
    CallId, Event, Failure, FailureKind, Key, Millis, Outcome, ParkCause, Payload, Pending,
    PendingStep, PromiseRef, Retry, Text, event,
};

use super::Driver;
use super::steps::StepId;
use crate::{AttemptEnd, AttemptId, Order, Rare, StepResult, StopSignal, WorkerId};

/// However often a step beats, its progress is logged no more often than this.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Running {
    pub run: Key,
    pub serial: u64,
    pub worker: Option<WorkerId>,
    /// It runs at most once, and waits for the log to say that it begins.
    pub is_held: bool,
    pub stop: Arc<StopSignal>,
    pub since: Duration,
    watch: Option<Box<Watch>>,
}

/// The first heartbeat says that the attempt has a thread, so its timeouts count from there.
struct Watch {
    first_beat: Duration,
    last_beat: Duration,
    check_at: Option<Duration>,
}

impl Running {
    #[inline]
    pub fn new(
        run: Key,
        serial: u64,
        worker: Option<WorkerId>,
        is_held: bool,
        stop: Arc<StopSignal>,
        since: Duration,
    ) -> Self {
        Self { run, serial, worker, is_held, stop, since, watch: None }
    }
}

pub(super) fn outcome_unknown(step: &Text, what: &str) -> Box<Failure> {
    let message = format!("step `{step}` {what}, and runs at most once, so its outcome is unknown");
    Failure::new(FailureKind::OutcomeUnknown, message)
}

impl Driver {
    fn step(&mut self, run: &Key, call: CallId) -> Option<&PendingStep> {
        self.partitions.get(run)?.run.pending.get(call).and_then(Pending::ready_step)
    }

    fn is_running(&self, AttemptId { step, serial }: AttemptId) -> bool {
        self.steps.running.get(&step).is_some_and(|running| running.serial == serial)
    }

    /// Frees the attempt's slot. Whatever it does from now on is ignored.
    #[inline]
    fn let_go(&mut self, id: StepId) -> Option<Running> {
        let running = self.steps.running.remove(&id)?;
        self.remote.return_step_credit(running.worker);
        if let Some(at) = running.watch.as_ref().and_then(|watch| watch.check_at) {
            self.steps.checks.remove(&(at, id));
        }
        let resident =
            self.partitions.get(&running.run).expect("a run with a running step stays in memory");
        resident.local.running_steps -= 1;
        if resident.local.queued_steps.len() > 0 {
            self.rejoin_step_queue(&running.run);
        }
        Some(running)
    }

    /// The attempt has ended, and its result is still on its way to the log.
    pub(super) fn stop_timing(&mut self, AttemptId { step, serial }: AttemptId) {
        let running = self.steps.running.get_mut(&step).filter(|running| running.serial == serial);
        let Some(running) = running else { return };
        self.remote.return_step_credit(running.worker.take());
        if let Some(at) = running.watch.take().and_then(|watch| watch.check_at) {
            self.steps.checks.remove(&(at, step));
        }
    }

    pub(super) fn abandon_step(&mut self, id: StepId) {
        if let Some(running) = self.let_go(id) {
            running.stop.abandon();
            if let Some(worker) = running.worker {
                self.remote
                    .order(worker, Order::Abandon(AttemptId { step: id, serial: running.serial }));
            }
            self.reach(Rare::StepAbandoned);
        }
    }

    pub(super) fn on_attempt_end(&mut self, AttemptEnd { id, result }: AttemptEnd) {
        let Some(Running { run, stop, .. }) =
            self.is_running(id).then(|| self.let_go(id.step)).flatten()
        else {
            return;
        };
        let call = id.step.1;
        let has_not_run = matches!(result, StepResult::Withheld | StepResult::Park(_));
        if has_not_run && self.step(&run, call).is_some_and(|step| step.has_begun) {
            self.note_beginning(run.clone(), call, false);
        }
        match result {
            StepResult::Settled(outcome) => self.settle_step(run, call, outcome),
            StepResult::Stopped => self.settle_step(run, call, Err(Failure::cancelled())),
            StepResult::Withheld | StepResult::Lost => {
                match self.partitions.get(&run).and_then(|found| found.run.parked.clone()) {
                    // Parking again gives back the permit that the attempt had.
                    Some(parked) => self.park(run, parked.cause, parked.reason),
                    None => self.steps.offer(PromiseRef { run, incarnation: id.step.0, call }),
                }
            }
            StepResult::Failed(failure, delay) => {
                self.record_progress(&run, call, stop.take_beat().flatten());
                self.on_failure(run, call, failure, delay);
            }
            StepResult::Park(reason) => {
                self.park(run, ParkCause::Code, format!("call {call}: {reason}"))
            }
        }
    }

    #[inline]
    pub(super) fn settle_step(&mut self, run: Key, call: CallId, outcome: Outcome) {
        let partition = self.partition_of(&run);
        self.date_open(&run);
        self.submit(partition, Event::StepSettled(event::StepSettled { run, call, outcome }));
    }

    fn record_progress(&mut self, run: &Key, call: CallId, progress: Option<Payload>) {
        if let Some(progress) = progress {
            let heartbeat = event::Heartbeat { run: run.clone(), call, progress };
            self.submit(self.partition_of(run), Event::Heartbeat(heartbeat));
        }
    }

    pub(super) fn on_heartbeat(&mut self, id: AttemptId) {
        if self.is_running(id) {
            self.check(id.step);
        }
    }

    pub(super) fn check_deadline(&self) -> Option<Duration> {
        self.steps.checks.first().map(|(at, _)| *at)
    }

    pub(super) fn check_attempts(&mut self) {
        while self.check_deadline().is_some_and(|at| at <= self.now.steady)
            && let Some((_, id)) = self.steps.checks.pop_first()
        {
            self.check(id);
        }
    }

    fn check(&mut self, id @ (_, call): StepId) {
        let Some(run) = self.steps.running.get(&id).map(|running| running.run.clone()) else {
            return;
        };
        let Some(step) = self.step(&run, call) else { return };
        let (name, options, now) = (step.name.clone(), step.options().clone(), self.now.steady);
        let running = self.steps.running.get_mut(&id).expect("it was just seen");
        let beat = running.stop.take_beat();
        let watch = running.watch.get_or_insert(Box::new(Watch {
            first_beat: now,
            last_beat: now,
            check_at: None,
        }));
        if beat.is_some() {
            watch.last_beat = now;
        }
        let limits = [
            (watch.first_beat, options.attempt_timeout, "timed out after"),
            (watch.last_beat, options.heartbeat_timeout, "gave no heartbeat for"),
        ];
        let ends = limits.into_iter().filter_map(|(from, limit, what)| {
            let limit = Duration::from_millis(limit?);
            Some((from.saturating_add(limit), limit, what))
        });
        let end = ends.min();
        let next = end
            .map(|(at, ..)| at)
            .into_iter()
            .chain(beat.is_some().then(|| now + HEARTBEAT_INTERVAL))
            .min();
        if let Some(at) = std::mem::replace(&mut watch.check_at, next) {
            self.steps.checks.remove(&(at, id));
        }
        self.steps.checks.extend(next.map(|at| (at, id)));
        self.record_progress(&run, call, beat.flatten());

        let Some((_, limit, what)) = end.filter(|(at, ..)| *at <= now) else { return };
        self.abandon_step(id);
        self.reach(Rare::AttemptTimedOut);
        let what = format!("{what} {limit:?}");
        match options.at_most_once {
            true => self.settle_step(run, call, Err(outcome_unknown(&name, &what))),
            false => {
                let failure = Failure::new(
                    FailureKind::TimedOut,
                    format!("an attempt of step `{name}` {what}"),
                );
                self.on_failure(run, call, failure, None)
            }
        }
    }

    fn on_failure(&mut self, key: Key, call: CallId, failure: Box<Failure>, delay: Option<Millis>) {
        let (time, chance) = (self.now.wall, self.random.f64());
        let Some(step) = self.step(&key, call) else { return };
        if step.cancelled {
            return self.settle_step(key, call, Err(Failure::cancelled()));
        }
        let (attempt, options) = (step.failures().saturating_add(1), step.options());
        let (name, error) = (step.name.clone(), failure.message.clone());
        tracing::warn!(
            "run {key}, call {call}: attempt {attempt} of step `{name}` failed: {error}"
        );
        let retry = options
            .retry
            .unwrap_or(Retry { max_attempts: options.at_most_once.then_some(1), ..Retry::DEFAULT });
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
        // A delay that the error asks for is never cut short, not even by the clock's rounding.
        let delay =
            delay.map_or_else(|| retry.delay(attempt, chance), |delay| delay.saturating_add(1));
        let failed = event::StepFailed {
            run: key.clone(),
            call,
            error,
            time,
            retry_at: time.saturating_add(delay),
        };
        self.submit(self.partition_of(&key), Event::StepFailed(failed));
        if let Some(reason) = reason {
            self.park(key, ParkCause::FailingStep, reason);
            self.reach(Rare::StepOutOfPatience);
        }
    }
}

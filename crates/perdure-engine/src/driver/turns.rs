//! Offers turns to functions, and commits what they did.

use std::collections::VecDeque;
use std::time::Duration;

use perdure_core::limits::MAX_UNSETTLED_BYTES;
use perdure_core::{
    Call, CallId, Event, Failure, Incarnation, Key, Millis, ParkCause, Pipelining, Resident, Run,
    WHOLE_RUN, event,
};

use super::{Driver, Local};
use crate::history::History;
use crate::job::turn::{Code, Future, Stop, Turn, TurnEnd};
use crate::{Activation, Job, Rare};

/// Keeps a turn short when a wide join's results arrive together.
const MAX_DELIVERIES: usize = 1024;
const REPORT_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Turns {
    /// A run may be here more than once, or with nothing left to do.
    offered: VecDeque<Key>,
    /// The run whose turn was handed out last, until that turn ends.
    latest: Option<Key>,
    /// Runs whose turns went on after the next was handed out, in the order in which they began.
    slow: VecDeque<(Key, Duration)>,
    under_way: usize,
}

impl Turns {
    #[inline]
    pub fn offer(&mut self, run: Key) {
        if self.offered.back() != Some(&run) {
            self.offered.push_back(run);
        }
    }

    pub fn offer_first(&mut self, run: Key) {
        self.offered.push_front(run);
    }

    #[inline]
    pub fn begin(&mut self, local: &mut Local, now: Duration) {
        local.turn_since = Some(now);
        self.under_way += 1;
    }

    pub fn is_idle(&self) -> bool {
        self.offered.is_empty() && self.under_way == 0
    }

    pub fn len(&self) -> usize {
        self.offered.len()
    }
}

impl Driver {
    pub(super) fn offer_durable_turn(&mut self, run: Key, deliveries: u64) {
        if let Some(resident) = self.partitions.get(&run) {
            resident.local.durable_deliveries = Some(deliveries);
            self.turns.offer(run);
        }
    }

    pub(super) fn has_turns(&self) -> bool {
        !self.turns.offered.is_empty() && !self.commits.is_far_behind()
    }

    #[inline]
    pub(super) fn next_turn(&mut self) -> Option<Job> {
        let only_durable = self.pipelining() == Pipelining::Off;
        while self.has_turns() {
            let key = self.turns.offered.pop_front()?;
            let Some(resident) = self.partitions.get(&key) else { continue };
            let Resident { run, local, .. } = &*resident;
            if !run.wants_turn() || local.turn_since.is_some() {
                continue;
            } else if local.awaits_trial {
                if self.remote.pools.lack_of_turn(&key, run).is_some() {
                    self.strand(key);
                }
                continue;
            }
            let mut count = run.inbox.len().min(MAX_DELIVERIES);
            if only_durable {
                let Some(durable) = local.durable_deliveries else { continue };
                count = count.min(durable.saturating_sub(run.consumed) as usize);
            }
            if count == 0 && run.turns > 0 {
                continue;
            }
            let is_first =
                run.turns == 0 && run.extra.as_ref().is_none_or(|extra| extra.generation == 0);
            if let Some((version, is_limited)) = is_first
                .then(|| self.remote.pools.binding(&key, &run.function, run.options()))
                .flatten()
            {
                let (partition, bound) = (
                    self.partition_of(&key),
                    event::Bound { run: key, call: WHOLE_RUN, version, is_limited },
                );
                self.submit(partition, Event::Bound(bound));
            } else if let Some(route) = self.remote.pools.route_of_turn(&key, run) {
                self.send_turn(key, route, count);
            } else {
                let (code, history) = match resident.local.future.take() {
                    Some(Future::Here(coroutine)) => (Code::Cached(coroutine), None),
                    _ => (
                        Code::Fresh(Box::new(activation(resident, &mut self.random))),
                        history(resident),
                    ),
                };
                let Resident { run, local, .. } = resident;
                let reads_store = history.is_some() && run.journal.stored().next().is_some();
                self.reached[Rare::ReplayedFromStoredChunks as usize] += u64::from(reads_store);
                self.turns.begin(local, self.now.steady);
                self.turns.latest = Some(key.clone());
                return Some(Job::Turn(Turn {
                    key,
                    incarnation: run.incarnation,
                    number: run.turns,
                    time: self.now.wall,
                    now: now_of(run, self.now.wall),
                    deliveries: run.inbox.iter().take(count).cloned().collect(),
                    code,
                    history,
                }));
            }
        }
        None
    }

    #[inline]
    pub(super) fn on_turn_end(&mut self, TurnEnd { key, incarnation, result }: TurnEnd) {
        self.turns.latest.take_if(|latest| *latest == key);
        self.turns.under_way -= 1;
        self.open.pacing.hurry();
        let is_working = self.is_working();
        // The run may have been parked, suspended or terminated meanwhile, and even removed.
        let mut resident =
            self.partitions.get(&key).filter(|found| found.run.incarnation == incarnation);
        let is_outdated = resident.as_mut().is_some_and(|found| {
            found.local.turn_since = None;
            std::mem::take(&mut found.local.is_turn_outdated)
        });
        let Some(resident) = resident.filter(|found| is_working && found.run.wants_turn()) else {
            self.reach(Rare::TurnOutdated);
            return self.memory.discard(result.ok().and_then(|(_, future)| future));
        };
        match result {
            Ok((event, future)) => {
                let inputs = if let Event::Turn(turn) = &event { &turn.calls[..] } else { &[] };
                let unsettled = resident.run.pending.input_bytes()
                    + inputs.iter().map(Call::payload_bytes).sum::<usize>();
                resident.local.future = future;
                if self.settings.replays_always {
                    self.memory.discard(resident.local.future.take());
                }
                if unsettled <= MAX_UNSETTLED_BYTES {
                    self.submit(self.partition_of(&key), event);
                } else {
                    let reason = format!(
                        "the inputs of its unsettled calls would add up to {unsettled} bytes, and \
                         the limit is 1 GiB; await some calls before making more"
                    );
                    self.park(key, ParkCause::Code, reason);
                }
            }
            Err(Stop::Lost) => self.turns.offer(key),
            Err(Stop::Park(_)) if is_outdated => self.turns.offer(key),
            Err(Stop::Park(reason)) => self.park(key, ParkCause::Code, reason),
            Err(Stop::Storage(error)) => self.fail(error),
        }
    }

    pub(super) fn on_misbehaviour(&mut self, run: Key, incarnation: Incarnation, reason: String) {
        if self.partitions.get(&run).is_some_and(|found| found.run.incarnation == incarnation) {
            self.park(run, ParkCause::Code, reason);
        }
    }

    /// The run's steps that have a permit and are under way.
    pub(super) fn running_with_permit(&self, key: &Key) -> Vec<CallId> {
        let run = &self.partitions.0[self.partition_of(key)].runs[key].run;
        run.permitted_steps()
            .filter(|call| self.steps.running.contains_key(&(run.incarnation, *call)))
            .collect()
    }

    pub(super) fn park(&mut self, key: Key, cause: ParkCause, reason: String) {
        let (is_working, reason) = (self.is_working(), Failure::shortened(reason));
        let Some(resident) = self.partitions.get(&key) else { return };
        // A resumed run replays, so that it is judged afresh.
        self.memory.discard(resident.local.future.take());
        if is_working && resident.run.parked.is_none() {
            tracing::warn!("run {key} is parked: {reason}");
        }
        // A step that parks an already parked run may have a permit to give back.
        if is_working && (resident.run.parked.is_none() || resident.run.extra.is_some()) {
            let park =
                event::Park { running: self.running_with_permit(&key), run: key, cause, reason };
            self.submit(self.partition_of(&park.run), Event::Park(park));
        }
    }

    /// Notes that the job handed out last is taking long, and that the driver goes on without it.
    pub fn leave_job_behind(&mut self) {
        let Some(key) = self.turns.latest.take() else { return };
        if let Some(since) = self.partitions.get(&key).and_then(|found| found.local.turn_since) {
            self.turns.slow.push_back((key, since));
        }
    }

    pub(super) fn slow_turn_deadline(&self) -> Option<Duration> {
        self.turns.slow.front().map(|(_, since)| *since + REPORT_AFTER)
    }

    pub(super) fn report_slow_turns(&mut self) {
        while self.slow_turn_deadline().is_some_and(|at| at <= self.now.steady)
            && let Some((key, since)) = self.turns.slow.pop_front()
        {
            if let Some(resident) = self.partitions.get(&key)
                && resident.local.turn_since == Some(since)
            {
                tracing::warn!(
                    "run {key} has held a thread for over a second: function `{}` loops, blocks or \
                     replays a long journal. Other runs go on. Slow work belongs in a step",
                    resident.run.function
                );
            }
        }
    }
}

/// What a function sees never goes back. An entity sees the clock as it is.
#[inline]
pub(super) fn now_of(run: &Run, wall: Millis) -> Millis {
    if run.entity.is_some() { wall } else { wall.max(run.now) }
}

/// What a new future must replay.
#[inline]
pub(super) fn history(Resident { key, run, .. }: &Resident<Local>) -> Option<Box<History>> {
    (run.turns > 0 && run.entity.is_none()).then(|| Box::new(History::of(key, run)))
}

pub(super) fn activation(
    Resident { key, run, .. }: &Resident<Local>,
    random: &mut fastrand::Rng,
) -> Activation {
    let extra = run.extra.as_deref();
    Activation {
        key: key.clone(),
        incarnation: if run.entity.is_some() { random.u64(..) } else { run.incarnation },
        function: run.function.clone(),
        input: run.input.clone(),
        accepted: run.accepted,
        version: run.version(),
        generation: extra.map_or(0, |extra| extra.generation),
        first_call: extra.map_or(0, |extra| extra.first_call),
        unsettled: run
            .pending
            .iter()
            .take_while(|_| run.journal.is_cut())
            .map(|(call, _)| call)
            .collect(),
        patches: extra.map(|extra| extra.patches.clone()).unwrap_or_default(),
    }
}

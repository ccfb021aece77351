//! A worker's attempts. One outlives its connection, as an orphan, so that a server's restart
//! interrupts no step.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use perdure_core::{CallId, Delivery, Incarnation, Millis, Payload, Text, outcome_bytes};

use super::{Executor, Phase};
use crate::orders::digest;
use crate::{Attempt, AttemptEnd, AttemptId, AttemptOrder, Report, Sequel, StepResult, StopSignal};

/// However often a step beats, the server hears of it no more often than this.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(20);

/// An orphan that a new connection has not adopted by then is dropped.
const ADOPTION_WITHIN: Duration = Duration::from_secs(5);

/// After a longer step or with a larger result, a sequel would save nothing to speak of. And the
/// server's clock is only estimated from the step's length.
const SEQUEL_WITHIN: Duration = Duration::from_secs(1);
const SEQUEL_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Attempts {
    held: foldhash::HashMap<(Incarnation, CallId), Held>,
    pub unstarted: Vec<Attempt>,
    serials: u64,
    /// When to look for later beats of those that have beaten.
    beating: VecDeque<(Duration, AttemptId)>,
    orphans_until: Option<Duration>,
}

struct Held {
    /// The worker's own number for it, and the server's unless it is an orphan.
    serial: u64,
    ordered_as: Option<u64>,
    stop: Arc<StopSignal>,
    since: Duration,
    sequel: Option<Sequel>,
    what: (Text, Payload, u32),
    is_cancelled: bool,
    has_beaten: bool,
    /// An orphan's result waits for its adoption.
    result: Option<Box<StepResult>>,
}

impl Attempts {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.beating.front().map(|(at, _)| *at).into_iter().chain(self.orphans_until).min()
    }

    pub fn begin(&mut self, order: AttemptOrder, now: Duration) {
        let AttemptOrder {
            serial: ordered_as,
            promise,
            name,
            input,
            number,
            progress,
            is_timed,
            sequel,
        } = order;
        self.serials += 1;
        let (id, stop) = (
            AttemptId { step: (promise.incarnation, promise.call), serial: self.serials },
            Arc::<StopSignal>::default(),
        );
        let what = (name.clone(), input.clone(), number);
        let held = Held {
            serial: id.serial,
            ordered_as: Some(ordered_as),
            stop: stop.clone(),
            since: now,
            sequel,
            what,
            is_cancelled: false,
            has_beaten: false,
            result: None,
        };
        if let Some(orphan) = self.held.insert(id.step, held) {
            orphan.stop.abandon();
        }
        self.unstarted.push(Attempt { id, promise, name, input, number, progress, is_timed, stop });
    }

    pub fn cancel(&mut self, id: AttemptId) {
        if let Some(held) =
            self.held.get_mut(&id.step).filter(|held| held.ordered_as == Some(id.serial))
        {
            held.is_cancelled = true;
            held.stop.cancel();
        }
    }

    pub fn abandon(&mut self, id: AttemptId) {
        if let Some(held) = self.held.remove(&id.step) {
            held.stop.abandon();
        }
    }

    pub fn abandon_all(&mut self) {
        self.held.drain().for_each(|(_, held)| held.stop.abandon());
    }

    pub fn orphan_all(&mut self) {
        self.held.values_mut().for_each(|held| (held.ordered_as, held.sequel) = (None, None));
        self.orphans_until = None;
    }

    pub fn claim_orphans(&mut self, now: Duration) -> Vec<(Incarnation, CallId, u64)> {
        self.orphans_until = (!self.held.is_empty()).then(|| now + ADOPTION_WITHIN);
        let claims = self.held.iter().map(
            |(step, Held { what: (name, input, number), is_cancelled, .. })| {
                (step.0, step.1, digest(name, input, *number, *is_cancelled))
            },
        );
        let mut claims: Vec<_> = claims.collect();
        claims.sort();
        claims
    }

    pub fn drop_unadopted(&mut self, now: Duration) {
        if self.orphans_until.take_if(|until| *until <= now).is_some() {
            self.held
                .extract_if(|_, held| held.ordered_as.is_none())
                .for_each(|(_, held)| held.stop.abandon());
        }
    }

    fn own(&mut self, id: AttemptId) -> Option<&mut Held> {
        self.held.get_mut(&id.step).filter(|held| held.serial == id.serial)
    }
}

impl Executor {
    pub(super) fn adopt(&mut self, id: AttemptId) {
        let Some(held) =
            self.attempts.held.get_mut(&id.step).filter(|held| held.ordered_as.is_none())
        else {
            return self.report(Report::Attempt(id, StepResult::Lost, None));
        };
        held.ordered_as = Some(id.serial);
        let (own, result) = (AttemptId { serial: held.serial, ..id }, held.result.take());
        if held.has_beaten {
            // Its timeouts count from here.
            held.stop.beat(None);
            self.pass_on_heartbeat(own);
        }
        result
            .into_iter()
            .for_each(|result| self.on_attempt_end(AttemptEnd { id: own, result: *result }));
    }

    #[inline]
    pub(super) fn on_attempt_end(&mut self, AttemptEnd { id: own, result }: AttemptEnd) {
        let Some(held) = self.attempts.own(own) else { return };
        let Some(serial) = held.ordered_as else { return held.result = Some(Box::new(result)) };
        let (age, sequel) = (self.now - held.since, held.sequel);
        if matches!(result, StepResult::Failed(..)) {
            self.pass_on_heartbeat(own);
        }
        self.attempts.held.remove(&own.step);
        let sequel = sequel.filter(|_| age < SEQUEL_WITHIN && self.phase == Phase::Working);
        let sequel = sequel.map(|sequel| Sequel {
            time: sequel.time.saturating_add(age.as_millis() as Millis),
            ..sequel
        });
        let sequel = sequel.filter(|sequel| match &result {
            StepResult::Settled(outcome) if outcome_bytes(outcome) <= SEQUEL_BYTES => {
                self.stays.offer_sequel(*sequel, Delivery::Settled(own.step.1, outcome.clone()))
            }
            _ => false,
        });
        self.report(Report::Attempt(AttemptId { serial, ..own }, result, sequel));
    }

    pub(super) fn pass_on_heartbeat(&mut self, own: AttemptId) {
        let Some(held) = self.attempts.own(own) else { return };
        // An orphan keeps its latest beat for whoever adopts it.
        let Some(serial) = held.ordered_as else { return held.has_beaten = true };
        if let Some(progress) = held.stop.take_beat() {
            held.has_beaten = true;
            self.attempts.beating.push_back((self.now + HEARTBEAT_INTERVAL, own));
            self.report(Report::Heartbeat(AttemptId { serial, ..own }, progress));
        }
    }

    pub(super) fn check_heartbeats(&mut self) {
        while let Some(&(_, id)) = self.attempts.beating.front().filter(|(at, _)| *at <= self.now) {
            self.attempts.beating.pop_front();
            self.pass_on_heartbeat(id);
        }
    }
}

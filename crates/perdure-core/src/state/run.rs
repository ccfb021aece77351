//! One execution of a function. Entities, gates and promises of their own are kept as runs too, so
//! that loading, eviction, timers and checkpoints are written once.

use std::collections::VecDeque;

use minicbor::{Decode, Encode};

use super::pending::PendingCalls;
use super::suspicion::Suspicion;
use crate::call::outcome_bytes;
use crate::codec;
use crate::codec::LARGE_BYTES;
use crate::{
    Beginning, CallId, Claim, Delivery, Effect, Entity, Extra, FIRST_VERSION, FailureKind, Gate,
    Incarnation, Journal, Key, Kind, Millis, Open, Options, Outcome, Payload, PromiseRef, Stage,
    Text, json,
};

#[derive(Clone, Debug, Encode, Decode)]
pub struct Run {
    #[n(0)]
    pub incarnation: Incarnation,
    #[n(1)]
    pub function: Text,
    #[n(2)]
    pub input: Payload,
    #[n(3)]
    pub started: Millis,
    /// The latest time that the function has seen.
    #[n(4)]
    pub now: Millis,
    #[cbor(n(5), decode_with = "codec::count")]
    pub turns: u64,
    #[cbor(n(6), decode_with = "codec::count")]
    pub calls: u64,
    /// How many deliveries turns have taken from the inbox.
    #[cbor(n(7), decode_with = "codec::count")]
    pub consumed: u64,
    #[n(8)]
    pub inbox: VecDeque<Delivery>,
    #[n(9)]
    pub pending: PendingCalls,
    #[n(10)]
    pub journal: Journal,
    /// The promises that this run's outcome settles.
    #[n(11)]
    pub callers: VecDeque<PromiseRef>,
    #[n(12)]
    pub suspicion: Suspicion,
    /// An operator has accepted that calls below this position differ from the journal.
    #[n(13)]
    pub accepted: CallId,
    /// Whether it has started children that are named after it.
    #[n(14)]
    pub has_children: bool,
    /// Set when the function returns. The run finishes once nothing is pending either.
    #[n(15)]
    pub returned: Option<Outcome>,
    /// The call that started the run; none if a client did.
    #[n(16)]
    pub parent: Option<Box<PromiseRef>>,
    #[n(17)]
    pub parked: Option<Box<Parked>>,
    #[n(18)]
    pub options: Option<Box<Options>>,
    #[n(19)]
    pub extra: Option<Box<Extra>>,
    #[n(20)]
    pub entity: Option<Box<Entity>>,
    #[n(21)]
    pub gate: Option<Box<Gate>>,
    #[n(22)]
    pub open: Option<Box<Open>>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Parked {
    #[n(0)]
    pub cause: ParkCause,
    #[n(1)]
    pub reason: String,
    /// The partition's epoch when the run parked.
    #[n(2)]
    pub epoch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum ParkCause {
    /// The code differs from the journal, panics, is missing, or awaits something not durable.
    #[n(0)]
    Code,
    #[n(1)]
    FailingStep,
    /// Unlike the others, this is not tried again just because the engine opened.
    #[n(2)]
    KillsProcess,
}

impl Run {
    /// The type of the entities that are schedules.
    pub const SCHEDULE: &str = "$schedule";

    pub(crate) fn new(
        incarnation: Incarnation,
        Beginning { function, input, time: now, options }: Beginning,
    ) -> Self {
        Self {
            incarnation,
            function,
            input,
            started: now,
            now,
            turns: 0,
            calls: 0,
            consumed: 0,
            inbox: VecDeque::new(),
            pending: PendingCalls::default(),
            journal: Journal::default(),
            callers: VecDeque::new(),
            suspicion: Suspicion::default(),
            accepted: 0,
            has_children: false,
            returned: None,
            parent: None,
            parked: None,
            open: Options::of(&options).terms.as_ref().map(|terms| Box::new(Open::new(terms))),
            options,
            extra: None,
            entity: None,
            gate: None,
        }
    }

    /// An entity, a schedule or a gate, as its first message finds it.
    pub(crate) fn without_function(key: &Key) -> Self {
        let (id, kind) = (key.id(), key.kind());
        let function = match kind {
            Kind::Entity => id.split('/').next().unwrap_or_default(),
            Kind::Schedule => Self::SCHEDULE,
            Kind::Run | Kind::Gate => &id,
        };
        let beginning = Beginning {
            function: function.into(),
            input: Payload::default(),
            time: 0,
            options: None,
        };
        let (entity, gate) =
            ((kind != Kind::Gate).then(Box::default), (kind == Kind::Gate).then(Box::default));
        Self { turns: 1, entity, gate, ..Self::new(0, beginning) }
    }

    #[inline]
    pub fn options(&self) -> &Options {
        Options::of(&self.options)
    }

    pub fn version(&self) -> u32 {
        self.options().version.unwrap_or(FIRST_VERSION)
    }

    pub(crate) fn extra_mut(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    pub fn claim(&self, call: CallId) -> Option<&Claim> {
        self.extra.as_ref()?.claims.get(&call)
    }

    /// The steps that have a permit, in order.
    pub fn permitted_steps(&self) -> impl Iterator<Item = CallId> {
        let claims = self.extra.iter().flat_map(|extra| extra.claims.keys().copied());
        claims
            .filter(|call| self.pending.get(*call).is_some_and(|call| call.ready_step().is_some()))
    }

    pub fn is_promise(&self) -> bool {
        self.function.as_bytes().is_empty()
    }

    pub fn is_unstarted(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.is_unstarted)
    }

    pub fn is_suspended(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.is_suspended)
    }

    #[inline]
    pub fn is_delegated(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.is_delegated)
    }

    /// Whether it waits for a worker, and none has done anything for it yet.
    pub fn can_delegate(&self) -> bool {
        self.calls == 0 && (self.is_offered() || (self.wants_turn() && self.turns == 0))
    }

    /// Whether the function has returned for good.
    pub(crate) fn has_ended(&self) -> bool {
        self.returned.is_some() && self.extra.as_ref().is_none_or(|extra| extra.continues.is_none())
    }

    #[inline]
    pub(crate) fn is_blank_entity(&self) -> bool {
        self.entity
            .as_ref()
            .is_some_and(|entity| self.input.is_empty() && entity.is_idle() && self.extra.is_none())
    }

    #[inline]
    pub fn stage(&self) -> Stage {
        match self.outcome() {
            Some(Ok(_)) => Stage::Completed,
            Some(Err(failure)) => match failure.kind {
                FailureKind::Cancelled => Stage::Cancelled,
                FailureKind::Terminated => Stage::Terminated,
                _ => Stage::Failed,
            },
            None if self.parked.is_some() => Stage::Parked,
            None if self.is_suspended() => Stage::Suspended,
            None if self.is_unstarted() || (self.entity.is_some() && self.input.is_empty()) => {
                Stage::Pending
            }
            None if self.open.is_some() && self.task().is_none() => Stage::Pending,
            None => Stage::Running,
        }
    }

    /// The outcome, once the run has finished. A finished run never changes.
    #[inline]
    pub fn outcome(&self) -> Option<&Outcome> {
        self.returned.as_ref().filter(|_| self.pending.is_empty())
    }

    /// Why a second start of this id cannot attach to the run, if it cannot.
    pub fn conflict(&self, key: &Key, function: &Text, input: Option<&Payload>) -> Option<String> {
        let first_input =
            self.extra.as_ref().and_then(|extra| extra.first_input.as_ref()).unwrap_or(&self.input);
        let named = |name: &Text| match name.as_bytes() {
            [] => "none (a standalone promise)".into(),
            _ => format!("`{name}`"),
        };
        let (what, stored, given) = if self.function != *function {
            ("function", named(&self.function), named(function))
        } else {
            let input = input.filter(|input| !json::same(first_input, input))?;
            ("input", first_input.to_string(), input.to_string())
        };
        Some(format!("run {key} already exists with another {what}: {stored}, not {given}"))
    }

    #[inline]
    pub fn wants_turn(&self) -> bool {
        self.parked.is_none()
            && self.returned.is_none()
            && (self.turns == 0 || !self.inbox.is_empty())
            && self.open.is_none()
            && self.extra.as_ref().is_none_or(|extra| {
                !(extra.is_unstarted || extra.is_suspended || extra.is_delegated)
            })
    }

    #[inline]
    pub fn fits_turn(&self, number: u64, consumed: u32) -> bool {
        number == self.turns && self.wants_turn() && consumed as usize <= self.inbox.len()
    }

    pub(crate) fn first_deadline(&self) -> Option<(Millis, CallId)> {
        self.extra.as_ref()?.deadlines.first()
    }

    /// Whether a turn or a step of this run should be under way.
    pub fn has_work(&self) -> bool {
        self.wants_turn() || (self.parked.is_none() && self.pending.has_ready_steps())
    }

    /// When the first timer is due. A parked run's timers wait for it to resume, but not a deadline.
    #[inline]
    pub fn alarm(&self) -> Option<Millis> {
        let due = match (&self.entity, &self.gate) {
            (Some(entity), _) => entity.due(),
            (_, Some(gate)) => gate.due(),
            _ => match (self.pending.first_timer(), self.first_deadline()) {
                (Some(timer), Some(deadline)) => Some(timer.min(deadline).0),
                (timer, deadline) => timer.or(deadline).map(|(due, _)| due),
            },
        };
        due.filter(|_| self.parked.is_none()).into_iter().chain(self.deadline()).min()
    }

    /// When the run must be loaded even if nobody asks for it; zero is as soon as possible.
    pub fn wake(&self) -> Option<Millis> {
        match &self.parked {
            Some(parked) if parked.cause != ParkCause::KillsProcess => Some(0),
            None if self.has_work() || self.live_task().is_some() => Some(0),
            _ => self.alarm(),
        }
    }

    /// Derives the run's work from its state, as recovery and resumption need.
    pub fn outstanding(&self, key: &Key, effects: &mut Vec<Effect>) {
        if self.parked.is_some() {
            return;
        }
        self.offer_turn(key, effects);
        for (call, step) in self.pending.iter().filter_map(|(c, p)| Some((c, p.ready_step()?))) {
            let promise = PromiseRef { run: key.clone(), incarnation: self.incarnation, call };
            effects.push(Effect::Step { promise, speculative: step.speculative });
        }
    }

    #[inline]
    pub(crate) fn offer_turn(&self, key: &Key, effects: &mut Vec<Effect>) {
        if self.wants_turn() {
            let deliveries = self.consumed + self.inbox.len() as u64;
            effects.push(Effect::Turn { run: key.clone(), deliveries });
        }
    }

    /// Whether encoding it would hold up other runs.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        let inbox: usize = self.inbox.iter().map(Delivery::payload_bytes).sum();
        self.held_bytes() + inbox + self.returned.as_ref().map_or(0, outcome_bytes) > LARGE_BYTES
    }

    #[inline]
    fn held_bytes(&self) -> usize {
        self.input.len()
            + self.pending.input_bytes()
            + self.terms().map_or(0, |terms| terms.payload_bytes())
            + self.extra.as_ref().map_or(0, |extra| extra.payload_bytes())
            + self.entity.as_ref().map_or(0, |entity| entity.backlog_bytes)
    }

    /// How many calls, deliveries, signals and claims it holds.
    #[inline]
    pub fn items(&self) -> usize {
        self.pending.len()
            + self.inbox.len()
            + self.extra.as_ref().map_or(0, |extra| extra.items())
            + self.entity.as_ref().map_or(0, |entity| entity.backlog / 4 + entity.waiting.len())
            + self.gate.as_ref().map_or(0, |gate| gate.waiting / 3)
            + self
                .open
                .as_ref()
                .map_or(0, |open| open.listeners.len() + self.pending.len() + self.callers.len())
    }

    /// Roughly how many bytes the run occupies.
    #[inline]
    pub fn memory(&self) -> usize {
        const FIXED: usize = 1536;
        const PER_ITEM: usize = 160;
        FIXED + self.held_bytes() + self.journal.memory() + self.items() * PER_ITEM
    }
}

//! One execution of a function.

use std::collections::VecDeque;

use minicbor::{Decode, Encode};

use super::pending::PendingCalls;
use super::suspicion::Suspicion;
use crate::call::outcome_bytes;
use crate::codec::LARGE_BYTES;
use crate::{
    CallId, Delivery, Effect, Incarnation, Journal, Key, Millis, Outcome, Payload, PromiseRef,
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
    #[n(5)]
    pub turns: u64,
    #[n(6)]
    pub calls: u64,
    /// How many deliveries turns have taken from the inbox.
    #[n(7)]
    pub consumed: u64,
    #[n(8)]
    pub inbox: VecDeque<Delivery>,
    #[n(9)]
    pub pending: PendingCalls,
    #[n(10)]
    pub journal: Journal,
    /// The promises that this run's outcome settles.
    #[n(11)]
    pub callers: Vec<PromiseRef>,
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
    pub(crate) fn new(
        incarnation: Incarnation,
        function: Text,
        input: Payload,
        now: Millis,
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
            callers: Vec::new(),
            suspicion: Suspicion::default(),
            accepted: 0,
            has_children: false,
            returned: None,
            parent: None,
            parked: None,
        }
    }

    /// The outcome, once the run has finished. A finished run never changes.
    #[inline]
    pub fn outcome(&self) -> Option<&Outcome> {
        self.returned.as_ref().filter(|_| self.pending.is_empty())
    }

    /// Why a second start of this id cannot attach to the run, if it cannot.
    pub fn conflict(&self, key: &Key, function: &Text, input: &Payload) -> Option<String> {
        let (what, stored, given) = if self.function != *function {
            ("function", format!("`{}`", self.function), format!("`{function}`"))
        } else if !json::same(&self.input, input) {
            ("input", self.input.to_string(), input.to_string())
        } else {
            return None;
        };
        Some(format!("run {key} already exists with another {what}: {stored}, not {given}"))
    }

    #[inline]
    pub fn wants_turn(&self) -> bool {
        self.parked.is_none()
            && self.returned.is_none()
            && (self.turns == 0 || !self.inbox.is_empty())
    }

    /// Whether a turn or a step of this run should be under way.
    pub fn has_work(&self) -> bool {
        self.wants_turn() || (self.parked.is_none() && self.pending.has_ready_steps())
    }

    /// When the first timer is due. A parked run's timers wait for it to resume.
    #[inline]
    pub fn alarm(&self) -> Option<Millis> {
        self.pending.first_timer().filter(|_| self.parked.is_none()).map(|(due, _)| due)
    }

    /// When the run must be loaded even if nobody asks for it; zero is as soon as possible.
    pub fn wake(&self) -> Option<Millis> {
        match &self.parked {
            Some(parked) => (parked.cause != ParkCause::KillsProcess).then_some(0),
            None if self.has_work() => Some(0),
            None => self.alarm(),
        }
    }

    /// Derives the run's work from its state, as recovery and resumption need.
    pub fn outstanding(&self, key: &Key, effects: &mut Vec<Effect>) {
        if self.parked.is_some() {
            return;
        }
        self.offer_turn(key, effects);
        for (call, step) in self.pending.iter().filter_map(|(c, p)| Some((c, p.ready_step()?))) {
            effects.push(Effect::Step { run: key.clone(), call, speculative: step.speculative });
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
        let returned = self.returned.as_ref().map_or(0, outcome_bytes);
        self.input.len() + self.pending.input_bytes() + inbox + returned > LARGE_BYTES
    }

    /// Roughly how many bytes the run occupies.
    #[inline]
    pub fn memory(&self) -> usize {
        const FIXED: usize = 1536;
        const PER_CALL: usize = 160;
        FIXED
            + self.input.len()
            + self.journal.memory()
            + self.pending.input_bytes()
            + (self.pending.len() + self.inbox.len()) * PER_CALL
    }
}

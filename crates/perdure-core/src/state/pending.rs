//! A run's unsettled calls, indexed by what they wait for.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::encode::{self, Write};
use minicbor::{Decode, Decoder, Encode, Encoder, decode};

use crate::{CallId, Key, Millis, Options, Payload, Text, Topic};

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Pending {
    #[n(0)]
    Step(#[n(0)] PendingStep),
    /// Another run or an entity will answer.
    #[n(1)]
    Remote {
        #[n(0)]
        to: Key,
        #[n(1)]
        cancelled: bool,
    },
    #[n(2)]
    Sleep {
        #[n(0)]
        until: Millis,
    },
    #[n(3)]
    Lock,
    #[n(4)]
    Receive(#[n(0)] Topic),
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct PendingStep {
    #[n(0)]
    pub name: Text,
    #[n(1)]
    pub input: Payload,
    #[n(2)]
    pub speculative: bool,
    #[n(3)]
    pub cancelled: bool,
    #[n(4)]
    pub awaits_permit: bool,
    /// Kept only for a step that runs at most once.
    #[n(5)]
    pub has_begun: bool,
    #[n(6)]
    pub options: Option<Box<Options>>,
    #[n(7)]
    pub failing: Option<Box<Failing>>,
    /// What its last heartbeat carried.
    #[n(8)]
    pub progress: Option<Box<Payload>>,
}

/// The failed attempts of a step that is still being tried.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Failing {
    #[n(0)]
    pub failures: u32,
    #[n(1)]
    pub last_error: String,
    /// When the failures began; forgotten when the run resumes, which renews its patience.
    #[n(2)]
    pub since: Option<Millis>,
    /// Absent once the next attempt is due.
    #[n(3)]
    pub retry_at: Option<Millis>,
}

impl PendingStep {
    #[inline]
    pub(crate) fn new(
        name: Text,
        input: Payload,
        speculative: bool,
        options: Option<Box<Options>>,
    ) -> Self {
        let awaits_permit = Options::of(&options).is_limited;
        let (cancelled, has_begun, failing, progress) = Default::default();
        Self {
            name,
            input,
            speculative,
            cancelled,
            awaits_permit,
            has_begun,
            options,
            failing,
            progress,
        }
    }

    #[inline]
    pub fn options(&self) -> &Options {
        Options::of(&self.options)
    }

    pub fn failures(&self) -> u32 {
        self.failing.as_ref().map_or(0, |failing| failing.failures)
    }
}

impl Pending {
    /// The time that the call waits for, if it waits for one.
    pub fn due(&self) -> Option<Millis> {
        match self {
            Self::Step(step) => step.failing.as_ref()?.retry_at,
            Self::Sleep { until } => Some(*until),
            _ => None,
        }
    }

    /// Whether it does no work, so that nothing is lost when nobody waits for it.
    pub(crate) fn only_waits(&self) -> bool {
        matches!(self, Self::Sleep { .. } | Self::Lock | Self::Receive(_))
    }

    pub(crate) fn remote(&self) -> Option<&Key> {
        if let Self::Remote { to, .. } = self { Some(to) } else { None }
    }

    /// The step, if an attempt of it should be under way.
    pub fn ready_step(&self) -> Option<&PendingStep> {
        match self {
            Self::Step(step) if self.due().is_none() && !step.awaits_permit => Some(step),
            _ => None,
        }
    }

    fn input_bytes(&self) -> usize {
        if let Self::Step(step) = self {
            step.input.len() + step.progress.as_ref().map_or(0, |progress| progress.len())
        } else {
            0
        }
    }
}

/// Only the calls are stored. A call changes by being removed and inserted, which keeps the rest true.
#[derive(Clone, Debug, Default)]
pub struct PendingCalls {
    /// Most runs wait for one call at a time, and so need no tree. It precedes all of `rest`.
    first: Option<(CallId, Pending)>,
    rest: BTreeMap<CallId, Pending>,
    timers: BTreeSet<(Millis, CallId)>,
    ready_steps: usize,
    input_bytes: usize,
}

impl PendingCalls {
    pub(crate) fn insert(&mut self, call: CallId, pending: Pending) {
        self.timers.extend(pending.due().map(|due| (due, call)));
        self.ready_steps += usize::from(pending.ready_step().is_some());
        self.input_bytes += pending.input_bytes();
        let next = self.iter().next().map(|(next, _)| next);
        if next.is_some_and(|next| next < call) {
            self.rest.insert(call, pending);
        } else {
            self.rest.extend(self.first.replace((call, pending)));
        }
    }

    pub(crate) fn remove(&mut self, call: CallId) -> Option<Pending> {
        let first = self.first.take_if(|(first, _)| *first == call).map(|(_, pending)| pending);
        let pending = first.or_else(|| self.rest.remove(&call))?;
        if let Some(due) = pending.due() {
            self.timers.remove(&(due, call));
        }
        self.ready_steps -= usize::from(pending.ready_step().is_some());
        self.input_bytes -= pending.input_bytes();
        Some(pending)
    }

    pub(crate) fn change_step(&mut self, call: CallId, change: impl FnOnce(&mut PendingStep)) {
        let Some(mut pending) = self.remove(call) else { return };
        if let Pending::Step(step) = &mut pending {
            change(step);
        }
        self.insert(call, pending);
    }

    pub fn get(&self, call: CallId) -> Option<&Pending> {
        match &self.first {
            Some((first, pending)) if *first == call => Some(pending),
            _ => self.rest.get(&call),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (CallId, &Pending)> {
        let first = self.first.iter().map(|(call, pending)| (*call, pending));
        first.chain(self.rest.iter().map(|(call, pending)| (*call, pending)))
    }

    pub(crate) fn select(&self, wanted: impl Fn(&Pending) -> bool) -> Vec<CallId> {
        self.iter().filter(|(_, pending)| wanted(pending)).map(|(call, _)| call).collect()
    }

    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn first_timer(&self) -> Option<(Millis, CallId)> {
        self.timers.first().copied()
    }

    pub(crate) fn has_ready_steps(&self) -> bool {
        self.ready_steps > 0
    }

    /// The total size of the pending steps' inputs.
    pub fn input_bytes(&self) -> usize {
        self.input_bytes
    }
}

impl<C> Encode<C> for PendingCalls {
    fn encode<W: Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.map(self.len() as u64)?;
        self.iter()
            .try_for_each(|(call, pending)| encoder.u64(call)?.encode_with(pending, context)?.ok())
    }
}

impl<C> Decode<'_, C> for PendingCalls {
    fn decode(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        let mut calls = Self::default();
        for entry in decoder.map_iter()? {
            let (call, pending) = entry?;
            calls.remove(call);
            calls.insert(call, pending);
        }
        Ok(calls)
    }
}

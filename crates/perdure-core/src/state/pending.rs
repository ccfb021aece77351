//! A run's unsettled calls, indexed by what they wait for.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::encode::{self, Write};
use minicbor::{Decode, Decoder, Encode, Encoder, decode};

use crate::{CallId, Key, Millis, Payload, Retry, Text};

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Pending {
    #[n(0)]
    Step(#[n(0)] PendingStep),
    #[n(1)]
    Child {
        #[n(0)]
        run: Key,
        #[n(1)]
        cancelled: bool,
    },
    #[n(2)]
    Sleep {
        #[n(0)]
        until: Millis,
    },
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
    pub retry: Option<Box<Retry>>,
    #[n(5)]
    pub failing: Option<Box<Failing>>,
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
    pub fn failures(&self) -> u32 {
        self.failing.as_ref().map_or(0, |failing| failing.failures)
    }
}

impl Pending {
    /// The time that the call waits for, if it waits for one.
    pub fn due(&self) -> Option<Millis> {
        match self {
            Self::Step(step) => step.failing.as_ref()?.retry_at,
            Self::Child { .. } => None,
            Self::Sleep { until } => Some(*until),
        }
    }

    /// The step, if an attempt of it should be under way.
    pub fn ready_step(&self) -> Option<&PendingStep> {
        match self {
            Self::Step(step) if self.due().is_none() => Some(step),
            _ => None,
        }
    }

    fn input_bytes(&self) -> usize {
        if let Self::Step(step) = self { step.input.len() } else { 0 }
    }
}

/// Only `calls` is stored. A call changes by being removed and inserted, which keeps the rest true.
#[derive(Clone, Debug, Default)]
pub struct PendingCalls {
    calls: BTreeMap<CallId, Pending>,
    timers: BTreeSet<(Millis, CallId)>,
    ready_steps: usize,
    input_bytes: usize,
}

impl PendingCalls {
    pub(crate) fn insert(&mut self, call: CallId, pending: Pending) {
        self.timers.extend(pending.due().map(|due| (due, call)));
        self.ready_steps += usize::from(pending.ready_step().is_some());
        self.input_bytes += pending.input_bytes();
        self.calls.insert(call, pending);
    }

    pub(crate) fn remove(&mut self, call: CallId) -> Option<Pending> {
        let pending = self.calls.remove(&call)?;
        if let Some(due) = pending.due() {
            self.timers.remove(&(due, call));
        }
        self.ready_steps -= usize::from(pending.ready_step().is_some());
        self.input_bytes -= pending.input_bytes();
        Some(pending)
    }

    pub fn get(&self, call: CallId) -> Option<&Pending> {
        self.calls.get(&call)
    }

    pub fn iter(&self) -> impl Iterator<Item = (CallId, &Pending)> {
        self.calls.iter().map(|(call, pending)| (*call, pending))
    }

    pub(crate) fn select(&self, wanted: impl Fn(&Pending) -> bool) -> Vec<CallId> {
        self.iter().filter(|(_, pending)| wanted(pending)).map(|(call, _)| call).collect()
    }

    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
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
        self.calls.encode(encoder, context)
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

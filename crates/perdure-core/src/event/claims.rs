//! A run's side of locks and permits, and the gate's.

use minicbor::{Decode, Encode};

use super::Changed;
use super::edit::Edit;
use crate::{
    Asker, CallId, Claim, Content, Delivery, Effect, Key, Kind, Limit, Message, Millis, Options,
    Partition, Payload, Pending, PromiseRef, Text, WHOLE_RUN,
};

/// Keeps one event short when a limit is lifted.
const PERMITS_AT_ONCE: usize = 256;

/// The engine says what a gate's limit is.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Limited {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub limit: Limit,
}

impl Limited {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            edit.run.gate.iter_mut().for_each(|gate| gate.set_limit(self.limit));
        })
    }
}

impl Edit<'_> {
    pub fn claim(&mut self, call: CallId, targets: Vec<Key>, options: &Options) {
        let first = targets.first().cloned();
        self.run.extra_mut().claims.insert(call, Claim { targets, granted: 0 });
        let request = Content::Acquire(options.tenant.clone().unwrap_or_default(), options.rank());
        match first {
            Some(first) => self.send(call, first, request),
            None => self.on_claimed(call),
        }
    }

    fn claim_permit(&mut self, call: CallId, name: &Text, options: &Options) {
        self.claim(call, vec![self.key.relative(Kind::Gate, name.as_bytes())], options);
    }

    /// The run's time to start has come.
    pub fn admit(&mut self) {
        let (function, options) = (self.run.function.clone(), self.run.options().clone());
        match options.is_limited {
            true => self.claim_permit(WHOLE_RUN, &function, &options),
            false => self.on_claimed(WHOLE_RUN),
        }
    }

    /// A step's next attempt is due.
    pub fn offer_step(&mut self, call: CallId) {
        let Some(Pending::Step(step)) = self.run.pending.get(call) else { return };
        if !step.awaits_permit {
            let speculative = step.speculative;
            self.effects.push(Effect::Step { promise: self.promise(call), speculative });
        } else if self.run.claim(call).is_none() {
            let (name, options) = (step.name.clone(), step.options().clone());
            self.claim_permit(call, &name, &options);
        }
    }

    pub fn on_grant(&mut self, call: CallId) {
        let Some(claim) = self.run.extra_mut().claims.get_mut(&call) else { return };
        claim.granted += 1;
        match claim.awaited().cloned() {
            Some(next) => self.send(call, next, Content::Acquire(Text::default(), 0)),
            None => self.on_claimed(call),
        }
    }

    fn on_claimed(&mut self, call: CallId) {
        match self.run.pending.get(call) {
            Some(Pending::Step(_)) if self.run.parked.is_some() => self.release(call),
            Some(Pending::Step(_)) => {
                self.run.pending.change_step(call, |step| step.awaits_permit = false);
                self.offer_step(call);
            }
            Some(_) => {
                self.run.pending.remove(call);
                self.run.extra_mut().deadlines.remove(call);
                self.deliver(Delivery::Settled(call, Ok(Payload::null())));
            }
            None => {
                self.run.extra_mut().is_unstarted = false;
                self.run.offer_turn(self.key, self.effects);
            }
        }
    }

    /// Each release follows its request on the same channel, so it never overtakes it.
    pub fn release(&mut self, call: CallId) {
        let claim = self.run.extra.as_mut().and_then(|extra| extra.claims.remove(&call));
        let Some(Claim { targets, granted }) = claim else { return };
        for target in targets.into_iter().take(granted.saturating_add(1)) {
            self.send(call, target, Content::Release);
        }
    }

    pub fn claims(&self) -> Vec<CallId> {
        self.run.extra.iter().flat_map(|extra| extra.claims.keys().copied()).collect()
    }

    /// Returns the steps that gave theirs back.
    pub fn yield_permits(&mut self, running: &[CallId]) -> Vec<CallId> {
        let mut calls: Vec<CallId> = self.run.permitted_steps().collect();
        calls.retain(|call| running.binary_search(call).is_err());
        for &call in &calls {
            self.run.pending.change_step(call, |step| step.awaits_permit = true);
            self.release(call);
        }
        calls
    }

    pub fn grant(&mut self, PromiseRef { run, incarnation, call }: PromiseRef) {
        let content = Content::Grant(incarnation, call);
        self.head.send(Message { to: run, asker: Asker::Nobody, content }, self.effects);
    }

    pub fn open_gate(&mut self, time: Millis) {
        self.run.now = time;
        let Some(gate) = &mut self.run.gate else { return };
        gate.set_time(time);
        let granted: Vec<_> = std::iter::from_fn(|| gate.grant()).take(PERMITS_AT_ONCE).collect();
        granted.into_iter().for_each(|claim| self.grant(claim));
    }
}

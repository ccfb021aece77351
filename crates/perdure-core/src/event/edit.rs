//! The changes to a run that several events share.

use super::Changed;
use crate::{
    CallId, Delivery, Effect, Entry, Failure, Head, Key, Message, Outcome, ParkCause, Parked,
    Partition, Pending, PromiseRef, Run,
};

/// An unfinished run that an event is changing.
pub(super) struct Edit<'a> {
    pub key: &'a Key,
    pub run: &'a mut Run,
    pub head: &'a mut Head,
    pub effects: &'a mut Vec<Effect>,
}

impl<L> Partition<L> {
    /// Changes a run, unless it is unknown or finished, and then acts on what it has become.
    #[inline]
    pub(super) fn edit(
        &mut self,
        key: &Key,
        effects: &mut Vec<Effect>,
        change: impl FnOnce(&mut Edit<'_>),
    ) -> Changed<'_, L> {
        let resident = self.runs.get_mut(key).filter(|found| found.run.outcome().is_none())?;
        resident.changed = true;
        let mut edit = Edit { key, run: &mut resident.run, head: &mut self.head, effects };
        change(&mut edit);
        edit.answer_callers();
        Some(resident)
    }
}

impl Edit<'_> {
    pub fn promise(&self, call: CallId) -> PromiseRef {
        PromiseRef { run: self.key.clone(), incarnation: self.run.incarnation, call }
    }

    pub fn send(&mut self, message: Message) {
        self.head.send(message, self.effects);
    }

    #[inline]
    pub fn deliver(&mut self, delivery: Delivery) {
        if self.run.returned.is_some() {
            self.run.journal.push(&Entry::Delivered(delivery));
        } else {
            self.run.inbox.push_back(delivery);
            self.run.offer_turn(self.key, self.effects);
        }
    }

    #[inline]
    pub fn settle(&mut self, call: CallId, outcome: Outcome) {
        if self.run.pending.remove(call).is_some() {
            self.deliver(Delivery::Settled(call, outcome));
        }
    }

    /// A call that is only waiting for a time settles at once. Any other settles when its work has
    /// stopped, and with its real result if it got that far.
    pub fn cancel(&mut self, call: CallId) {
        let Some(mut pending) = self.run.pending.remove(call) else { return };
        if pending.due().is_some() {
            return self.deliver(Delivery::Settled(call, Err(Failure::cancelled())));
        }
        match &mut pending {
            Pending::Step(step) if !step.cancelled => {
                step.cancelled = true;
                self.effects.push(Effect::StopStep { run: self.key.clone(), call });
            }
            Pending::Child { run, cancelled } if !*cancelled => {
                *cancelled = true;
                self.send(Message::Cancel { run: run.clone(), caller: self.promise(call) });
            }
            _ => {}
        }
        self.run.pending.insert(call, pending);
    }

    pub fn cancel_all(&mut self) {
        self.run.pending.select(|_| true).into_iter().for_each(|call| self.cancel(call));
    }

    pub fn park(&mut self, cause: ParkCause, reason: String) {
        let epoch = self.head.epoch;
        self.run.parked.get_or_insert_with(|| Box::new(Parked { cause, reason, epoch }));
    }

    #[inline]
    fn answer_callers(&mut self) {
        let Some(outcome) = self.run.outcome() else { return };
        for promise in &self.run.callers {
            let message = Message::Settle { promise: promise.clone(), outcome: outcome.clone() };
            self.head.send(message, self.effects);
        }
        self.run.callers.clear();
        self.run.parked = None;
    }
}

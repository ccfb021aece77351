//! The changes to a run that several events share.

use super::Changed;
use crate::{
    Asker, CallId, Content, Delivery, Effect, Entry, Failure, Head, Key, Message, Outcome,
    ParkCause, Parked, Partition, Pending, PromiseRef, Run,
};

/// An unfinished run, an entity or a gate that an event is changing.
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
        if edit.run.outcome().is_some() {
            edit.conclude();
        }
        if !resident.is_relisted && resident.stored_stage != Some(resident.run.stage()) {
            resident.is_relisted = true;
            self.relisted.push(key.clone());
        }
        resident.is_purged = resident.run.is_blank_entity();
        Some(resident)
    }
}

impl Edit<'_> {
    pub fn promise(&self, call: CallId) -> PromiseRef {
        PromiseRef { run: self.key.clone(), incarnation: self.run.incarnation, call }
    }

    /// Sends a message on behalf of one of this run's calls.
    pub fn send(&mut self, call: CallId, to: Key, content: Content) {
        let asker = Asker::Run(self.promise(call));
        self.head.send(Message { to, asker, content }, self.effects);
    }

    pub fn answer(&mut self, asker: Asker, outcome: Outcome) {
        self.head.answer(asker, outcome, self.effects);
    }

    #[inline]
    pub fn deliver(&mut self, delivery: Delivery) {
        if self.run.returned.is_some() {
            self.run.journal.push(&Entry::Delivered(delivery));
        } else if self.run.is_delegated() {
            self.pass_through(delivery);
        } else {
            self.run.inbox.push_back(delivery);
            self.run.offer_turn(self.key, self.effects);
        }
    }

    /// Takes a call out of the pending ones, with all that is kept about it elsewhere.
    #[inline]
    pub fn remove(&mut self, call: CallId) -> Option<Pending> {
        let pending = self.run.pending.remove(call)?;
        if let Some(extra) = &mut self.run.extra {
            extra.deadlines.remove(call);
            if let Pending::Receive(topic) = &pending {
                extra.mail.set_waiting(topic, call, false);
            }
            self.release(call);
        }
        Some(pending)
    }

    #[inline]
    pub fn settle(&mut self, call: CallId, outcome: Outcome) {
        if self.remove(call).is_some() {
            self.deliver(Delivery::Settled(call, outcome));
        }
    }

    /// A call that is only waiting settles at once. Any other settles when its work has stopped,
    /// and with its real result if it got that far. Cancelling a lock that is held releases it.
    pub fn cancel(&mut self, call: CallId) {
        match self.run.pending.get(call) {
            None => self.release(call),
            Some(Pending::Remote { cancelled: true, .. }) => {}
            Some(Pending::Remote { to, .. }) => {
                let to = to.clone();
                self.run.pending.remove(call);
                self.run.pending.insert(call, Pending::Remote { to: to.clone(), cancelled: true });
                self.send(call, to, Content::Cancel);
            }
            Some(pending) => match pending.ready_step() {
                Some(step) if step.cancelled => {}
                Some(_) => {
                    self.run.pending.change_step(call, |step| step.cancelled = true);
                    self.effects.push(Effect::StopStep(self.promise(call)));
                }
                None => self.settle(call, Err(Failure::cancelled())),
            },
        }
    }

    pub fn cancel_all(&mut self) {
        self.run.pending.select(|_| true).into_iter().for_each(|call| self.cancel(call));
    }

    /// Forgets a call, without waiting for a step that is under way.
    pub fn abandon(&mut self, call: CallId) {
        if let Some(Pending::Step(_)) = self.remove(call) {
            self.effects.push(Effect::AbandonStep { incarnation: self.run.incarnation, call });
        }
    }

    /// The steps that are not `running` give their permits back.
    pub fn park(&mut self, cause: ParkCause, reason: String, running: &[CallId]) {
        let epoch = self.head.epoch;
        self.run.parked.get_or_insert_with(|| Box::new(Parked { cause, reason, epoch }));
        self.yield_permits(running);
        self.answer_waiting_clients();
    }
}

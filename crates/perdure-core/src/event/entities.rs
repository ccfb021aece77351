//! Operations and locks, at the entity.

use minicbor::{Decode, Encode};

use super::Changed;
use super::edit::Edit;
use crate::limits::{MAX_BACKLOG, MAX_BACKLOG_BYTES};
use crate::state::Queued;
use crate::{
    Asker, CallId, Delivery, Effect, Entity, Errand, Failure, FailureKind, Key, Kind, Message,
    Millis, Operation, Outcome, Partition, Payload, PromiseRef, Shared,
};

/// One turn of an entity: the operations that it ran, and all that they did.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Operated {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub number: u64,
    #[n(2)]
    pub time: Millis,
    #[n(3)]
    pub consumed: u32,
    #[n(4)]
    pub work: Box<EntityWork>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct EntityWork {
    /// One for each call.
    #[n(0)]
    pub results: Vec<Outcome>,
    #[n(1)]
    pub sends: Vec<Message>,
    /// Present if it changed, and empty if the entity was deleted.
    #[n(2)]
    pub state: Option<Payload>,
    #[n(3)]
    pub alarm: Option<Millis>,
    #[n(4)]
    pub last_error: Option<String>,
}

impl Operated {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        let Self { run, number, time, consumed, work } = self;
        let EntityWork { results, sends, state, alarm, last_error } = *work;
        partition.edit(&run, effects, |edit| {
            if !edit.run.fits_turn(number, consumed) {
                return;
            }
            let run = &mut *edit.run;
            let Some(entity) = &mut run.entity else { return };
            run.suspicion.clear();
            (run.turns, run.consumed, run.now) =
                (number + 1, run.consumed + u64::from(consumed), time);
            // What is waiting for a deleted entity is newer than its deletion, and may be repeated.
            if state.as_ref().is_some_and(|state| state.is_empty()) {
                entity.last_error = None;
                run.extra.take_if(|_| {
                    run.inbox.len() == consumed as usize
                        && entity.waiting.is_empty()
                        && entity.later.is_empty()
                });
            }
            run.input = state.unwrap_or(std::mem::take(&mut run.input));
            entity.alarm = alarm.or(entity.alarm).filter(|_| !run.input.is_empty());
            entity.last_error = last_error.or(entity.last_error.take());
            // What an operation sent is on its way before its caller can act on the result.
            sends.into_iter().for_each(|message| edit.head.send(message, edit.effects));
            let mut results = results.into_iter();
            for delivery in run.inbox.drain(..consumed as usize) {
                let Delivery::Errand(Errand { operation, asker }) = delivery else { continue };
                entity.count_out(&operation);
                if let Some(result) = operation.is_call.then(|| results.next()).flatten() {
                    edit.head.answer(asker, result, edit.effects);
                }
            }
            run.offer_turn(edit.key, edit.effects);
        })
    }
}

impl Edit<'_> {
    fn entity(&mut self) -> &mut Entity {
        self.run.entity.get_or_insert_default()
    }

    pub fn parked_entity(&self) -> Option<Box<Failure>> {
        let reason = &self.run.parked.as_ref()?.reason;
        Some(Failure::new(FailureKind::Parked, format!("entity {} is parked: {reason}", self.key)))
    }

    /// Returns whether it was accepted. Only a client's operation can be refused.
    pub fn operate(&mut self, operation: Shared<Operation>, mut asker: Asker) -> bool {
        let Entity { backlog, backlog_bytes, .. } = *self.entity();
        let is_full = backlog >= MAX_BACKLOG || backlog_bytes >= MAX_BACKLOG_BYTES;
        if matches!(asker, Asker::Client(_)) {
            let refusal = self
                .parked_entity()
                .filter(|_| operation.is_call)
                .or_else(|| is_full.then(|| Failure::backlog(format_args!("entity {}", self.key))));
            if let Some(refusal) = refusal {
                self.answer(asker, Err(refusal));
                return false;
            } else if !operation.is_call {
                self.answer(std::mem::take(&mut asker), Ok(Payload::null()));
            }
        }
        let under = match (&asker, operation.under) {
            (Asker::Run(sender), Some(call)) => Some(PromiseRef { call, ..sender.clone() }),
            _ => None,
        };
        self.entity().count_in(&operation);
        if let Some(time) = operation.not_before {
            let place = (time, self.head.position);
            self.entity().later.insert(place, operation);
        } else {
            let asker = if operation.is_call { asker } else { Asker::Nobody };
            self.queue(Errand { operation, asker }, under);
        }
        true
    }

    fn queue(&mut self, errand: Errand, under: Option<PromiseRef>) {
        let entity = self.entity();
        if entity.holder.is_none() || entity.holder == under {
            return self.deliver(Delivery::Errand(errand));
        }
        let section = under.and_then(|under| {
            entity.waiting.iter_mut().rev().find_map(|queued| match queued {
                Queued::Lock(claim, errands) if *claim == under => Some(errands),
                _ => None,
            })
        });
        match section {
            Some(errands) => errands.push(errand),
            None => entity.waiting.push_back(Queued::Errand(errand)),
        }
    }

    pub fn lock(&mut self, claim: PromiseRef) {
        self.entity().waiting.push_back(Queued::Lock(claim, Vec::new()));
        self.let_in();
    }

    pub fn unlock(&mut self, claim: &PromiseRef) {
        let entity = self.entity();
        if entity.holder.take_if(|holder| holder == claim).is_none() {
            entity.withdraw(claim);
        }
        self.let_in();
    }

    /// A lock need not wait for the operations before it, as its holder's will follow them.
    fn let_in(&mut self) {
        while self.entity().holder.is_none()
            && let Some(next) = self.entity().waiting.pop_front()
        {
            match next {
                Queued::Errand(errand) => self.deliver(Delivery::Errand(errand)),
                Queued::Lock(claim, errands) => {
                    if !self.entity().withdrawn.remove(&claim.claim()) {
                        self.entity().holder = Some(claim.clone());
                        self.grant(claim);
                    }
                    errands.into_iter().for_each(|errand| self.deliver(Delivery::Errand(errand)));
                }
            }
        }
    }

    /// A call that still waits for a lock's holder never runs. Any other gives its real result.
    pub fn withdraw_call(&mut self, asker: Asker) {
        let entity = self.entity();
        let is_ours = |errand: &Errand| errand.asker == asker;
        let found = entity.waiting.iter_mut().enumerate().find_map(|(at, queued)| match queued {
            Queued::Errand(errand) => is_ours(errand).then(|| (errand.clone(), Some(at))),
            Queued::Lock(_, errands) => {
                Some((errands.remove(errands.iter().position(is_ours)?), None))
            }
        });
        let Some((errand, place)) = found else { return };
        place.and_then(|at| entity.waiting.remove(at));
        entity.count_out(&errand.operation);
        self.answer(asker, Err(Failure::withdrawn()));
    }

    /// What came of a run that this entity started.
    pub fn on_started(&mut self, call: CallId, outcome: Outcome) {
        if self.key.kind() == Kind::Schedule {
            self.signal_itself(Operation::ENDED, call.to_string().as_bytes().into());
        } else if let Err(failure) = outcome {
            self.entity().last_error = Some(failure.message);
        }
    }

    /// The alarm also rings when the clock has gone back, so that it can be set anew.
    pub fn wake_entity(&mut self, time: Millis) {
        while let Some(first) =
            self.entity().later.first_entry().filter(|first| first.key().0 <= time)
        {
            let operation = first.remove();
            self.queue(Errand { operation, asker: Asker::Nobody }, None);
        }
        let went_back = time < self.run.now;
        if self.entity().alarm.take_if(|alarm| *alarm <= time || went_back).is_some() {
            self.signal_itself(Operation::ALARM, Payload::null());
        }
    }

    fn signal_itself(&mut self, method: &str, input: Payload) {
        self.operate(Operation::signal(method.into(), input).into(), Asker::Nobody);
    }
}

//! How an open promise settles, and who hears of it.

use minicbor::{Decode, Encode};

use super::Changed;
use super::edit::Edit;
use crate::{
    Address, Asker, Content, Effect, Failure, FailureKind, Head, Key, Message, Millis, Outcome,
    Partition, Payload, PromiseRef, Settlement, Shared, Snapshot,
};

/// A client settles an open promise.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Settled {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub settlement: Settlement,
}

impl Settled {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| edit.settle_open(self.settlement))
    }
}

/// The address is to be told when the open promise settles.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Listened {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub address: Address,
}

impl Listened {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            if let Some(open) = &mut edit.run.open {
                open.listeners.insert(self.address);
            }
        })
    }
}

impl Head {
    pub(super) fn report(
        &mut self,
        PromiseRef { run, incarnation, call }: PromiseRef,
        promise: Shared<Snapshot>,
        effects: &mut Vec<Effect>,
    ) {
        let content = Content::Report(incarnation, call, promise);
        self.send(Message { to: run, asker: Asker::Nobody, content }, effects);
    }
}

impl Edit<'_> {
    /// Its task ends with it. The promises that it has made go on, and a delegate is stopped.
    fn settle_open(&mut self, Settlement { outcome, time, wrapping }: Settlement) {
        let Some(open) = &mut self.run.open else { return };
        open.wrapping = wrapping;
        if let Some(task) = &mut open.task {
            task.resumes = 0;
            task.calls.clear();
            task.awaited.clear();
            self.effects.push(Effect::Task(self.key.clone()));
        }
        (self.run.returned, self.run.now) = (Some(outcome), time);
        if self.run.is_delegated() {
            self.cancel_all();
        }
        self.run.pending.select(|_| true).into_iter().for_each(|call| self.abandon(call));
    }

    /// For an outcome that comes through another door.
    pub fn end_open(&mut self, outcome: Outcome) {
        self.settle_open(Settlement { outcome, time: self.run.now, wrapping: None });
    }

    /// Tells an open promise the time, which may be past its deadline.
    pub fn date_open(&mut self, time: Millis) {
        let Some(terms) = self.run.terms() else { return };
        if time < terms.deadline {
            return self.run.now = time.max(self.run.started);
        }
        let outcome = match terms.is_timer {
            true => Ok(Payload::null()),
            false => {
                Err(Failure::new(FailureKind::TimedOut, format!("promise {} timed out", self.key)))
            }
        };
        let wrapping = Some(Payload::default());
        self.settle_open(Settlement { outcome, time: terms.deadline, wrapping });
    }

    pub fn announce_settlement(&mut self) {
        let Some(open) = &mut self.run.open else { return };
        let listeners = std::mem::take(&mut open.listeners);
        let snapshot = |is_wanted: bool| is_wanted.then(|| self.run.snapshot(self.key)).flatten();
        let (whole, reported) =
            (snapshot(!listeners.is_empty()), snapshot(!self.run.callers.is_empty()));
        if let Some(promise) = reported.map(|promise| Shared::from(promise.for_callers())) {
            for caller in self.run.callers.drain(..) {
                self.head.report(caller, promise.clone(), self.effects);
            }
        }
        if let Some(promise) = whole.map(Shared::from) {
            let notify = |to| Effect::Notify { to: Box::new(to), promise: promise.clone() };
            self.effects.extend(listeners.into_iter().map(notify));
        }
    }
}

//! How a run ends: by returning, by continuing as new, or from outside.

use super::edit::Edit;
use crate::{
    Asker, Content, Delivery, Entry, Failure, FailureKind, Kind, Millis, Outcome, Pending,
    PromiseRef, WHOLE_RUN,
};

impl Edit<'_> {
    /// Steps, children and operations go on until they settle. Calls that only wait are dropped.
    pub fn end(&mut self, mut outcome: Outcome, mut continues: Option<u32>) {
        if self.run.open.is_some() {
            return self.end_open(outcome);
        }
        let missed_cancel = self.run.inbox.contains(&Delivery::Cancel);
        // A function that continues without ever waiting would never hear of it.
        if missed_cancel && continues.take_if(|_| self.run.turns == 1).is_some() {
            outcome = Err(Failure::cancelled());
        }
        for call in self.run.pending.select(Pending::only_waits) {
            self.remove(call);
        }
        if continues.is_some() || self.run.extra.is_some() {
            self.run.extra_mut().continues = continues;
            if continues.is_none() {
                self.turn_away_posts();
            }
            self.take_back(|_| true, Vec::new());
        }
        let run = &mut *self.run;
        run.returned = Some(outcome);
        run.consumed += run.inbox.len() as u64;
        for delivery in run.inbox.drain(..) {
            run.journal.push(&Entry::Delivered(delivery));
        }
        if missed_cancel {
            self.ask_to_stop();
        }
    }

    pub fn ask_to_stop(&mut self) {
        if self.run.is_unstarted() || self.run.open.is_some() {
            self.end(Err(Failure::cancelled()), None);
        } else if self.run.returned.is_none() {
            self.deliver(Delivery::Cancel);
        } else {
            self.cancel_all();
            if !self.run.has_ended() && self.run.inbox.is_empty() {
                self.run.inbox.push_back(Delivery::Cancel);
            }
        }
    }

    /// Only the children are waited for, and they need no worker to end.
    pub fn terminate(&mut self, reason: &str, time: Millis) {
        let message = format!("run {} was terminated: {reason}", self.key);
        // An open promise has just been told the time, which is before its deadline.
        if self.run.open.is_none() {
            self.run.now = self.run.now.max(time);
        }
        self.run.inbox.retain(|delivery| *delivery != Delivery::Cancel);
        self.end(Err(Failure::new(FailureKind::Terminated, message)), None);
        for call in self.run.pending.select(|_| true) {
            let to = self.run.pending.get(call).and_then(Pending::remote).cloned();
            match to {
                Some(child) if child.kind() == Kind::Run => {
                    self.send(call, child, Content::Terminate(reason.into(), time))
                }
                _ => {
                    to.into_iter().for_each(|entity| self.send(call, entity, Content::Cancel));
                    self.abandon(call);
                }
            }
        }
    }

    /// A run is stopped only by the call that started it, and only if no other call waits for it.
    /// Any other caller just stops waiting.
    pub fn may_be_stopped_by(&mut self, caller: &PromiseRef) -> bool {
        let run = &mut *self.run;
        let Some(index) = run.callers.iter().position(|known| known == caller) else {
            return false;
        };
        if run.callers.len() == 1 && run.parent.as_deref() == Some(caller) && !run.is_promise() {
            return true;
        }
        run.callers.remove(index);
        self.answer(Asker::Run(caller.clone()), Err(Failure::withdrawn()));
        false
    }

    /// The function has returned, and nothing is pending.
    pub fn conclude(&mut self) {
        if let Some(version) = self.run.extra.as_mut().and_then(|extra| extra.continues.take()) {
            return self.continue_as_new(version);
        }
        if let Some(extra) = &mut self.run.extra {
            extra.deadlines.remove(WHOLE_RUN);
            self.claims().into_iter().for_each(|call| self.release(call));
        }
        self.run.parked = None;
        self.announce_settlement();
        let Some(outcome) = &self.run.returned else { return };
        for caller in self.run.callers.drain(..) {
            self.head.answer(Asker::Run(caller), outcome.clone(), self.effects);
        }
    }

    /// Calls go on being numbered, so that no idempotency key or child's id comes twice.
    fn continue_as_new(&mut self, version: u32) {
        self.claims()
            .into_iter()
            .filter(|call| *call != WHOLE_RUN)
            .for_each(|call| self.release(call));
        let run = &mut *self.run;
        let input = run.returned.take().and_then(Result::ok).unwrap_or_default();
        let first_input = std::mem::replace(&mut run.input, input);
        if version != run.version() {
            run.options.get_or_insert_default().version = Some(version);
        }
        run.turns = 0;
        run.journal.clear();
        let extra = run.extra.get_or_insert_default();
        extra.first_input.get_or_insert(first_input);
        (extra.generation, extra.first_call) = (extra.generation + 1, run.calls);
        extra.patches.clear();
        run.offer_turn(self.key, self.effects);
    }
}

//! A function's calls and the state of their promises, between the function and its journal.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};
use std::task::Waker;

use perdure_core::{Call, CallId, FailureKind, Millis, Outcome, json};

use crate::definition::Item;

#[derive(Default)]
pub(super) struct Ledger {
    pub now: Millis,
    pub randoms: u64,
    /// Why the run must park, if it must.
    fault: Option<String>,
    /// How many calls the function has made, and what the last one was to.
    made: CallId,
    last_called: Option<&'static Item>,
    /// The last calls made: those that the journal does not have yet.
    unrecorded: VecDeque<Call>,
    /// Calls below this were made before the last await, and their options are fixed.
    sealed: CallId,
    /// A promise is here until it has settled and its handle is gone.
    promises: foldhash::HashMap<CallId, State>,
    awaited: usize,
    /// Cancellations that the journal does not have yet.
    cancels: BTreeSet<CallId>,
    pub is_cancelled: bool,
    /// How many awaits have ended in a cancellation since the run was cancelled.
    pub cancellations_seen: u64,
    /// The run has been cancelled, and no await has told the function yet.
    owes_cancellation: bool,
    /// Set while a race drops its losers.
    pub cancels_on_drop: bool,
}

enum State {
    Unsettled(Option<Waker>),
    Settled(Outcome),
    /// Unsettled, and its handle is gone.
    Detached,
}

impl Ledger {
    /// Only the first fault is kept: the others may follow from it.
    pub fn fault(&mut self, reason: impl FnOnce() -> String) {
        self.fault.get_or_insert_with(reason);
    }

    #[inline]
    pub fn check(&self) -> Result<(), String> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// Where the function is, for messages.
    pub fn place(&self) -> String {
        match (self.made.checked_sub(1), self.last_called) {
            (None, _) => "before its first call".into(),
            (Some(call), Some(item)) => format!("after call {call} ({item})"),
            (Some(call), None) => format!("after call {call} (a sleep)"),
        }
    }

    pub fn next_call(&self) -> CallId {
        self.made
    }

    #[inline]
    pub fn make(&mut self, call: Call, item: Option<&'static Item>) -> CallId {
        let id = self.made;
        self.made += 1;
        self.last_called = item;
        if self.unrecorded.capacity() == 0 {
            self.unrecorded.reserve_exact(1);
        }
        self.unrecorded.push_back(call);
        self.promises.insert(id, State::Unsettled(None));
        if self.owes_cancellation {
            self.cancels.insert(id);
        }
        id
    }

    fn recorded(&self) -> CallId {
        self.made - self.unrecorded.len() as CallId
    }

    /// The call, if its options may still change.
    pub fn unsealed(&mut self, call: CallId) -> Option<&mut Call> {
        let index = call.checked_sub(self.recorded()).filter(|_| call >= self.sealed)?;
        self.unrecorded.get_mut(index as usize)
    }

    #[inline]
    pub fn seal(&mut self) {
        self.sealed = self.made;
    }

    /// Takes the outcome if there is one, and otherwise notes who waits for it.
    #[inline]
    pub fn poll(&mut self, call: CallId, waker: &Waker) -> Option<Outcome> {
        let Entry::Occupied(mut entry) = self.promises.entry(call) else { return None };
        if let State::Unsettled(waiter) = entry.get_mut() {
            self.awaited += usize::from(waiter.is_none());
            if !waiter.as_ref().is_some_and(|waiter| waiter.will_wake(waker)) {
                *waiter = Some(waker.clone());
            }
            return None;
        }
        let State::Settled(outcome) = entry.remove() else { return None };
        if outcome.as_ref().is_err_and(|failure| failure.kind == FailureKind::Cancelled) {
            self.owes_cancellation = false;
            self.cancellations_seen += u64::from(self.is_cancelled);
        }
        Some(outcome)
    }

    /// Returns whom to wake.
    #[inline]
    pub fn settle(&mut self, call: CallId, outcome: Outcome) -> Option<Waker> {
        let Entry::Occupied(mut entry) = self.promises.entry(call) else { return None };
        match entry.insert(State::Settled(outcome)) {
            State::Unsettled(waiter) => waiter.inspect(|_| self.awaited -= 1),
            State::Detached | State::Settled(_) => {
                entry.remove();
                None
            }
        }
    }

    /// The promise's handle is gone. Its call goes on, unless it is to be cancelled.
    pub fn release(&mut self, call: CallId, cancel: bool) {
        if let Some(State::Unsettled(waiter)) = self.promises.remove(&call) {
            self.awaited -= usize::from(waiter.is_some());
            self.promises.insert(call, State::Detached);
            if cancel || self.cancels_on_drop {
                self.cancels.insert(call);
            }
        }
    }

    /// Cancels every unsettled call, and every new one until an await has seen a cancellation.
    pub fn cancel_run(&mut self) {
        (self.is_cancelled, self.owes_cancellation) = (true, true);
        let unsettled =
            self.promises.iter().filter(|(_, state)| !matches!(state, State::Settled(_)));
        self.cancels.extend(unsettled.map(|(call, _)| *call));
    }

    pub fn is_awaiting(&self) -> bool {
        self.awaited > 0
    }

    pub fn promise_count(&self) -> usize {
        self.promises.len()
    }

    /// Matches the journal's next call with the function's. Below `accepted`, any call will do.
    pub fn replay_call(&mut self, recorded: &Call, accepted: CallId) -> Result<(), Mismatch> {
        let position = self.recorded();
        match self.unrecorded.pop_front() {
            Some(found) if position < accepted || is_same_call(recorded, &found) => Ok(()),
            found => Err(Mismatch { position, found }),
        }
    }

    pub fn replay_cancel(&mut self, call: CallId) {
        self.cancels.remove(&call);
    }

    /// The calls and cancellations for the journal.
    #[inline]
    pub fn take_new(&mut self) -> (Vec<Call>, Vec<CallId>) {
        let cancels = match self.cancels.is_empty() {
            true => Vec::new(),
            false => std::mem::take(&mut self.cancels).into_iter().collect(),
        };
        (std::mem::take(&mut self.unrecorded).into(), cancels)
    }

    /// The wakers refer to the scope that owns this, which would otherwise never be freed.
    pub fn take_wakers(&mut self) -> impl Sized + use<> {
        std::mem::take(&mut self.promises)
    }
}

pub(super) struct Mismatch {
    pub position: CallId,
    pub found: Option<Call>,
}

/// Retry policies and `speculative` may change freely: they decide nothing about the result.
fn is_same_call(recorded: &Call, found: &Call) -> bool {
    let is_same_target = match (recorded, found) {
        (Call::Step { name: a, .. }, Call::Step { name: b, .. }) => a == b,
        (Call::Function { name: a, id: x, .. }, Call::Function { name: b, id: y, .. }) => {
            a == b && x == y
        }
        _ => return recorded == found,
    };
    is_same_target
        && recorded.input().zip(found.input()).is_some_and(|(a, b)| json::compatible(a, b))
}

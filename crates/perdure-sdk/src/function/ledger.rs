//! A function's calls and the state of their promises, between the function and its journal.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;

use perdure_core::event::Notes;
use perdure_core::{
    Call, CallId, Failure, FailureKind, Key, Millis, Options, Outcome, Payload, Text, Topic, json,
};

use super::locks::Section;
use super::patches::Patches;
use super::rounds::Looping;
use super::undo::Undos;
use crate::definition::CheckInput;

#[derive(Default)]
pub(super) struct Ledger {
    pub now: Millis,
    pub randoms: u64,
    pub is_replaying: bool,
    /// Why the run must park, if it must.
    fault: Option<String>,
    /// How many calls the function has made, and what the last one was to.
    made: CallId,
    last_called: Option<Called>,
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
    pub owes_cancellation: bool,
    /// Set while a race drops its losers.
    pub cancels_on_drop: bool,
    pub rare: Option<Box<Rare>>,
}

/// What few functions use.
#[derive(Default)]
pub(super) struct Rare {
    /// The calls that wait for something from outside, and how to check its type.
    pub receivers: foldhash::HashMap<CallId, (Topic, CheckInput)>,
    /// Signals that came to a promise that was dropped unread. They go back with its cancellation.
    unread: BTreeMap<CallId, (Topic, Payload)>,
    pub patches: Patches,
    /// The named promises that the innermost round, or else the function, has read.
    pub read: Vec<Text>,
    /// The entities that unsettled calls are to.
    pub asked: foldhash::HashMap<CallId, Key>,
    /// The calls that were unsettled when the replay began, the latest first.
    unsettled: Vec<CallId>,
    pub section: Option<Section>,
    pub looping: Option<Looping>,
    pub undos: Undos,
    /// The input with which to continue as new.
    pub next_input: Option<Payload>,
    pub notes: Notes,
}

/// What a call was to, for messages.
#[derive(Clone, Copy)]
pub(super) struct Called {
    pub word: &'static str,
    pub name: Option<&'static str>,
}

enum State {
    Unsettled(Option<Waker>),
    Settled(Outcome),
    /// Unsettled, and its handle is gone.
    Detached,
}

impl Called {
    pub const fn plain(word: &'static str) -> Self {
        Self { word, name: None }
    }
}

impl std::fmt::Display for Called {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.word)?;
        self.name.iter().try_for_each(|name| write!(f, " `{name}`"))
    }
}

impl Ledger {
    pub fn new(first_call: CallId, patches: Vec<(Text, CallId)>, unsettled: Vec<CallId>) -> Self {
        let mut ledger = Self { made: first_call, ..Self::default() };
        patches.into_iter().for_each(|(name, from)| ledger.rare().patches.take(name, from));
        unsettled.into_iter().rev().for_each(|call| ledger.rare().unsettled.push(call));
        ledger
    }

    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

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
        match self.last_called {
            None => "before its first call".into(),
            Some(called) => format!("after call {} ({called})", self.made - 1),
        }
    }

    pub fn next_call(&self) -> CallId {
        self.made
    }

    /// A call that has no promise, and so cannot be cancelled.
    #[inline]
    pub fn record(&mut self, call: Call, called: Called) -> CallId {
        self.note_use();
        self.last_called = Some(called);
        if self.unrecorded.capacity() == 0 {
            self.unrecorded.reserve_exact(1);
        }
        self.unrecorded.push_back(call);
        self.made += 1;
        self.made - 1
    }

    #[inline]
    pub fn make(&mut self, call: Call, called: Called) -> CallId {
        let id = self.record(call, called);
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
        if let Some(rare) = &mut self.rare
            && let Some((topic, _)) = rare.receivers.remove(&call)
            && topic.is_promise
        {
            rare.read.push(topic.name);
        }
        if outcome.as_ref().is_err_and(|failure| {
            matches!(failure.kind, FailureKind::Cancelled | FailureKind::Withdrawn)
        }) {
            self.note_cancellation();
        }
        Some(outcome)
    }

    pub fn note_cancellation(&mut self) {
        self.owes_cancellation = false;
        self.cancellations_seen += u64::from(self.is_cancelled);
    }

    /// Why a value from outside does not fit the promise that waits for it, if it does not.
    pub fn misfit(&self, call: CallId, value: &Outcome) -> Option<String> {
        let (_, check) = self.rare.as_ref()?.receivers.get(&call)?;
        let value = value.as_ref().ok().filter(|_| self.is_held(call))?;
        check(value).err().map(|error| format!("{value} is of the wrong type: {error}"))
    }

    pub fn is_held(&self, call: CallId) -> bool {
        matches!(self.promises.get(&call), Some(State::Unsettled(_)))
    }

    /// Returns whom to wake. A call that timed out settles again when its work ends.
    #[inline]
    pub fn settle(&mut self, call: CallId, mut outcome: Outcome) -> Option<Waker> {
        if self.rare.is_some() {
            self.note_outcome(call, &mut outcome);
        }
        let Entry::Occupied(mut entry) = self.promises.entry(call) else { return None };
        match entry.get_mut() {
            State::Unsettled(waiter) => {
                let waiter = waiter.take().inspect(|_| self.awaited -= 1);
                entry.insert(State::Settled(outcome));
                waiter
            }
            State::Settled(_) => None,
            State::Detached => {
                entry.remove();
                self.give_back(call, outcome);
                None
            }
        }
    }

    fn note_outcome(&mut self, call: CallId, outcome: &mut Outcome) {
        let is_held = self.is_held(call);
        let rare = self.rare();
        rare.asked.remove(&call);
        if rare.section.as_ref().is_some_and(|section| section.call == call && section.is_revoked) {
            *outcome = Err(Failure::cancelled());
        }
        let is_watched = rare.undos.note_outcome(call, outcome);
        if let Some(looping) = rare.looping.as_mut().filter(|_| is_held || is_watched) {
            looping.note_outcome(call);
        }
    }

    fn give_back(&mut self, call: CallId, outcome: Outcome) {
        if let Some(rare) = &mut self.rare
            && let Some((topic, _)) = rare.receivers.remove(&call)
            && let Some(value) = outcome.ok().filter(|_| !topic.is_promise)
        {
            rare.unread.insert(call, (topic, value));
            self.cancels.insert(call);
        }
    }

    /// The promise's handle is gone. Its call goes on, unless it is to be cancelled.
    pub fn release(&mut self, call: CallId, cancel: bool) {
        match self.promises.remove(&call) {
            Some(State::Unsettled(waiter)) => {
                self.awaited -= usize::from(waiter.is_some());
                self.promises.insert(call, State::Detached);
                if cancel || self.cancels_on_drop {
                    self.cancel(call);
                }
            }
            Some(State::Settled(outcome)) => self.give_back(call, outcome),
            _ => {}
        }
    }

    /// Gives a call that has not settled a handle again.
    pub fn reattach(&mut self, call: CallId) {
        self.promises.insert(call, State::Unsettled(None));
    }

    pub fn cancel(&mut self, call: CallId) {
        self.cancels.insert(call);
    }

    /// Cancels every unsettled call, and every new one until an await has seen a cancellation.
    pub fn cancel_run(&mut self) {
        if self.rare().undos.are_running {
            return;
        }
        (self.is_cancelled, self.owes_cancellation) = (true, true);
        let unsettled =
            self.promises.iter().filter(|(_, state)| !matches!(state, State::Settled(_)));
        self.cancels.extend(unsettled.map(|(call, _)| *call));
        let rare = self.rare.get_or_insert_default();
        rare.looping.iter_mut().for_each(Looping::keep_history);
        // Its grant may be on the way, and must not be believed.
        rare.section
            .iter_mut()
            .for_each(|section| section.is_revoked |= self.cancels.contains(&section.call));
    }

    pub fn is_awaiting(&self) -> bool {
        self.awaited > 0
    }

    pub fn promise_count(&self) -> usize {
        self.promises.len()
    }

    /// Matches the journal's next call with the function's. Below `accepted`, any call will do.
    pub fn replay_call(&mut self, recorded: &Call, accepted: CallId) -> Result<(), Box<Mismatch>> {
        let position = self.recorded();
        if let Call::Round(_) = recorded {
            self.close_round();
        }
        match self.unrecorded.pop_front() {
            Some(found)
                if position < accepted || is_same_call(recorded, &found, json::compatible) =>
            {
                Ok(())
            }
            found => Err(Box::new(Mismatch { position, found })),
        }
    }

    pub fn replay_cancel(&mut self, call: CallId) {
        self.cancels.remove(&call);
        self.rare.iter_mut().for_each(|rare| _ = rare.unread.remove(&call));
    }

    /// Jumps to where the loop was when the rounds since its mark were dropped.
    pub fn replay_fold(&mut self, round: CallId, calls: CallId, randoms: u64) -> Option<()> {
        let marked = self.rare().looping.as_mut()?.jump(round, calls);
        let promise = self.promises.remove(&marked).filter(|_| self.unrecorded.is_empty())?;
        self.promises.insert(round, promise);
        // A cancellation must still find the calls that the dropped rounds left unawaited.
        while let Some(call) = self.rare().unsettled.pop_if(|call| *call < calls) {
            self.promises.entry(call).or_insert(State::Detached);
        }
        (self.made, self.sealed, self.randoms) = (calls, calls, randoms);
        Some(())
    }

    /// Whether a round may fold is known only when its turn is over.
    fn close_round(&mut self) {
        let (first, made) = (self.recorded(), self.made);
        if let Some(looping) = self.rare.as_mut().and_then(|rare| rare.looping.as_mut())
            && let Some(index) = looping.call.checked_sub(first)
            && let Some(Call::Round(round)) = self.unrecorded.get_mut(index as usize)
        {
            (round.folds, round.randoms) = (looping.close_round(made), self.randoms);
        }
    }

    /// The calls, cancellations and notes for the journal.
    #[inline]
    pub fn take_new(&mut self) -> (Vec<Call>, Vec<CallId>, Option<Box<Notes>>) {
        let cancels = match self.cancels.is_empty() {
            true => Vec::new(),
            false => std::mem::take(&mut self.cancels).into_iter().collect(),
        };
        self.close_round();
        let notes = self.rare.as_mut().and_then(|rare| {
            rare.notes.unread.extend(std::mem::take(&mut rare.unread).into_values());
            (rare.notes != Notes::default()).then(|| Box::new(std::mem::take(&mut rare.notes)))
        });
        (std::mem::take(&mut self.unrecorded).into(), cancels, notes)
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

/// Options, versions and `speculative` may change freely: the journal has the result.
pub(crate) fn is_same_call(
    recorded: &Call,
    found: &Call,
    inputs_match: fn(&[u8], &[u8]) -> bool,
) -> bool {
    let is_same_target = match (recorded, found) {
        (Call::Step { name: a, .. }, Call::Step { name: b, .. }) => a == b,
        (
            Call::Function { name: a, id: x, options: p, .. },
            Call::Function { name: b, id: y, options: q, .. },
        ) => (a, x, Options::of(p).is_detached) == (b, y, Options::of(q).is_detached),
        (
            Call::Operation { entity: a, method: x, is_call: p, .. },
            Call::Operation { entity: b, method: y, is_call: q, .. },
        ) => (a, x, p) == (b, y, q),
        (Call::Post { run: a, topic: x, .. }, Call::Post { run: b, topic: y, .. }) => {
            (a, x) == (b, y)
        }
        (Call::Lock { entities: a, .. }, Call::Lock { entities: b, .. }) => return a == b,
        (Call::Receive { topic: a, .. }, Call::Receive { topic: b, .. }) => return a == b,
        (Call::Round(_), Call::Round(_)) => return true,
        _ => return recorded == found,
    };
    is_same_target && recorded.input().zip(found.input()).is_some_and(|(a, b)| inputs_match(a, b))
}

//! The task of an open promise: who holds it, what it has called, and what it waits for.

use minicbor::{Decode, Encode};

use super::Changed;
use super::edit::Edit;
use crate::{
    CallId, Content, Effect, Entry, Key, Lease, Millis, Partition, Payload, Pending, Promised, Run,
    Task, TaskState, Text,
};

/// The engine has checked the version, so the change is the holder's to make.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Tasked {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub change: TaskChange,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum TaskChange {
    #[n(0)]
    Acquired(#[n(0)] Lease, #[n(1)] Millis),
    #[n(1)]
    Released,
    /// The start of that promise follows in the same batch, with this call as its parent.
    #[n(2)]
    Called(#[n(0)] Box<Promised>),
    /// It is to hear when this promise settles.
    #[n(3)]
    Awaits(#[n(0)] Key),
    /// It gives up its lease until one of these settles.
    #[n(4)]
    Suspended(#[n(0)] Vec<Key>),
    /// It wanted to wait for what has already settled, and so runs again.
    #[n(5)]
    WentOn,
    /// It was shown a promise that it did not create. That becomes a call, so that its journal has the result.
    #[n(6)]
    Follows(#[n(0)] Key),
}

impl Tasked {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            let Some(task) = edit.task() else { return };
            match self.change {
                TaskChange::Acquired(lease, time) => {
                    (task.version, task.resumes) = (task.version + 1, 0);
                    edit.move_task(TaskState::Leased(lease));
                    edit.run.turns += 1;
                    edit.run.journal.push(&Entry::Turn(time));
                }
                TaskChange::Released => edit.offer_task(),
                TaskChange::Called(promised) => _ = edit.call_open(promised),
                TaskChange::Awaits(promise) => edit.await_open(promise),
                TaskChange::Suspended(promises) => {
                    task.resumes = 0;
                    promises.into_iter().for_each(|promise| edit.await_open(promise));
                    edit.move_task(TaskState::Waiting);
                }
                TaskChange::WentOn => task.resumes = 0,
                TaskChange::Follows(promise) => _ = edit.follow_open(promise),
            }
        })
    }
}

impl Edit<'_> {
    fn task(&mut self) -> Option<&mut Task> {
        self.run.open.as_mut()?.task.as_mut()
    }

    pub fn move_task(&mut self, state: TaskState) {
        if let Some(task) = self.task() {
            task.state = state;
            self.effects.push(Effect::Task(self.key.clone()));
        }
    }

    /// It ends any lease. A timer, and a promise that has a delegate, are offered to nobody.
    pub fn offer_task(&mut self) {
        if !self.run.is_delegated() && self.run.terms().is_some_and(|terms| !terms.is_timer) {
            self.move_task(TaskState::Offered);
        }
    }

    fn call_open(&mut self, promised: Box<Promised>) -> CallId {
        let (call, to) = (self.run.calls, promised.key.clone());
        self.run.calls += 1;
        self.run.has_children |= promised.is_own;
        self.run.journal.push(&Entry::Promised(promised));
        self.task().into_iter().for_each(|task| _ = task.calls.insert(to.clone(), call));
        self.run.pending.insert(call, Pending::Remote { to, cancelled: false });
        call
    }

    /// A promise that has settled meanwhile answers at once, so no wake-up is lost.
    fn follow_open(&mut self, key: Key) -> CallId {
        if let Some(call) = self.task().and_then(|task| task.calls.get(&key)) {
            return *call;
        }
        let (function, input) = Default::default();
        let call =
            self.call_open(Box::new(Promised { key: key.clone(), function, is_own: false, input }));
        self.send(call, key, Content::Subscribe);
        call
    }

    fn await_open(&mut self, key: Key) {
        if !self.run.is_delegated() {
            let call = self.follow_open(key);
            self.task().into_iter().for_each(|task| _ = task.awaited.insert(call));
        }
    }

    /// One of the task's calls has settled, as the entry says.
    pub fn hear(&mut self, call: CallId, entry: &Entry) {
        let Some(Pending::Remote { to, .. }) = self.run.pending.remove(call) else { return };
        self.run.journal.push(entry);
        let Some(task) = self.task() else { return };
        if task.calls.get(&to) == Some(&call) {
            task.calls.remove(&to);
        }
        if task.awaited.remove(&call) {
            task.resumes += 1;
            if task.state == TaskState::Waiting {
                self.offer_task();
            }
        }
    }
}

impl Promised {
    /// The promise holds the input too, so the journal keeps only one that is short enough to show.
    const MAX_INPUT_BYTES: usize = 200;

    /// For a promise that the task creates.
    pub fn new(key: Key, function: Text, input: &Payload) -> Self {
        let is_shown =
            input.len() <= Self::MAX_INPUT_BYTES && function.as_bytes() != Run::SLEEP.as_bytes();
        Self { key, function, is_own: true, input: is_shown.then(|| input.clone()) }
    }
}

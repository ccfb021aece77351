//! What an open promise has beside the parts of a run. Its terms are among the run's options.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};

use crate::{Address, CallId, Key, Millis, Payload, Run, Settlement, Shared, Snapshot};
use crate::{Terms, Text, codec};

#[derive(Clone, Debug, Encode, Decode)]
pub struct Open {
    /// Those who are told when it settles.
    #[n(0)]
    pub listeners: BTreeSet<Address>,
    /// That of its settlement.
    #[n(1)]
    pub(crate) wrapping: Option<Payload>,
    #[n(2)]
    pub task: Option<Task>,
}

/// The right to compute an open promise. The promises that are made under it are its run's calls.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Task {
    /// Each acquisition raises it, which fences the holders before.
    #[cbor(n(0), decode_with = "codec::count")]
    pub version: u64,
    #[n(1)]
    pub state: TaskState,
    /// How many awaited promises have settled since it was last acquired or suspended.
    #[cbor(n(2), decode_with = "codec::count")]
    pub resumes: u64,
    /// The unsettled calls.
    #[n(3)]
    pub(crate) calls: BTreeMap<Key, CallId>,
    /// Those of them that wake it.
    #[n(4)]
    pub(crate) awaited: BTreeSet<CallId>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum TaskState {
    /// Unless its run is suspended, anyone may acquire it.
    #[default]
    #[n(0)]
    Offered,
    #[n(1)]
    Leased(#[n(0)] Lease),
    #[n(2)]
    Waiting,
}

/// When it ends is not stored, so heartbeats cost no commit. After a restart it begins again.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Lease {
    #[n(0)]
    pub holder: Text,
    #[n(1)]
    pub length: Millis,
}

impl Open {
    pub(crate) fn new(terms: &Terms) -> Self {
        // Nobody computes a timer, so it only waits.
        let state = if terms.is_timer { TaskState::Waiting } else { TaskState::Offered };
        let task = terms.target.as_ref().map(|_| Task { state, ..Task::default() });
        Self { listeners: BTreeSet::new(), wrapping: None, task }
    }
}

impl Task {
    pub fn waits_for(&self, promise: &Key) -> bool {
        self.calls.contains_key(promise)
    }

    /// The promises that wake it.
    pub fn awaited(&self) -> impl Iterator<Item = &Key> {
        self.calls.iter().filter(|(_, call)| self.awaited.contains(call)).map(|(key, _)| key)
    }
}

impl Run {
    /// The functions of the open promises that are only a part of their caller's work.
    pub const STEP: &str = "$step";
    pub const SLEEP: &str = "$sleep";

    /// Whether lists leave out the runs of this function, as they do the steps of any other.
    #[inline]
    pub fn is_minor(function: &Text) -> bool {
        [Self::STEP, Self::SLEEP].map(str::as_bytes).contains(&function.as_bytes())
    }

    #[inline]
    pub fn terms(&self) -> Option<&Shared<Terms>> {
        self.options.as_ref()?.terms.as_ref()
    }

    #[inline]
    pub fn task(&self) -> Option<&Task> {
        self.open.as_ref()?.task.as_ref()
    }

    /// The task, if it is offered or leased. Then the engine must keep time for it.
    #[inline]
    pub fn live_task(&self) -> Option<&Task> {
        let is_live = |task: &&Task| task.state != TaskState::Waiting;
        self.task().filter(is_live).filter(|_| self.returned.is_none() && !self.is_suspended())
    }

    pub fn is_offered(&self) -> bool {
        self.live_task().is_some_and(|task| task.state == TaskState::Offered)
    }

    pub fn is_held_at(&self, version: u64) -> bool {
        self.live_task()
            .is_some_and(|task| task.version == version && task.state != TaskState::Offered)
    }

    /// The deadline of an open promise that has not settled.
    #[inline]
    pub fn deadline(&self) -> Option<Millis> {
        self.terms().filter(|_| self.returned.is_none()).map(|terms| terms.deadline)
    }

    pub fn snapshot(&self, key: &Key) -> Option<Snapshot> {
        let (open, terms) = (self.open.as_ref()?, self.terms()?.clone());
        let settled =
            |outcome| Settlement { outcome, time: self.now, wrapping: open.wrapping.clone() };
        Some(Snapshot {
            key: key.clone(),
            created: self.started,
            input: self.input.clone(),
            terms,
            settlement: self.returned.clone().map(settled),
        })
    }
}

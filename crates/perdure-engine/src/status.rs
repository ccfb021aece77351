//! A run or an entity as an observer sees it.

use std::time::{Duration, SystemTime};

use perdure_core::{CallId, Key, Kind, Millis, Payload, Pending, Run, Stage, WHOLE_RUN};

/// The most pending calls that one status lists.
const LISTED_CALLS: usize = 100;

/// Where a run stands. Everything in it is durable, except how long things have been under way.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The run's id.
    pub id: String,
    /// The name of its function. A standalone promise has none.
    pub function: String,
    /// The version of the function that it runs.
    pub version: u32,
    /// Whether it is running, stopped or finished.
    pub state: RunState,
    /// When it was started.
    pub started: SystemTime,
    /// The tags that it was started with.
    pub tags: Vec<String>,
    /// How many calls it has made.
    pub calls: u64,
    /// Roughly the size of its journal.
    pub journal_bytes: u64,
    /// How many calls have not settled.
    pub pending_count: usize,
    /// Up to 100 unsettled calls: failing steps first, then the oldest.
    pub pending: Vec<PendingCall>,
    /// How many signals it has been sent and has not taken.
    pub unread_signals: usize,
    /// Why it last refused a signal or a promise's value.
    pub last_refusal: Option<String>,
    /// Set while the function is computing or blocking, to how long it has not awaited.
    pub busy_for: Option<Duration>,
}

/// The stage of a run's life.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunState {
    /// Not begun: it waits for a time, or else for a limit. Also an unsettled standalone promise.
    Pending {
        /// The time at which it starts, or the promise times out.
        until: Option<SystemTime>,
    },
    /// Working or waiting.
    Running,
    /// Held by a client, until it is resumed.
    Suspended,
    /// Stopped for an operator, with nothing lost.
    Parked {
        /// The call and the cause.
        reason: String,
    },
    /// Finished with a value.
    Completed,
    /// Finished with an error.
    Failed {
        /// The error's message.
        error: String,
    },
    /// Finished because it was cancelled.
    Cancelled,
    /// Finished because it was terminated.
    Terminated {
        /// The reason that was given, in a sentence.
        reason: String,
    },
}

/// A call that has not settled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PendingCall {
    /// The call's position in its run, from zero.
    pub position: u64,
    /// What it waits for.
    pub waiting: Waiting,
}

/// What an unsettled call waits for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Waiting {
    /// A step to succeed.
    #[non_exhaustive]
    Step {
        /// The step's name.
        name: String,
        /// How many attempts have failed.
        failures: u32,
        /// The error of the last of them.
        last_error: Option<String>,
        /// When the next attempt is due, unless one is under way.
        retry_at: Option<SystemTime>,
        /// How long the attempt has been under way, if one is.
        running_for: Option<Duration>,
    },
    /// A step's limit to let it start.
    #[non_exhaustive]
    Limit {
        /// The step's name.
        name: String,
    },
    /// Another run, or a standalone promise.
    #[non_exhaustive]
    Run {
        /// Its id. It has a status of its own.
        id: String,
    },
    /// An entity to run an operation.
    #[non_exhaustive]
    Entity {
        /// The entity's type and key, as in `Account/alice`.
        entity: String,
        /// The id of the run that has it locked.
        holder: Option<String>,
    },
    /// An entity's lock.
    #[non_exhaustive]
    Lock {
        /// The entity's type and key.
        entity: String,
        /// The id of the run that has it locked.
        holder: Option<String>,
    },
    /// A client to settle a named promise.
    #[non_exhaustive]
    Promise {
        /// The promise's name.
        name: String,
    },
    /// The next signal of a name.
    #[non_exhaustive]
    Signal {
        /// That name.
        name: String,
    },
    /// A time to come.
    #[non_exhaustive]
    Sleep {
        /// That time.
        until: SystemTime,
    },
}

/// Where an entity stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EntityStatus<T> {
    /// Its state, unless it has none yet or was deleted.
    pub state: Option<T>,
    /// The id of the run that has it locked.
    pub holder: Option<String>,
    /// How many operations wait: for the holder, for their time, or for it to resume.
    pub backlog: usize,
    /// The error of the last signal that failed.
    pub last_error: Option<String>,
    /// Why it is parked, if it is.
    pub parked: Option<String>,
}

impl Status {
    pub(crate) fn of(
        key: &Key,
        run: &Run,
        busy_for: Option<Duration>,
        running_for: impl Fn(CallId) -> Option<Duration>,
    ) -> Self {
        let is_failing =
            |call: &Pending| matches!(call, Pending::Step(step) if step.failing.is_some());
        let failing = run.pending.iter().filter(|(_, call)| is_failing(call));
        let others = run.pending.iter().filter(|(_, call)| !is_failing(call));
        let listed = failing.chain(others).take(LISTED_CALLS).map(|(position, call)| PendingCall {
            position,
            waiting: waiting(run, position, call, running_for(position)),
        });
        let mail = run.extra.as_ref().map(|extra| &extra.mail);
        Self {
            id: key.id().into_owned(),
            function: run.function.to_string(),
            version: run.version(),
            state: state(run),
            started: moment(run.started),
            tags: run.options().tags.iter().map(ToString::to_string).collect(),
            calls: run.calls,
            journal_bytes: run.journal.length(),
            pending_count: run.pending.len(),
            pending: listed.collect(),
            unread_signals: mail.map_or(0, |mail| mail.unread_signals()),
            last_refusal: mail.and_then(|mail| mail.last_refusal.clone()),
            busy_for,
        }
    }
}

fn state(run: &Run) -> RunState {
    let failure = run.returned.as_ref().and_then(|outcome| outcome.as_ref().err());
    let error = failure.map(|failure| failure.message.clone()).unwrap_or_default();
    match run.stage() {
        Stage::Pending => {
            let until = run.extra.as_ref().and_then(|extra| extra.deadlines.get(WHOLE_RUN));
            RunState::Pending { until: until.map(moment) }
        }
        Stage::Running => RunState::Running,
        Stage::Suspended => RunState::Suspended,
        Stage::Parked => RunState::Parked { reason: parked(run).unwrap_or_default() },
        Stage::Completed => RunState::Completed,
        Stage::Failed => RunState::Failed { error },
        Stage::Cancelled => RunState::Cancelled,
        Stage::Terminated => RunState::Terminated { reason: error },
    }
}

fn parked(run: &Run) -> Option<String> {
    run.parked.as_ref().map(|parked| parked.reason.clone())
}

fn waiting(run: &Run, position: CallId, call: &Pending, running_for: Option<Duration>) -> Waiting {
    match call {
        Pending::Step(step) if step.awaits_permit && call.due().is_none() => {
            Waiting::Limit { name: step.name.to_string() }
        }
        Pending::Step(step) => Waiting::Step {
            name: step.name.to_string(),
            failures: step.failures(),
            last_error: step.failing.as_ref().map(|failing| failing.last_error.clone()),
            retry_at: call.due().map(moment),
            running_for,
        },
        Pending::Remote { to, .. } if to.kind() == Kind::Run => {
            Waiting::Run { id: to.id().into_owned() }
        }
        Pending::Remote { to, .. } => {
            Waiting::Entity { entity: to.id().into_owned(), holder: None }
        }
        Pending::Lock => {
            let awaited = run.claim(position).and_then(|claim| claim.awaited());
            Waiting::Lock {
                entity: awaited.map(|key| key.id().into_owned()).unwrap_or_default(),
                holder: None,
            }
        }
        Pending::Receive(topic) if topic.is_promise => {
            Waiting::Promise { name: topic.name.to_string() }
        }
        Pending::Receive(topic) => Waiting::Signal { name: topic.name.to_string() },
        Pending::Sleep { until } => Waiting::Sleep { until: moment(*until) },
    }
}

impl EntityStatus<Payload> {
    pub(crate) fn of(run: &Run) -> Self {
        let entity = run.entity.as_deref();
        Self {
            state: Some(run.input.clone()).filter(|state| !state.is_empty()),
            holder: entity.and_then(|entity| Some(entity.holder.as_ref()?.run.id().into_owned())),
            backlog: entity.map_or(0, |entity| entity.backlog),
            last_error: entity.and_then(|entity| entity.last_error.clone()),
            parked: parked(run),
        }
    }

    /// The same, with the state as another type.
    #[doc(hidden)]
    pub fn with_state<T>(self, state: Option<T>) -> EntityStatus<T> {
        let Self { holder, backlog, last_error, parked, .. } = self;
        EntityStatus { state, holder, backlog, last_error, parked }
    }
}

impl<T> Default for EntityStatus<T> {
    fn default() -> Self {
        Self { state: None, holder: None, backlog: 0, last_error: None, parked: None }
    }
}

pub fn moment(time: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time)
}

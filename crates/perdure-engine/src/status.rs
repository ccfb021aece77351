//! A run or an entity as an observer sees it.

use std::time::{Duration, SystemTime};

use minicbor::{Decode, Encode};
use perdure_core::{CallId, Key, Kind, Millis, Payload, Pending, Run, Stage, TaskState, WHOLE_RUN};

/// The most pending calls that one status lists.
const LISTED_CALLS: usize = 100;

/// Where a run stands. Everything in it is durable, except how long things have been under way.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Status {
    /// The run's id.
    #[n(0)]
    pub id: String,

    /// The name of its function. A standalone promise has none.
    #[n(1)]
    pub function: String,

    /// The version of the function that it runs.
    #[n(2)]
    pub version: u32,

    /// Whether it is running, stopped or finished.
    #[n(3)]
    pub state: RunState,

    /// When it was started.
    #[n(4)]
    pub started: SystemTime,

    /// The tags that it was started with.
    #[n(5)]
    pub tags: Vec<String>,

    /// How many calls it has made.
    #[n(6)]
    pub calls: u64,

    /// Roughly the size of its journal.
    #[n(7)]
    pub journal_bytes: u64,

    /// How many calls have not settled.
    #[n(8)]
    pub pending_count: usize,

    /// Up to 100 unsettled calls: failing steps first, then the oldest.
    #[n(9)]
    pub pending: Vec<PendingCall>,

    /// How many signals it has been sent and has not taken.
    #[n(10)]
    pub unread_signals: usize,

    /// Why it last refused a signal or a promise's value.
    #[n(11)]
    pub last_refusal: Option<String>,

    /// Set while the function is computing or blocking, to how long it has not awaited.
    #[n(12)]
    pub busy_for: Option<Duration>,

    /// Set while some of its work waits because no worker can do it, to a sentence that says which.
    #[n(13)]
    pub needs_worker: Option<String>,
    /// Its input as JSON, cut short after 200 bytes.
    #[n(14)]
    pub input: String,

    /// Where its task stands, if it is one of the Resonate protocol and has not finished.
    #[n(15)]
    pub task: Option<String>,
}

/// The stage of a run's life.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
#[cbor(flat)]
pub enum RunState {
    /// Not begun: it waits for a time, or else for a limit. Also an unsettled standalone promise.
    #[n(0)]
    Pending {
        /// The time at which it starts, or the promise times out.
        #[n(0)]
        until: Option<SystemTime>,
    },

    /// Working or waiting.
    #[n(1)]
    Running,

    /// Held by a client, until it is resumed.
    #[n(2)]
    Suspended,

    /// Stopped for an operator, with nothing lost.
    #[n(3)]
    Parked {
        /// The call and the cause.
        #[n(0)]
        reason: String,
    },

    /// Finished with a value.
    #[n(4)]
    Completed,

    /// Finished with an error.
    #[n(5)]
    Failed {
        /// The error's message.
        #[n(0)]
        error: String,
    },

    /// Finished because it was cancelled.
    #[n(6)]
    Cancelled,

    /// Finished because it was terminated.
    #[n(7)]
    Terminated {
        /// The reason that was given, in a sentence.
        #[n(0)]
        reason: String,
    },
}

/// A call that has not settled.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct PendingCall {
    /// The call's position in its run, from zero.
    #[n(0)]
    pub position: u64,

    /// What it waits for.
    #[n(1)]
    pub waiting: Waiting,
}

/// What an unsettled call waits for.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
#[cbor(flat)]
pub enum Waiting {
    /// A step to succeed.
    #[non_exhaustive]
    #[n(0)]
    Step {
        /// The step's name.
        #[n(0)]
        name: String,

        /// How many attempts have failed.
        #[n(1)]
        failures: u32,

        /// The error of the last of them.
        #[n(2)]
        last_error: Option<String>,

        /// When the next attempt is due, unless one is under way.
        #[n(3)]
        retry_at: Option<SystemTime>,

        /// How long the attempt has been under way, if one is.
        #[n(4)]
        running_for: Option<Duration>,

        /// The name of the worker that has that attempt.
        #[n(5)]
        worker: Option<String>,
    },

    /// A worker that has the step, and is in its group.
    #[non_exhaustive]
    #[n(1)]
    Worker {
        /// The step's name.
        #[n(0)]
        name: String,

        /// The group that the call named.
        #[n(1)]
        group: Option<String>,
    },

    /// A step's limit to let it start.
    #[non_exhaustive]
    #[n(2)]
    Limit {
        /// The step's name.
        #[n(0)]
        name: String,
    },

    /// Another run, or a standalone promise.
    #[non_exhaustive]
    #[n(3)]
    Run {
        /// Its id. It has a status of its own.
        #[n(0)]
        id: String,
    },

    /// An entity to run an operation.
    #[non_exhaustive]
    #[n(4)]
    Entity {
        /// The entity's type and key, as in `Account/alice`.
        #[n(0)]
        entity: String,

        /// The id of the run that has it locked.
        #[n(1)]
        holder: Option<String>,
    },

    /// An entity's lock.
    #[non_exhaustive]
    #[n(5)]
    Lock {
        /// The entity's type and key.
        #[n(0)]
        entity: String,

        /// The id of the run that has it locked.
        #[n(1)]
        holder: Option<String>,
    },

    /// A client to settle a named promise.
    #[non_exhaustive]
    #[n(6)]
    Promise {
        /// The promise's name.
        #[n(0)]
        name: String,
    },

    /// The next signal of a name.
    #[non_exhaustive]
    #[n(7)]
    Signal {
        /// That name.
        #[n(0)]
        name: String,
    },

    /// A time to come.
    #[non_exhaustive]
    #[n(8)]
    Sleep {
        /// That time.
        #[n(0)]
        until: SystemTime,
    },
}

/// Where an entity stands.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct EntityStatus<T> {
    /// Its state, unless it has none yet or was deleted.
    #[n(0)]
    pub state: Option<T>,

    /// The id of the run that has it locked.
    #[n(1)]
    pub holder: Option<String>,

    /// How many operations wait: for the holder, for their time, or for it to resume.
    #[n(2)]
    pub backlog: usize,

    /// The error of the last signal that failed.
    #[n(3)]
    pub last_error: Option<String>,

    /// Why it is parked, if it is.
    #[n(4)]
    pub parked: Option<String>,

    /// Whether its operations wait because no worker has its type.
    #[n(5)]
    pub needs_worker: bool,
}

/// A worker that is connected.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// The name that it gave.
    #[n(0)]
    pub name: String,

    /// When it connected.
    #[n(1)]
    pub since: SystemTime,

    /// The groups that it is in.
    #[n(2)]
    pub groups: Vec<String>,

    /// The names and versions of its functions.
    #[n(3)]
    pub functions: Vec<(String, u32)>,

    /// The names of its steps.
    #[n(4)]
    pub steps: Vec<String>,

    /// The names of its types of entity.
    #[n(5)]
    pub entities: Vec<String>,

    /// How many steps it is running.
    #[n(6)]
    pub running_steps: usize,

    /// How many it runs at most.
    #[n(7)]
    pub max_steps: usize,

    /// Whether it takes no new work, because it is about to stop.
    #[n(8)]
    pub is_draining: bool,
}

/// Where a step that is due stands.
pub(crate) enum Whereabouts {
    Waiting,
    Stranded,
    /// For this long, and on this worker.
    Running(Duration, Option<String>),
}

impl Status {
    pub(crate) fn of(
        key: &Key,
        run: &Run,
        busy_for: Option<Duration>,
        needs_worker: Option<String>,
        whereabouts: impl Fn(CallId) -> Whereabouts,
    ) -> Self {
        let is_failing =
            |call: &Pending| matches!(call, Pending::Step(step) if step.failing.is_some());
        let failing = run.pending.iter().filter(|(_, call)| is_failing(call));
        let others = run.pending.iter().filter(|(_, call)| !is_failing(call));
        let listed = failing.chain(others).take(LISTED_CALLS).map(|(position, call)| PendingCall {
            position,
            waiting: waiting(run, position, call, whereabouts(position)),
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
            needs_worker,
            input: run.input.to_string(),
            task: describe_task(run).filter(|_| run.returned.is_none()),
        }
    }
}

fn state(run: &Run) -> RunState {
    let failure = run.returned.as_ref().and_then(|outcome| outcome.as_ref().err());
    let error = failure.map(|failure| failure.message.clone()).unwrap_or_default();
    match run.stage() {
        Stage::Pending => {
            let until = run.extra.as_ref().and_then(|extra| extra.deadlines.get(WHOLE_RUN));
            RunState::Pending { until: until.or(run.deadline()).map(moment) }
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

pub(crate) fn describe_task(run: &Run) -> Option<String> {
    let (task, terms) = run.task().zip(run.terms())?;
    let state = match &task.state {
        _ if run.returned.is_some() => "fulfilled".into(),
        _ if run.is_suspended() => "halted".into(),
        _ if terms.is_timer => "a timer".into(),
        TaskState::Offered => "pending".into(),
        TaskState::Leased(lease) => format!("acquired by {:?}", lease.holder.to_string()),
        TaskState::Waiting => "suspended".into(),
    };
    Some(format!("{state}, at version {}", task.version))
}

fn parked(run: &Run) -> Option<String> {
    run.parked.as_ref().map(|parked| parked.reason.clone())
}

fn waiting(run: &Run, position: CallId, call: &Pending, whereabouts: Whereabouts) -> Waiting {
    let (running_for, worker) = match (whereabouts, call) {
        (Whereabouts::Stranded, Pending::Step(step)) => {
            let group = step.options().group.as_ref().map(ToString::to_string);
            return Waiting::Worker { name: step.name.to_string(), group };
        }
        (Whereabouts::Running(age, worker), _) => (Some(age), worker),
        _ => (None, None),
    };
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
            worker,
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
            Waiting::Promise { name: topic.shown_name() }
        }
        Pending::Receive(topic) => Waiting::Signal { name: topic.name.to_string() },
        Pending::Sleep { until } => Waiting::Sleep { until: moment(*until) },
    }
}

impl EntityStatus<Payload> {
    pub(crate) fn of(run: &Run, needs_worker: bool) -> Self {
        let entity = run.entity.as_deref();
        Self {
            state: Some(run.input.clone()).filter(|state| !state.is_empty()),
            holder: entity.and_then(|entity| Some(entity.holder.as_ref()?.run.id().into_owned())),
            backlog: entity.map_or(0, |entity| entity.backlog),
            last_error: entity.and_then(|entity| entity.last_error.clone()),
            parked: parked(run),
            needs_worker,
        }
    }

    /// The same, with the state as another type.
    #[doc(hidden)]
    pub fn with_state<T>(self, state: Option<T>) -> EntityStatus<T> {
        let Self { holder, backlog, last_error, parked, needs_worker, .. } = self;
        EntityStatus { state, holder, backlog, last_error, parked, needs_worker }
    }
}

impl<T> Default for EntityStatus<T> {
    fn default() -> Self {
        Self {
            state: None,
            holder: None,
            backlog: 0,
            last_error: None,
            parked: None,
            needs_worker: false,
        }
    }
}

pub fn moment(time: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time)
}

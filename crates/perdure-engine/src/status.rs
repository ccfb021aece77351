//! A run as an observer sees it.

use std::time::{Duration, SystemTime};

use perdure_core::{Key, Millis, Pending, Run};

/// The most pending calls that one status lists.
const LISTED_CALLS: usize = 100;

/// Where a run stands. Everything in it is durable, except [`busy_for`](Self::busy_for).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The run's id.
    pub id: String,
    /// The name of its function.
    pub function: String,
    /// Whether it is running, parked or finished.
    pub state: RunState,
    /// When it was started.
    pub started: SystemTime,
    /// How many calls it has made.
    pub calls: u64,
    /// How many of those have not settled.
    pub pending_count: usize,
    /// Up to 100 unsettled calls: failing steps first, then the oldest.
    pub pending: Vec<PendingCall>,
    /// Set while the function is computing or blocking, to how long it has not awaited.
    pub busy_for: Option<Duration>,
}

/// The stage of a run's life.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunState {
    /// Working or waiting.
    Running,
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
    },
    /// A child run to finish.
    #[non_exhaustive]
    Run {
        /// The child's id, which has a status of its own.
        id: String,
    },
    /// A time to come.
    #[non_exhaustive]
    Sleep {
        /// That time.
        until: SystemTime,
    },
}

impl Status {
    pub(crate) fn of(key: &Key, run: &Run, busy_for: Option<Duration>) -> Self {
        let state = match (run.outcome(), &run.parked) {
            (Some(Ok(_)), _) => RunState::Completed,
            (Some(Err(failure)), _) => match failure.kind {
                perdure_core::FailureKind::Cancelled => RunState::Cancelled,
                _ => RunState::Failed { error: failure.message.clone() },
            },
            (None, Some(parked)) => RunState::Parked { reason: parked.reason.clone() },
            (None, None) => RunState::Running,
        };
        let is_failing =
            |call: &Pending| matches!(call, Pending::Step(step) if step.failing.is_some());
        let failing = run.pending.iter().filter(|(_, call)| is_failing(call));
        let others = run.pending.iter().filter(|(_, call)| !is_failing(call));
        let listed = failing.chain(others).take(LISTED_CALLS);
        Self {
            id: key.id().into_owned(),
            function: run.function.to_string(),
            state,
            started: moment(run.started),
            calls: run.calls,
            pending_count: run.pending.len(),
            pending: listed
                .map(|(position, call)| PendingCall { position, waiting: waiting(call) })
                .collect(),
            busy_for,
        }
    }
}

fn waiting(call: &Pending) -> Waiting {
    match call {
        Pending::Step(step) => Waiting::Step {
            name: step.name.to_string(),
            failures: step.failures(),
            last_error: step.failing.as_ref().map(|failing| failing.last_error.clone()),
            retry_at: call.due().map(moment),
        },
        Pending::Child { run, .. } => Waiting::Run { id: run.id().into_owned() },
        Pending::Sleep { until } => Waiting::Sleep { until: moment(*until) },
    }
}

fn moment(time: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time)
}

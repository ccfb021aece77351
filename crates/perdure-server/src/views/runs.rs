//! Runs.

use std::time::Duration;

use perdure_sdk::{Client, ErrorKind, Result, RunState, Start, Status, Waiting};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Failure, Moment, Span, Value};

/// A random id, for a run that was given none.
pub fn new_id() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}

mirror! {
    /// The stage of a run's life.
    Stage { Pending, Running, Suspended, Parked, Completed, Failed, Cancelled, Terminated }
}

/// What can be set on a start.
pub struct RunOptions<'a> {
    pub tags: &'a [String],
    pub tenant: &'a Option<String>,
    pub priority: Option<i8>,
    pub group: &'a Option<String>,
    pub at: Option<Moment>,
    pub after: Option<Span>,
}

impl RunOptions<'_> {
    pub fn apply<T>(&self, mut start: Start<T>) -> Start<T> {
        start = self.tags.iter().fold(start, Start::tag);
        start = self.tenant.iter().fold(start, Start::tenant);
        start = self.priority.into_iter().fold(start, Start::priority);
        start = self.group.iter().fold(start, Start::group);
        start = self.at.into_iter().map(|Moment(time)| time).fold(start, Start::at);
        self.after.into_iter().map(|Span(delay)| delay).fold(start, Start::after)
    }
}

/// How a run has ended. One that has not has only its id.
#[derive(Debug, Serialize, ToSchema)]
pub struct Outcome {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

impl Outcome {
    pub fn unfinished(id: String) -> Self {
        Self { id, stage: None, result: None, error: None }
    }

    pub async fn within(client: &Client, id: String, wait: Duration) -> Result<Self> {
        let result = match tokio::time::timeout(wait, client.result(&id)).await {
            Ok(result) => result,
            // However short the wait, one that has stopped says so.
            Err(_) if RunStatus::has_stopped(&client.status(&id).await?) => {
                client.result(&id).await
            }
            Err(_) => return Ok(Self::unfinished(id)),
        };
        Self::of(id, result)
    }

    /// The error is one that says nothing of how the run has ended.
    pub fn of(id: String, result: Result<Value>) -> Result<Self> {
        let error = match result {
            Ok(value) => {
                return Ok(Self {
                    id,
                    stage: Some(Stage::Completed),
                    result: Some(value),
                    error: None,
                });
            }
            Err(error) => error,
        };
        let stage = match error.kind() {
            ErrorKind::Failed | ErrorKind::TimedOut | ErrorKind::OutcomeUnknown => Stage::Failed,
            ErrorKind::Cancelled => Stage::Cancelled,
            ErrorKind::Terminated => Stage::Terminated,
            _ => return Err(error),
        };
        Ok(Self { id, stage: Some(stage), result: None, error: Some(Failure::from(&error)) })
    }
}

/// Where a run stands.
#[derive(Debug, Serialize, ToSchema)]
pub struct RunStatus {
    pub id: String,
    /// Empty for a standalone promise.
    pub function: String,
    /// Absent until a worker has said which is the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    pub stage: Stage,
    pub started: Moment,
    pub tags: Vec<String>,
    /// Its input as JSON, cut short after 200 bytes.
    pub input_preview: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// When a pending run begins, or a standalone promise times out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Moment>,
    /// Why it is parked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked: Option<String>,
    /// Which worker it waits for, if there is none that can do its work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_worker: Option<String>,
    /// Where its task stands, if it is one of the Resonate protocol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// How long its function has been computing or blocking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_for: Option<Span>,
    pub calls: u64,
    pub journal_bytes: u64,
    pub pending_count: usize,
    /// Up to 100 unsettled calls: failing steps first, then the oldest.
    pub pending: Vec<PendingCall>,
    pub unread_signals: usize,
    /// Why it last refused a signal or a promise's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_refusal: Option<String>,
}

/// A call that has not settled.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct PendingCall {
    pub position: u64,
    /// One of `step`, `worker`, `limit`, `run`, `entity`, `lock`, `promise`, `signal` and `sleep`.
    pub waits_for: &'static str,
    /// Of the step, the run, the entity, the promise or the signal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// How many attempts have failed, and the error of the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When the sleep ends, or the next attempt is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_for: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The run that has the entity locked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
}

impl RunStatus {
    /// With its result, if it has finished.
    pub async fn fetch(client: &Client, id: &str) -> Result<Self> {
        let status = client.status(id).await?;
        let (stage, until, parked) = match &status.state {
            RunState::Pending { until } => (Stage::Pending, until.map(Moment), None),
            RunState::Parked { reason } => (Stage::Parked, None, Some(reason.clone())),
            RunState::Suspended => (Stage::Suspended, None, None),
            _ => (Stage::Running, None, None),
        };
        let outcome = match Self::has_stopped(&status) && parked.is_none() {
            true => Outcome::of(status.id.clone(), client.result(id).await)?,
            false => Outcome::unfinished(status.id.clone()),
        };
        let Status {
            function,
            version,
            started,
            tags,
            input,
            needs_worker,
            task,
            busy_for,
            calls,
            journal_bytes,
            pending_count,
            pending,
            unread_signals,
            last_refusal,
            ..
        } = status;
        Ok(Self {
            id: outcome.id,
            version: Some(version)
                .filter(|version| *version != perdure_core::ANY_VERSION && !function.is_empty()),
            function,
            stage: outcome.stage.unwrap_or(stage),
            started: Moment(started),
            tags,
            input_preview: input,
            result: outcome.result,
            error: outcome.error,
            until,
            parked,
            needs_worker,
            task,
            busy_for: busy_for.map(Span),
            calls,
            journal_bytes,
            pending_count,
            pending: pending.into_iter().map(Into::into).collect(),
            unread_signals,
            last_refusal,
        })
    }

    /// Whether a wait for its result would end at once.
    fn has_stopped(status: &Status) -> bool {
        !matches!(status.state, RunState::Pending { .. } | RunState::Running | RunState::Suspended)
    }
}

impl From<perdure_sdk::PendingCall> for PendingCall {
    fn from(call: perdure_sdk::PendingCall) -> Self {
        let unnamed = |waits_for| Self { position: call.position, waits_for, ..Self::default() };
        let named = |waits_for, name| Self { name: Some(name), ..unnamed(waits_for) };
        match call.waiting {
            Waiting::Step { name, failures, last_error, retry_at, running_for, worker, .. } => {
                Self {
                    failures: Some(failures),
                    last_error,
                    until: retry_at.map(Moment),
                    running_for: running_for.map(Span),
                    worker,
                    ..named("step", name)
                }
            }
            Waiting::Worker { name, group, .. } => Self { group, ..named("worker", name) },
            Waiting::Limit { name, .. } => named("limit", name),
            Waiting::Run { id, .. } => named("run", id),
            Waiting::Entity { entity, holder, .. } => Self { holder, ..named("entity", entity) },
            Waiting::Lock { entity, holder, .. } => Self { holder, ..named("lock", entity) },
            Waiting::Promise { name, .. } => named("promise", name),
            Waiting::Signal { name, .. } => named("signal", name),
            Waiting::Sleep { until, .. } => Self { until: Some(Moment(until)), ..unnamed("sleep") },
            _ => unnamed("other"),
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Progress {
    pub progress: Option<Value>,
}

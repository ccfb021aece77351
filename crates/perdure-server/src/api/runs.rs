//! Starting, watching and stopping runs.

use std::time::Duration;

use axum::Json;
use http::StatusCode;
use perdure_sdk::Start;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::input::{Body, Idempotency, Path, Query, Wait};
use super::{Answer, ApiError, Done, done};
use crate::access::{Actor, Operator, Reader};
use crate::views::{Journal, Moment, Outcome, Progress, RunOptions, RunStatus, Span, Value};

type Ended = Result<(StatusCode, Json<Outcome>), ApiError>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `function`")]
pub(super) struct NewRun {
    /// The name of the function. Its latest version runs.
    function: String,
    /// The default is the `Idempotency-Key`, or else a random one.
    id: Option<String>,
    /// Several parameters are an array, and none is `null`.
    input: Option<Value>,
    #[serde(default)]
    tags: Vec<String>,
    tenant: Option<String>,
    priority: Option<i8>,
    /// Only a worker in this group runs it.
    group: Option<String>,
    /// When it begins.
    at: Option<Moment>,
    /// How long from now it begins.
    after: Option<Span>,
    /// A signal for the run, which is then started only if it does not exist.
    signal: Option<NewSignal>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `name` and `value`")]
struct NewSignal {
    name: String,
    value: Option<Value>,
}

impl NewRun {
    fn options(&self) -> RunOptions<'_> {
        let Self { tags, tenant, priority, group, at, after, .. } = self;
        RunOptions { tags, tenant, priority: *priority, group, at: *at, after: *after }
    }
}

/// Starts a run, or attaches to the one with that id, and may wait for its result.
#[utoipa::path(
    post, path = "/v1/runs", tag = "runs",
    params(Wait, Idempotency),
    request_body = NewRun,
    responses(
        (status = 200, description = "It has finished within `wait`.", body = Outcome),
        (status = 202, description = "Its start is durable.", body = Outcome),
    ),
)]
pub(super) async fn start_run(
    Actor(client): Actor,
    Query(Wait { wait }): Query<Wait>,
    idempotency: Idempotency,
    mut body: Body<NewRun>,
) -> Ended {
    let run = &mut body.value;
    if run.at.is_some() && run.after.is_some() {
        return Err(ApiError::invalid("a run begins either `at` a time or `after` a while"));
    }
    let id =
        run.id.take().or_else(|| idempotency.key.clone()).map_or_else(crate::views::new_id, Ok)?;
    let start =
        || run.options().apply(client.start_by_name::<Value>(&id, &run.function, &run.input));
    match (&run.signal, wait) {
        (Some(NewSignal { name, value }), _) => {
            let request_id = idempotency.request_id(name);
            request_id.iter().fold(start().signal(name, value), Start::request_id).await?;
            if let Some(Span(wait)) = wait {
                return ended(Outcome::within(&client, id, wait).await?);
            }
        }
        (None, Some(Span(wait))) => {
            if let Ok(result) = timeout(
                wait,
                run.options().apply(client.run_by_name(&id, &run.function, &run.input)),
            )
            .await
            {
                return ended(Outcome::of(id, result)?);
            }
            // The start itself may still be waiting for room.
            start().await?;
            return ended(Outcome::within(&client, id, Duration::ZERO).await?);
        }
        (None, None) => _ = start().await?,
    }
    ended(Outcome::unfinished(id))
}

fn ended(outcome: Outcome) -> Ended {
    Ok((if outcome.stage.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(outcome)))
}

/// Waits for a run's result, by default for 30 seconds.
#[utoipa::path(
    get, path = "/v1/runs/{id}/result", tag = "runs",
    params(("id" = String, Path), Wait),
    responses(
        (status = 200, description = "It has finished.", body = Outcome),
        (status = 202, description = "It has not finished yet.", body = Outcome),
    ),
)]
pub(super) async fn run_result(
    Reader(client): Reader,
    Path(id): Path<String>,
    Query(wait): Query<Wait>,
) -> Ended {
    ended(Outcome::within(&client, id, wait.or_default()).await?)
}

/// Tells where a run stands.
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "runs",
    params(("id" = String, Path)),
    responses((status = 200, description = "Its status.", body = RunStatus)),
)]
pub(super) async fn run_status(
    Reader(client): Reader,
    Path(id): Path<String>,
) -> Answer<RunStatus> {
    Ok(Json(RunStatus::fetch(&client, &id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct After {
    /// The `next` of the page before.
    after: Option<String>,
}

/// Reads a page of a run's journal.
#[utoipa::path(
    get, path = "/v1/runs/{id}/journal", tag = "runs",
    params(("id" = String, Path), After),
    responses((status = 200, description = "A page.", body = Journal)),
)]
pub(super) async fn run_journal(
    Reader(client): Reader,
    Path(id): Path<String>,
    Query(After { after }): Query<After>,
) -> Answer<Journal> {
    Ok(Json(client.journal(id, after.as_deref()).await?.into()))
}

/// Reads what a run has published last.
#[utoipa::path(
    get, path = "/v1/runs/{id}/progress", tag = "runs",
    params(("id" = String, Path)),
    responses((status = 200, description = "Its progress.", body = Progress)),
)]
pub(super) async fn run_progress(
    Reader(client): Reader,
    Path(id): Path<String>,
) -> Answer<Progress> {
    Ok(Json(Progress { progress: client.progress(id).await? }))
}

/// Asks a run to stop. Its function can clean up.
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", tag = "runs",
    params(("id" = String, Path)),
    responses((status = 204, description = "The request is durable.")),
)]
pub(super) async fn cancel_run(Actor(client): Actor, Path(id): Path<String>) -> Done {
    done(client.cancel(id).await)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `reason`")]
pub(super) struct Termination {
    reason: String,
}

/// Ends a run and its children at once. No more of their code runs.
#[utoipa::path(
    post, path = "/v1/runs/{id}/terminate", tag = "runs",
    params(("id" = String, Path)),
    request_body = Option<Termination>,
    responses((status = 204, description = "The request is durable.")),
)]
pub(super) async fn terminate_run(
    Operator(client): Operator,
    Path(id): Path<String>,
    body: Body<Option<Termination>>,
) -> Done {
    done(
        client
            .terminate(id, body.value.as_ref().map_or("no reason was given", |given| &given.reason))
            .await,
    )
}

/// Holds a run's function until it is resumed.
#[utoipa::path(
    post, path = "/v1/runs/{id}/suspend", tag = "runs",
    params(("id" = String, Path)),
    responses((status = 204, description = "It is suspended.")),
)]
pub(super) async fn suspend_run(Operator(client): Operator, Path(id): Path<String>) -> Done {
    done(client.suspend(id).await)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Resumption {
    /// Accepts that the calls recorded so far differ from the code.
    accept_changes: Option<bool>,
}

/// Lets a suspended run go on, and tries a parked one again.
#[utoipa::path(
    post, path = "/v1/runs/{id}/resume", tag = "runs",
    params(("id" = String, Path), Resumption),
    responses((status = 204, description = "It goes on.")),
)]
pub(super) async fn resume_run(
    Operator(client): Operator,
    Path(id): Path<String>,
    Query(how): Query<Resumption>,
) -> Done {
    done(if how.accept_changes == Some(true) {
        client.resume_accepting_changes(id).await
    } else {
        client.resume(id).await
    })
}

/// Removes a finished run, with its children.
#[utoipa::path(
    delete, path = "/v1/runs/{id}", tag = "runs",
    params(("id" = String, Path)),
    responses((status = 204, description = "It is gone.")),
)]
pub(super) async fn purge_run(Operator(client): Operator, Path(id): Path<String>) -> Done {
    done(client.purge(id).await)
}

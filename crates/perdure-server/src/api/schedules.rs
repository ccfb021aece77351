//! Schedules.

use axum::Json;

use super::input::{Body, Path};
use super::{Answer, Done, done};
use crate::access::{Actor, Reader};
use crate::views::{Plan, ScheduleIds, ScheduleStatus};

/// Lists the ids of all schedules, in order.
#[utoipa::path(
    get, path = "/v1/schedules", tag = "schedules",
    responses((status = 200, description = "The ids.", body = ScheduleIds)),
)]
pub(super) async fn list_schedules(Reader(client): Reader) -> Answer<ScheduleIds> {
    Ok(Json(ScheduleIds { schedules: client.schedules().await? }))
}

/// Tells where a schedule stands.
#[utoipa::path(
    get, path = "/v1/schedules/{id}", tag = "schedules",
    params(("id" = String, Path)),
    responses((status = 200, description = "Its status.", body = ScheduleStatus)),
)]
pub(super) async fn schedule_status(
    Reader(client): Reader,
    Path(id): Path<String>,
) -> Answer<ScheduleStatus> {
    Ok(Json(ScheduleStatus::fetch(&client, &id).await?))
}

/// Creates a schedule, or changes it.
#[utoipa::path(
    put, path = "/v1/schedules/{id}", tag = "schedules",
    params(("id" = String, Path)),
    request_body = Plan,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn set_schedule(
    Actor(client): Actor,
    Path(id): Path<String>,
    body: Body<Plan>,
) -> Done {
    done(body.value.set(&client, &id).await)
}

/// Removes a schedule. The runs that it has started go on.
#[utoipa::path(
    delete, path = "/v1/schedules/{id}", tag = "schedules",
    params(("id" = String, Path)),
    responses((status = 204, description = "It is gone.")),
)]
pub(super) async fn delete_schedule(Actor(client): Actor, Path(id): Path<String>) -> Done {
    done(client.delete_schedule(id).await)
}

/// Starts no more runs of a schedule until it is resumed.
#[utoipa::path(
    post, path = "/v1/schedules/{id}/pause", tag = "schedules",
    params(("id" = String, Path)),
    responses((status = 204, description = "It is paused.")),
)]
pub(super) async fn pause_schedule(Actor(client): Actor, Path(id): Path<String>) -> Done {
    done(client.pause_schedule(id).await)
}

/// Lets a paused schedule go on.
#[utoipa::path(
    post, path = "/v1/schedules/{id}/resume", tag = "schedules",
    params(("id" = String, Path)),
    responses((status = 204, description = "It goes on.")),
)]
pub(super) async fn resume_schedule(Actor(client): Actor, Path(id): Path<String>) -> Done {
    done(client.resume_schedule(id).await)
}

//! Entities, by the name of their type and their key.

use std::time::Duration;

use axum::Json;
use http::StatusCode;
use perdure_core::limits::MAX_PAGE_ROWS;
use perdure_sdk::{AnyEntity, Request};
use serde::Deserialize;
use utoipa::IntoParams;

use super::input::{Body, Idempotency, Path, Query, Wait};
use super::{Answer, ApiError, Done, done};
use crate::access::{Actor, Operator, Reader};
use crate::views::{EntityKeys, EntityStatus, Returned, Value};

const STATUS_WITHIN: Duration = Duration::from_secs(1);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    /// The size of a page, from 1 to 10,000. The default is 100.
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// Lists the keys of the entities of a type, in order.
#[utoipa::path(
    get, path = "/v1/entities/{type}", tag = "entities",
    params(("type" = String, Path), Paging),
    responses((status = 200, description = "A page.", body = EntityKeys)),
)]
pub(super) async fn list_entities(
    Reader(client): Reader,
    Path(name): Path<String>,
    Query(Paging { limit, after }): Query<Paging>,
) -> Answer<EntityKeys> {
    let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=MAX_PAGE_ROWS).contains(limit));
    let limit = limit.ok_or_else(|| {
        ApiError::invalid(format!("a page's limit must be from 1 to {MAX_PAGE_ROWS}"))
    })?;
    Ok(Json(EntityKeys::fetch(&client, &name, after.as_deref(), limit).await?))
}

/// Reads an entity's state, with who has it locked and what waits for it.
#[utoipa::path(
    get, path = "/v1/entities/{type}/{key}", tag = "entities",
    params(("type" = String, Path), ("key" = String, Path)),
    responses((status = 200, description = "Its status.", body = EntityStatus)),
)]
pub(super) async fn entity_status(
    Reader(client): Reader,
    Path((name, key)): Path<(String, String)>,
) -> Answer<EntityStatus> {
    Ok(Json(client.entity(&name, &key).status().await?.into()))
}

/// Removes an entity's state.
#[utoipa::path(
    delete, path = "/v1/entities/{type}/{key}", tag = "entities",
    params(("type" = String, Path), ("key" = String, Path), Wait),
    responses((status = 204, description = "It is gone.")),
)]
pub(super) async fn delete_entity(
    Operator(client): Operator,
    Path((name, key)): Path<(String, String)>,
    Query(wait): Query<Wait>,
) -> Done {
    let entity = client.entity(&name, &key);
    within(&wait, &entity, entity.delete()).await.map(|()| StatusCode::NO_CONTENT)
}

/// Calls an operation with the body as its input, and waits for its result, by default for 30 seconds.
#[utoipa::path(
    post, path = "/v1/entities/{type}/{key}/ask/{operation}", tag = "entities",
    params(("type" = String, Path), ("key" = String, Path), ("operation" = String, Path), Wait, Idempotency),
    request_body = Value,
    responses((status = 200, description = "It has run.", body = Returned)),
)]
pub(super) async fn ask_entity(
    Actor(client): Actor,
    Path((name, key, operation)): Path<(String, String, String)>,
    Query(wait): Query<Wait>,
    idempotency: Idempotency,
    body: Body<Value>,
) -> Answer<Returned> {
    let entity = client.entity(&name, &key);
    let call = idempotency
        .request_id(&operation)
        .iter()
        .fold(entity.ask(&operation, &body.value), Request::request_id);
    Ok(Json(Returned { result: within(&wait, &entity, call).await? }))
}

async fn within<T>(
    wait: &Wait,
    entity: &AnyEntity,
    operation: impl Future<Output = perdure_sdk::Result<T>>,
) -> Result<T, ApiError> {
    if let Ok(result) = tokio::time::timeout(wait.or_default(), operation).await {
        return Ok(result?);
    }
    let status = tokio::time::timeout(STATUS_WITHIN, entity.status::<Value>())
        .await
        .ok()
        .and_then(Result::ok)
        .unwrap_or_default();
    let why = match status.holder {
        _ if status.needs_worker => ", since no worker has the entity's type".into(),
        Some(holder) => format!(", since run {holder:?} has the entity locked"),
        None => String::new(),
    };
    let message = format!("the operation has not finished in time{why}; it may still run");
    Err(ApiError::new(StatusCode::GATEWAY_TIMEOUT, "timed_out", message))
}

/// Sends an operation one way, with the body as its input.
#[utoipa::path(
    post, path = "/v1/entities/{type}/{key}/send/{operation}", tag = "entities",
    params(("type" = String, Path), ("key" = String, Path), ("operation" = String, Path), Idempotency),
    request_body = Value,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn send_to_entity(
    Actor(client): Actor,
    Path((name, key, operation)): Path<(String, String, String)>,
    idempotency: Idempotency,
    body: Body<Value>,
) -> Done {
    idempotency.send(&operation, client.entity(&name, &key).send(&operation, &body.value)).await
}

/// Tries a parked entity again.
#[utoipa::path(
    post, path = "/v1/entities/{type}/{key}/resume", tag = "entities",
    params(("type" = String, Path), ("key" = String, Path)),
    responses((status = 204, description = "It goes on.")),
)]
pub(super) async fn resume_entity(
    Operator(client): Operator,
    Path((name, key)): Path<(String, String)>,
) -> Done {
    done(client.entity(&name, &key).resume().await)
}

//! Signals, promises and webhooks. The body of each is the value itself.

use std::sync::Arc;

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;

use super::input::{Body, Idempotency, Path};
use super::{Done, done};
use crate::Shared;
use crate::access::Actor;
use crate::views::{Span, Value};

/// Sends a run a signal.
#[utoipa::path(
    post, path = "/v1/runs/{id}/signals/{name}", tag = "signals",
    params(("id" = String, Path), ("name" = String, Path), Idempotency),
    request_body = Value,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn signal(
    Actor(client): Actor,
    Path((id, name)): Path<(String, String)>,
    idempotency: Idempotency,
    body: Body<Value>,
) -> Done {
    idempotency.send(&name, client.signal(id, &name, &body.value)).await
}

/// Gives a run's promise its value.
#[utoipa::path(
    post, path = "/v1/runs/{id}/promises/{name}/resolve", tag = "signals",
    params(("id" = String, Path), ("name" = String, Path), Idempotency),
    request_body = Value,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn resolve(
    Actor(client): Actor,
    Path((id, name)): Path<(String, String)>,
    idempotency: Idempotency,
    body: Body<Value>,
) -> Done {
    idempotency.send(&format!("resolve {name}"), client.resolve(id, &name, &body.value)).await
}

/// Gives a run's promise an error, which carries the value.
#[utoipa::path(
    post, path = "/v1/runs/{id}/promises/{name}/reject", tag = "signals",
    params(("id" = String, Path), ("name" = String, Path), Idempotency),
    request_body = Value,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn reject(
    Actor(client): Actor,
    Path((id, name)): Path<(String, String)>,
    idempotency: Idempotency,
    body: Body<Value>,
) -> Done {
    idempotency
        .send(&format!("reject {name}"), client.reject(id, &name, body.value.to_error()?))
        .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `timeout`")]
pub(super) struct NewPromise {
    /// It fails if it has not settled after this long.
    timeout: Option<Span>,
}

/// Creates a promise that belongs to no run, unless it exists. Its status and result are read as a run's.
#[utoipa::path(
    put, path = "/v1/promises/{id}", tag = "signals",
    params(("id" = String, Path)),
    request_body = Option<NewPromise>,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn create_promise(
    Actor(client): Actor,
    Path(id): Path<String>,
    body: Body<Option<NewPromise>>,
) -> Done {
    let promise = client.promise::<Value>(id);
    let timeout = body.value.and_then(|promise| promise.timeout);
    done(
        timeout
            .into_iter()
            .fold(promise, |promise, Span(timeout)| promise.timeout(timeout))
            .await
            .map(drop),
    )
}

/// Gives such a promise its value, and creates it if it is new.
#[utoipa::path(
    post, path = "/v1/promises/{id}/resolve", tag = "signals",
    params(("id" = String, Path), Idempotency),
    request_body = Value,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn resolve_promise(
    Actor(client): Actor,
    Path(id): Path<String>,
    idempotency: Idempotency,
    body: Body<Value>,
) -> Done {
    idempotency.send("resolve", client.find_or_create_promise(&id).await?.resolve(body.value)).await
}

/// Gives such a promise an error, and creates it if it is new.
#[utoipa::path(
    post, path = "/v1/promises/{id}/reject", tag = "signals",
    params(("id" = String, Path), Idempotency),
    request_body = Value,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn reject_promise(
    Actor(client): Actor,
    Path(id): Path<String>,
    idempotency: Idempotency,
    body: Body<Value>,
) -> Done {
    let error = body.value.to_error()?;
    idempotency
        .send("reject", client.find_or_create_promise::<Value>(&id).await?.reject(error))
        .await
}

/// Resolves the one promise that a run made this URL for. It needs no token.
#[utoipa::path(
    post, path = "/hooks/{secret}", tag = "signals",
    params(("secret" = String, Path)),
    request_body = Value,
    responses((status = 204, description = "It is durable.")),
)]
pub(super) async fn webhook(
    State(shared): State<Arc<Shared>>,
    Path(secret): Path<String>,
    body: Body<Value, true>,
) -> Done {
    done(shared.engine.resolve_webhook(&secret, &body.value).await)
}

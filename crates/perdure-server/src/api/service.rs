//! The server itself: its workers, its readiness and its figures.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;

use super::{Answer, ApiError};
use crate::Shared;
use crate::access::Reader;
use crate::views::Workers;

/// Lists the workers that are connected.
#[utoipa::path(
    get, path = "/v1/workers", tag = "server",
    responses((status = 200, description = "The oldest first.", body = Workers)),
)]
pub(super) async fn list_workers(Reader(client): Reader) -> Answer<Workers> {
    Ok(Json(client.workers().await?.into()))
}

/// Answers 200 while the engine serves. It needs no token.
#[utoipa::path(
    get, path = "/ready", tag = "server",
    responses((status = 200, description = "It serves.", body = String)),
)]
pub(super) async fn ready(State(shared): State<Arc<Shared>>) -> Result<&'static str, ApiError> {
    shared.check_engine().await.map(|()| "ready\n")
}

/// Answers 200 while the process listens, whatever its engine does. It needs no token.
#[utoipa::path(
    get, path = "/health", tag = "server",
    responses((status = 200, description = "It listens.", body = String)),
)]
pub(super) async fn health() -> &'static str {
    "alive\n"
}

/// Counts since the engine opened, in Prometheus's text format.
#[utoipa::path(
    get, path = "/metrics", tag = "server",
    responses((status = 200, description = "The counts.", body = String)),
)]
pub(super) async fn metrics(Reader(client): Reader) -> Result<String, ApiError> {
    let metrics = client.metrics().await?;
    let counters = [("commits", metrics.commits), ("log_bytes", metrics.log_bytes)];
    Ok(counters
        .map(|(name, count)| {
            format!("# TYPE perdure_{name}_total counter\nperdure_{name}_total {count}\n")
        })
        .concat())
}

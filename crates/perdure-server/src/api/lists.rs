//! Listing and counting runs.

use axum::Json;

use super::Answer;
use super::input::Query;
use crate::access::Reader;
use crate::views::{Conditions, Count, Runs};

/// Lists runs, the newest first.
#[utoipa::path(
    get, path = "/v1/runs", tag = "runs",
    params(Conditions),
    responses((status = 200, description = "A page.", body = Runs)),
)]
pub(super) async fn list_runs(
    Reader(client): Reader,
    Query(conditions): Query<Conditions>,
) -> Answer<Runs> {
    Ok(Json(client.list(&conditions.into()).await?.into()))
}

/// Counts runs.
#[utoipa::path(
    get, path = "/v1/count", tag = "runs",
    params(Conditions),
    responses((status = 200, description = "How many match.", body = Count)),
)]
pub(super) async fn count_runs(
    Reader(client): Reader,
    Query(conditions): Query<Conditions>,
) -> Answer<Count> {
    Ok(Json(Count { count: client.count(&conditions.into()).await? }))
}

//! Reads the parts of a request, within the limits, with errors that name what is wrong.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, FromRequestParts, Request};
use http::StatusCode;
use http::request::Parts;
use http_body_util::BodyExt;
use perdure_core::limits::MAX_PAYLOAD_BYTES;
use perdure_sdk::Sending;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use utoipa::IntoParams;

use super::ApiError;
use crate::Shared;

/// A payload, and room for what is around it.
const MAX_BODY_BYTES: usize = MAX_PAYLOAD_BYTES + (64 << 10);

/// Bodies over [`SMALL_BYTES`] share this much memory.
const BUDGET_BYTES: usize = 256 << 20;
const SMALL_BYTES: usize = 16 << 10;

const SLOWEST_BYTES_PER_SECOND: f64 = 16_384.0;

pub(crate) fn body_budget() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(BUDGET_BYTES))
}

/// A body of JSON, whatever its content type says. An empty one is `null`.
pub(super) struct Body<T, const LIMIT: usize = MAX_BODY_BYTES> {
    pub value: T,
    _room: Option<OwnedSemaphorePermit>,
}

impl<T: DeserializeOwned, const LIMIT: usize> FromRequest<Arc<Shared>> for Body<T, LIMIT> {
    type Rejection = ApiError;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Result<Self, ApiError> {
        let (mut body, began) = (request.into_body(), Instant::now());
        let (mut bytes, mut room) = (Vec::new(), None::<OwnedSemaphorePermit>);
        loop {
            let known = (bytes.len() as u64).saturating_add(body.size_hint().lower());
            if known > LIMIT as u64 {
                let message = format!(
                    "the body is at least {known} bytes long, and the limit is {LIMIT} bytes"
                );
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid", message));
            }
            let deadline = began
                + shared.read_timeout
                + Duration::from_secs_f64(bytes.len() as f64 / SLOWEST_BYTES_PER_SECOND);
            let too_slow = |_| {
                ApiError::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "invalid",
                    "the body came slower than the limit of 16 KiB a second",
                )
            };
            let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? else {
                break;
            };
            let data = frame
                .map_err(|error| ApiError::invalid(format!("the body cannot be read: {error}")))?
                .into_data()
                .unwrap_or_default();
            if bytes.len() + data.len() > SMALL_BYTES {
                let full = |_| {
                    ApiError::new(
                        StatusCode::TOO_MANY_REQUESTS,
                        "overloaded",
                        "the large requests under way have reached their limit of 256 MiB",
                    )
                };
                let more = shared
                    .body_budget
                    .clone()
                    .try_acquire_many_owned(data.len() as u32)
                    .map_err(full)?;
                match &mut room {
                    Some(room) => room.merge(more),
                    None => room = Some(more),
                }
            }
            bytes.extend_from_slice(&data);
        }
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let value = serde_json::from_slice(if json.is_empty() { b"null" } else { json });
        let what = |error: &serde_json::Error| {
            if error.is_data() { "does not fit" } else { "is not JSON" }
        };
        Ok(Self {
            value: value.map_err(|error| {
                ApiError::invalid(format!("the body {}: {error}", what(&error)))
            })?,
            _room: room,
        })
    }
}

pub(super) struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = serde_html_form::from_str(parts.uri.query().unwrap_or_default());
        query
            .map(Self)
            .map_err(|error| ApiError::invalid(format!("the query does not fit: {error}")))
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub(super) struct Idempotency {
    /// Makes a repeat of the request act once.
    #[param(rename = "Idempotency-Key", nullable = false)]
    pub key: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Idempotency {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let key = parts
            .headers
            .get("idempotency-key")
            .map(|key| String::from_utf8(key.as_bytes().into()));
        Ok(Self {
            key: key
                .transpose()
                .map_err(|_| ApiError::invalid("the Idempotency-Key is not UTF-8"))?,
        })
    }
}

impl Idempotency {
    /// A key may be used for several things at one run or entity, so `purpose` is part of the id.
    pub fn request_id(&self, purpose: &str) -> Option<String> {
        self.key.as_ref().map(|key| format!("{}:{purpose}{key}", purpose.len()))
    }

    pub async fn send(self, purpose: &str, sending: Sending) -> Result<StatusCode, ApiError> {
        match self.request_id(purpose) {
            Some(id) => sending.request_id(id).await?,
            None => sending.await?,
        }
        Ok(StatusCode::NO_CONTENT)
    }
}

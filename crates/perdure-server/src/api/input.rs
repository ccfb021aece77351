//! Reads the parts of a request, within the limits, with errors that name what is wrong.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{FromRequest, FromRequestParts, Request};
use http::StatusCode;
use http::request::Parts;
use http_body_util::BodyExt;
use perdure_core::limits::{MAX_PAYLOAD_BYTES, check_id};
use perdure_sdk::Sending;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use utoipa::IntoParams;

use super::ApiError;
use crate::Shared;
use crate::views::Span;

/// A payload, and room for what is around it.
const MAX_BODY_BYTES: usize = MAX_PAYLOAD_BYTES + (64 << 10);

/// Anyone can send one, so it is far below the limit of a payload.
const MAX_WEBHOOK_BYTES: usize = 1 << 20;

/// A body up to this size needs no room in a [`Budget`].
const SMALL_BYTES: usize = 16 << 10;

const SLOWEST_BYTES_PER_SECOND: f64 = 16_384.0;

/// The memory that large bodies share.
struct Budget {
    room: Arc<Semaphore>,
    mebibytes: usize,
    max_body_bytes: usize,
}

/// Those who show no token, as webhooks do, must not be able to take the room of those who have one.
pub(crate) struct Budgets {
    requests: Budget,
    strangers: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        let budget = |mebibytes: usize, max_body_bytes| Budget {
            room: Arc::new(Semaphore::new(mebibytes << 20)),
            mebibytes,
            max_body_bytes,
        };
        Self { requests: budget(256, MAX_BODY_BYTES), strangers: budget(32, MAX_WEBHOOK_BYTES) }
    }
}

impl Budget {
    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, ApiError> {
        self.room.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
            let message = format!(
                "the large requests under way have reached their limit of {} MiB",
                self.mebibytes
            );
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "overloaded", message)
        })
    }
}

/// A body of JSON, whatever its content type says. An empty one is `null`.
pub(super) struct Body<T, const IS_WEBHOOK: bool = false> {
    pub value: T,
    _room: Option<OwnedSemaphorePermit>,
}

impl<T: DeserializeOwned, const IS_WEBHOOK: bool> FromRequest<Arc<Shared>> for Body<T, IS_WEBHOOK> {
    type Rejection = ApiError;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Result<Self, ApiError> {
        let (bytes, room) = read_body(
            request.into_body(),
            shared,
            if IS_WEBHOOK { Sender::Stranger } else { Sender::Known },
        )
        .await?;
        Ok(Self { value: parse_json(&bytes)?, _room: room })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    Stranger,
    Known,
    /// It would not send again after a refusal, so it waits for room.
    Patient,
}

/// The permit is its share of the memory that large bodies have.
pub(crate) async fn read_body(
    mut body: axum::body::Body,
    shared: &Shared,
    sender: Sender,
) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), ApiError> {
    let (mut bytes, mut room) = (Vec::new(), None::<OwnedSemaphorePermit>);
    let budget = if sender == Sender::Stranger {
        &shared.budgets.strangers
    } else {
        &shared.budgets.requests
    };
    let limit = budget.max_body_bytes;
    let declared = body
        .size_hint()
        .exact()
        .filter(|length| (SMALL_BYTES as u64..=limit as u64).contains(length));
    if let (Sender::Patient, Some(length)) = (sender, declared) {
        room = budget.room.clone().acquire_many_owned(length as u32).await.ok();
    }
    let (has_room, began) = (room.is_some(), Instant::now());
    loop {
        let known = (bytes.len() as u64).saturating_add(body.size_hint().lower());
        if known > limit as u64 {
            let message =
                format!("the body is at least {known} bytes long, and the limit is {limit} bytes");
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
        if bytes.len() + data.len() > SMALL_BYTES && !has_room {
            let more = budget.take(data.len())?;
            match &mut room {
                Some(room) => room.merge(more),
                None => room = Some(more),
            }
        }
        bytes.extend_from_slice(&data);
    }
    Ok((bytes, room))
}

pub(crate) fn parse_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, ApiError> {
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    let value = serde_json::from_slice(if json.is_empty() { b"null" } else { json });
    value.map_err(|error| {
        ApiError::invalid(match error.is_data() {
            _ if json.is_empty() => "the body is empty, and this needs a JSON object".into(),
            true => format!("the body does not fit: {error}"),
            false => format!("the body is not JSON: {error}"),
        })
    })
}

pub(crate) struct Path<T>(pub T);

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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    /// How long to wait for it to finish, as in `30s`.
    #[param(value_type = Option<String>)]
    pub wait: Option<Span>,
}

impl Wait {
    pub fn or_default(&self) -> Duration {
        self.wait.map_or(Duration::from_secs(30), |Span(wait)| wait)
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
        let Some(key) = parts.headers.get("idempotency-key") else { return Ok(Self { key: None }) };
        let key = String::from_utf8(key.as_bytes().into())
            .map_err(|_| ApiError::invalid("the Idempotency-Key is not UTF-8"))?;
        // An empty one is a variable that was never set, and would make all requests one.
        check_id("Idempotency-Key", &key).map_err(|error| ApiError::invalid(error.to_string()))?;
        Ok(Self { key: Some(key) })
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

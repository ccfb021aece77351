//! How a refusal looks over HTTP.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use perdure_sdk::{Error, ErrorKind};

use crate::views::{Failure, Refused};

/// A parser's message quotes what it refuses, which may be most of a body.
const MAX_MESSAGE_CHARS: usize = 1000;

pub(crate) struct ApiError {
    pub status: StatusCode,
    failure: Failure,
}

impl ApiError {
    pub fn new(status: StatusCode, kind: &'static str, message: impl Into<String>) -> Self {
        Self { status, failure: Failure { kind, message: message.into(), value: None } }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        let mut starts = message.char_indices().map(|(start, _)| start);
        let half = MAX_MESSAGE_CHARS / 2;
        if let (Some(from), Some(to)) = (starts.nth(half), starts.nth_back(half)) {
            message.replace_range(from..to, "…");
        }
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub fn message(&self) -> &str {
        &self.failure.message
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "denied", message)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Denied => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict | ErrorKind::Parked => StatusCode::CONFLICT,
            ErrorKind::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Storage | ErrorKind::Closed | ErrorKind::Unavailable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            // The application's own code said no.
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, failure: Failure::from(&error) }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(Refused { error: self.failure })).into_response();
        let header = match self.status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, "1"))
            }
            _ => None,
        };
        response
            .headers_mut()
            .extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

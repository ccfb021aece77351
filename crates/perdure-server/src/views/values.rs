//! The values that many views hold.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::{SpanRelativeTo, Timestamp};
use perdure_sdk::{Error, ErrorKind};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// Any JSON, as it was written.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(value_type = serde_json::Value)]
pub struct Value(pub Box<RawValue>);

impl Value {
    /// What is not JSON, which only a foreign worker could have recorded, is shown as a string.
    pub fn recorded(json: &str) -> Self {
        let raw = serde_json::from_str(json).or_else(|_| serde_json::value::to_raw_value(json));
        Self(raw.expect("a string is JSON"))
    }

    /// An error that carries this, as a rejection does.
    pub fn to_error(&self) -> Result<Error, Error> {
        let error = Error::new_final(self);
        if error.value::<serde::de::IgnoredAny>().is_some() {
            Ok(error)
        } else {
            Err(Error::invalid(error))
        }
    }
}

/// A time, as in `2027-03-28T01:00:00Z`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, format = DateTime)]
pub struct Moment(pub SystemTime);

/// A length of time, as in `500ms`, `30s` or `2h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String)]
pub struct Span(pub Duration);

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = text.trim().parse::<Timestamp>().ok().and_then(|time| time.try_into().ok());
        time.map(Self).ok_or_else(|| {
            format!("{text:?} is not a time with its offset, like 2027-03-28T01:00:00Z")
        })
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", Timestamp::try_from(self.0).unwrap_or(Timestamp::MAX))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = text.trim().parse::<jiff::Span>().ok();
        let duration = span.and_then(|span| {
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        });
        duration.map(Self).ok_or_else(|| {
            format!("{text:?} is not a length of time with its unit, like 500ms, 30s, 2h or 90d")
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(Duration::new(
            self.0.as_secs(),
            self.0.subsec_millis() * 1_000_000,
        ))
        .fmt(f)
    }
}

macro_rules! as_text {
    ($($name:ident),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

as_text!(Moment, Span);

/// What went wrong.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Failure {
    /// One of `failed`, `cancelled`, `terminated`, `timed_out`, `outcome_unknown`, `parked`, `not_found`,
    /// `conflict`, `invalid`, `storage`, `closed`, `overloaded`, `unavailable` and `denied`.
    pub kind: &'static str,
    pub message: String,
    /// What a final error carries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
}

/// The body of every answer with a status of 400 or more.
#[derive(Debug, Serialize, ToSchema)]
pub struct Refused {
    pub error: Failure,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Cancelled => "cancelled",
            ErrorKind::Terminated => "terminated",
            ErrorKind::TimedOut => "timed_out",
            ErrorKind::OutcomeUnknown => "outcome_unknown",
            ErrorKind::Parked => "parked",
            ErrorKind::NotFound => "not_found",
            ErrorKind::Conflict => "conflict",
            ErrorKind::Invalid => "invalid",
            ErrorKind::Storage => "storage",
            ErrorKind::Closed => "closed",
            ErrorKind::Overloaded => "overloaded",
            ErrorKind::Unavailable => "unavailable",
            ErrorKind::Denied => "denied",
            _ => "failed",
        };
        Self { kind, message: error.to_string(), value: error.value() }
    }
}

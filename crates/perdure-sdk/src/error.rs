//! The one error type, and how it crosses the journal.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt::{self, Write};
use std::time::Duration;

use perdure_core::{Failure, FailureKind, Key, Kind, Millis, Payload};
use perdure_engine::Refusal;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::json;

/// What functions, steps and the engine return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error: `?` turns other errors, and text, into this.
///
/// A step that returns one is tried again, unless the error is [final](Self::new_final).
/// `?` also turns this into an `anyhow::Error` or a `Box<dyn std::error::Error>`.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    value: Option<Payload>,
    is_final: bool,
    delay: Option<Millis>,
}

/// What went wrong, in the large.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A step or a function returned an error.
    Failed,
    /// The call or the run was cancelled.
    Cancelled,
    /// The run was terminated.
    Terminated,
    /// The call, or the last attempt of a step, took longer than its timeout.
    TimedOut,
    /// A step that runs at most once was interrupted. It may or may not have taken effect.
    OutcomeUnknown,
    /// The run has stopped for an operator. It has lost nothing, and can be resumed.
    Parked,
    /// No run has the id.
    NotFound,
    /// The request does not fit the run: it has another function or input, it has or has not
    /// finished, or its promise has settled.
    Conflict,
    /// An id, a value or a setting was refused. Nothing was recorded.
    Invalid,
    /// The directory cannot be used. A request that was under way may still take effect.
    Storage,
    /// The engine has shut down. Unfinished runs go on when it next opens.
    Closed,
    /// Too many requests are waiting. This one was not recorded.
    Overloaded,
    /// The server cannot be reached. A request that was under way may have taken effect.
    Unavailable,
    /// The token is missing or unknown, or does not allow the request.
    Denied,
}

impl Error {
    /// An error with this message. A step that returns it is tried again.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::of(ErrorKind::Failed, message.to_string())
    }

    /// An error that is not retried, and carries `value` to the caller, who can get it back with
    /// [`value`](Self::value).
    pub fn new_final(value: impl Serialize) -> Self {
        let mut error = match json::encode(&value) {
            Ok(value) => {
                let text = json::decode(&value).unwrap_or_else(|_| value.to_string());
                let mut error = Self::of(ErrorKind::Failed, text);
                error.0.value = Some(value);
                error
            }
            Err(refusal) => Self::new(format_args!("the value of a final error {refusal}")),
        };
        error.0.is_final = true;
        error
    }

    /// The same error, not to be retried.
    #[must_use]
    pub fn into_final(mut self) -> Self {
        self.0.is_final = true;
        self
    }

    /// The same error, asking that the step be tried again after this long, as a server's
    /// `Retry-After` does. The retry policy's limit still holds.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.0.delay = Some(crate::time::millis(delay));
        self
    }

    pub(crate) fn delay(&self) -> Option<Millis> {
        self.0.delay
    }

    /// The value of a final error, if it has one of this type.
    pub fn value<T: DeserializeOwned>(&self) -> Option<T> {
        json::decode(self.0.value.as_ref()?).ok()
    }

    /// What went wrong, in the large.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether a step that returns this is not tried again.
    pub fn is_final(&self) -> bool {
        self.0.is_final
    }

    /// The same error as one that implements [`std::error::Error`]. This type cannot, or `?` could
    /// not turn every other error into it.
    pub fn into_std(self) -> impl StdError + Send + Sync + 'static {
        Standard(self)
    }

    pub(crate) fn of(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Details { kind, message, value: None, is_final: false, delay: None }))
    }

    /// Final, because the same input would be refused again.
    #[doc(hidden)]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::of(ErrorKind::Invalid, message.to_string()).into_final()
    }

    pub(crate) fn from_storage(error: &perdure_storage::Error) -> Self {
        Self::of(ErrorKind::Storage, error.to_string())
    }

    /// Final, because a recorded outcome never changes.
    pub(crate) fn from_failure(Failure { kind, message, value }: Failure) -> Self {
        let kind = match kind {
            FailureKind::Failed => ErrorKind::Failed,
            FailureKind::Cancelled | FailureKind::Withdrawn => ErrorKind::Cancelled,
            FailureKind::Conflict => ErrorKind::Conflict,
            FailureKind::Invalid => ErrorKind::Invalid,
            FailureKind::TimedOut => ErrorKind::TimedOut,
            FailureKind::Terminated => ErrorKind::Terminated,
            FailureKind::OutcomeUnknown => ErrorKind::OutcomeUnknown,
            FailureKind::NotFound => ErrorKind::NotFound,
            FailureKind::Overloaded => ErrorKind::Overloaded,
            FailureKind::Parked => ErrorKind::Parked,
        };
        Self(Box::new(Details { kind, message, value, is_final: true, delay: None }))
    }

    /// Other kinds are not passed up: they would tell the caller that its own call was refused.
    pub(crate) fn into_failure(self) -> Box<Failure> {
        let Details { kind, message, value, .. } = *self.0;
        let is_cancelled = kind == ErrorKind::Cancelled;
        let kind = if is_cancelled { FailureKind::Cancelled } else { FailureKind::Failed };
        let mut failure = Failure::new(kind, message);
        failure.value = value;
        failure
    }

    pub(crate) fn from_refusal(run: &impl fmt::Display, refusal: Refusal) -> Self {
        let (kind, message) = match refusal {
            Refusal::NotFound => (ErrorKind::NotFound, format!("no run has the id {run}")),
            Refusal::Unfinished => {
                (ErrorKind::Conflict, format!("run {run} has not finished, so it cannot be purged"))
            }
            Refusal::Conflict(message) | Refusal::Unfit(message) => (ErrorKind::Conflict, message),
            Refusal::Parked { reason, until_resumed } => {
                let or_open = if until_resumed {
                    ""
                } else {
                    ", or when the engine next opens or a worker joins"
                };
                let remedy = format!("Nothing is lost: it is tried again on `resume`{or_open}");
                (ErrorKind::Parked, format!("run {run} is parked: {reason}. {remedy}"))
            }
            Refusal::Overloaded => (
                ErrorKind::Overloaded,
                "the request was refused: too many are already waiting for room".into(),
            ),
            Refusal::Storage(message) => (ErrorKind::Storage, message),
            Refusal::Invalid(message) => return Self::invalid(message),
            Refusal::Denied(message) => (ErrorKind::Denied, message),
            Refusal::Unavailable(message) => (ErrorKind::Unavailable, message),
            Refusal::Closed => (ErrorKind::Closed, "the engine has shut down".into()),
        };
        Self::of(kind, message)
    }
}

/// For a door that talks to the engine itself.
pub fn error_of(refusal: Refusal) -> Error {
    Error::from_refusal(&"", refusal)
}

/// Keeps the text of the error and of its causes, since only text can be recorded. An error of
/// this type among them keeps its kind and value, and stays final.
impl<E: Into<Box<dyn StdError + Send + Sync>> + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let boxed;
        // Boxing an `anyhow::Error` would hide the type of the error inside.
        let outermost: &(dyn StdError + 'static) =
            match (&error as &dyn Any).downcast_ref::<anyhow::Error>() {
                Some(wrapper) => &**wrapper,
                None => {
                    boxed = error.into();
                    &*boxed
                }
            };
        let chain = || std::iter::successors(Some(outermost), |&cause| cause.source());
        let mut message = outermost.to_string();
        for cause in chain().skip(1).map(ToString::to_string) {
            if !message.contains(&cause) {
                let _ = write!(message, ": {cause}");
            }
        }
        match chain().find_map(|cause| cause.downcast_ref::<Standard>()) {
            Some(Standard(ours)) => Self(Box::new(Details { message, ..(*ours.0).clone() })),
            None => Self::of(ErrorKind::Failed, message),
        }
    }
}

impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        Box::new(error.into_std())
    }
}

impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        Self::new(error.into_std())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// The message alone, because this is what `main` prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// A key, with the word for what it names.
pub(crate) struct Named<'a>(pub &'a Key);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.0.kind() == Kind::Run { "run" } else { "entity" }, self.0)
    }
}

struct Standard(Error);

impl StdError for Standard {}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

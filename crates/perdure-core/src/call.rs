//! What a function asks for, and what it is told in return.

use std::fmt;

use minicbor::{Decode, Encode};

use crate::{Millis, Payload, Text};

/// A call's position among its run's calls, from zero.
pub type CallId = u64;

/// A request for a durable promise.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Call {
    #[n(0)]
    Step {
        #[n(0)]
        name: Text,
        #[n(1)]
        input: Payload,
        #[n(2)]
        speculative: bool,
        #[n(3)]
        retry: Option<Box<Retry>>,
    },
    #[n(1)]
    Function {
        #[n(0)]
        name: Text,
        #[n(1)]
        input: Payload,
        /// Without an id of its own, the child lives in its root's partition.
        #[n(2)]
        id: Option<Text>,
    },
    #[n(2)]
    Sleep {
        #[n(0)]
        duration: Millis,
    },
}

impl Call {
    #[inline]
    pub fn payload_bytes(&self) -> usize {
        self.input().map_or(0, |input| input.len())
    }

    pub fn input(&self) -> Option<&Payload> {
        match self {
            Self::Step { input, .. } | Self::Function { input, .. } => Some(input),
            Self::Sleep { .. } => None,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step { name, input, .. } => write!(f, "step `{name}` with input {input}"),
            Self::Function { name, input, id } => {
                write!(f, "function `{name}` with input {input}")?;
                id.iter().try_for_each(|id| write!(f, " under the id {:?}", id.to_string()))
            }
            Self::Sleep { duration } => write!(f, "a sleep of {duration} ms"),
        }
    }
}

/// When a failed step is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Retry {
    #[n(0)]
    pub first_delay: Millis,
    #[n(1)]
    pub max_delay: Millis,
    /// Without a limit, the run parks once the step has failed for [`Retry::PATIENCE`].
    #[n(2)]
    pub max_attempts: Option<u32>,
}

impl Retry {
    pub const DEFAULT: Self = Self { first_delay: 100, max_delay: 60_000, max_attempts: None };
    pub const PATIENCE: Millis = 24 * 60 * 60 * 1000;

    /// The wait after the `failures`th failure: it doubles each time, up to the maximum.
    pub fn delay(&self, failures: u32) -> Millis {
        let factor = 2u64.saturating_pow(failures.saturating_sub(1));
        self.first_delay.saturating_mul(factor).min(self.max_delay)
    }
}

/// How a promise settled.
pub type Outcome = Result<Payload, Box<Failure>>;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Failure {
    #[n(0)]
    pub kind: FailureKind,
    #[n(1)]
    pub message: String,
    /// What a final error carries to the caller.
    #[n(2)]
    pub value: Option<Payload>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum FailureKind {
    #[n(0)]
    Failed,
    #[n(1)]
    Cancelled,
    #[n(2)]
    Conflict,
    #[n(3)]
    Invalid,
}

impl Failure {
    /// A message is rewritten with each attempt and shown in each status, so it is kept short.
    const MAX_MESSAGE_BYTES: usize = 16 << 10;

    pub fn new(kind: FailureKind, message: impl Into<String>) -> Box<Self> {
        let mut message = message.into();
        if message.len() > Self::MAX_MESSAGE_BYTES {
            let end = (0..=Self::MAX_MESSAGE_BYTES).rfind(|&at| message.is_char_boundary(at));
            message = format!("{}… (cut at 16 KiB)", &message[..end.unwrap_or(0)]);
        }
        Box::new(Self { kind, message, value: None })
    }

    pub fn cancelled() -> Box<Self> {
        Self::new(FailureKind::Cancelled, "cancelled")
    }
}

/// One item of a run's inbox.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Delivery {
    #[n(0)]
    Settled(#[n(0)] CallId, #[n(1)] Outcome),
    /// The run itself is asked to stop.
    #[n(1)]
    Cancel,
}

impl Delivery {
    #[inline]
    pub fn payload_bytes(&self) -> usize {
        if let Self::Settled(_, outcome) = self { outcome_bytes(outcome) } else { 0 }
    }
}

#[inline]
pub(crate) fn outcome_bytes(outcome: &Outcome) -> usize {
    match outcome {
        Ok(value) => value.len(),
        Err(failure) => {
            failure.message.len() + failure.value.as_ref().map_or(0, |value| value.len())
        }
    }
}

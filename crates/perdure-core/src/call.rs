//! What a function asks for, and what it is told in return.

use std::fmt;

use minicbor::{Decode, Encode};

use crate::limits::MAX_BACKLOG;
use crate::{Asker, Errand, Key, Millis, Options, Payload, Text, Topic};

/// A call's position among its run's calls, from zero.
pub type CallId = u64;

/// A request for a durable promise.
#[derive(Clone, Debug, PartialEq, Encode, Decode, strum::IntoStaticStr, strum::VariantNames)]
#[cbor(flat)]
#[strum(prefix = "Call")]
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
        options: Option<Box<Options>>,
    },
    /// Without a name, it waits for the standalone promise with this id.
    #[n(1)]
    Function {
        #[n(0)]
        name: Text,
        #[n(1)]
        input: Payload,
        /// Without an id of its own, the child lives in its root's partition.
        #[n(2)]
        id: Option<Text>,
        #[n(3)]
        options: Option<Box<Options>>,
    },
    #[n(2)]
    Sleep {
        #[n(0)]
        duration: Millis,
    },
    /// Unless it is a call, it has a position and no promise.
    #[n(3)]
    Operation {
        #[n(0)]
        entity: Key,
        #[n(1)]
        method: Text,
        #[n(2)]
        input: Payload,
        #[n(3)]
        is_call: bool,
        /// The call that locks the entity.
        #[n(4)]
        under: Option<CallId>,
        #[n(5)]
        options: Option<Box<Options>>,
    },
    /// The entities are distinct and in order. Cancelling the call releases them.
    #[n(4)]
    Lock {
        #[n(0)]
        entities: Vec<Key>,
        #[n(1)]
        options: Option<Box<Options>>,
    },
    #[n(5)]
    Receive {
        #[n(0)]
        topic: Topic,
        #[n(1)]
        options: Option<Box<Options>>,
    },
    #[n(6)]
    Post {
        #[n(0)]
        run: Key,
        #[n(1)]
        topic: Topic,
        #[n(2)]
        input: Payload,
        #[n(3)]
        options: Option<Box<Options>>,
    },
    #[n(7)]
    Round(#[n(0)] Round),
    #[n(8)]
    SleepUntil {
        #[n(0)]
        time: Millis,
    },
    /// The promises of these names have been read, and the next wait is for a new one. It has a
    /// position and no promise.
    #[n(9)]
    Renew(#[n(0)] Vec<Text>),
}

/// A loop begins a round. The call settles at once, with the state.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Round {
    #[n(0)]
    pub state: Payload,
    /// Whether to drop the journal since the last round that did not.
    #[n(1)]
    pub folds: bool,
    #[n(2)]
    pub randoms: u64,
}

impl Call {
    #[inline]
    pub fn payload_bytes(&self) -> usize {
        self.input().map_or(0, |input| input.len())
    }

    #[inline]
    pub fn input(&self) -> Option<&Payload> {
        match self {
            Self::Step { input, .. }
            | Self::Function { input, .. }
            | Self::Operation { input, .. }
            | Self::Post { input, .. }
            | Self::Round(Round { state: input, .. }) => Some(input),
            Self::Sleep { .. }
            | Self::SleepUntil { .. }
            | Self::Lock { .. }
            | Self::Receive { .. }
            | Self::Renew(_) => None,
        }
    }

    #[inline]
    pub fn options(&mut self) -> Option<&mut Option<Box<Options>>> {
        match self {
            Self::Step { options, .. }
            | Self::Function { options, .. }
            | Self::Operation { options, .. }
            | Self::Lock { options, .. }
            | Self::Receive { options, .. }
            | Self::Post { options, .. } => Some(options),
            Self::Sleep { .. } | Self::SleepUntil { .. } | Self::Round(_) | Self::Renew(_) => None,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step { name, input, .. } => write!(f, "step `{name}` with input {input}"),
            Self::Function { name, input, id, options } => {
                match name.as_bytes() {
                    [] => write!(f, "a standalone promise")?,
                    _ => write!(f, "function `{name}` with input {input}")?,
                }
                f.write_str(if Options::of(options).is_detached { ", detached" } else { "" })?;
                id.iter().try_for_each(|id| write!(f, " under the id {:?}", id.to_string()))
            }
            Self::Sleep { duration } => write!(f, "a sleep of {duration} ms"),
            Self::Operation { entity, method, input, is_call, .. } => {
                let word = if *is_call { "call" } else { "signal" };
                write!(f, "a {word} to `{method}` of entity {entity} with input {input}")
            }
            Self::Lock { entities, .. } => write!(f, "a lock on {entities:?}"),
            Self::Receive { topic, .. } => write!(f, "a wait for {topic}"),
            Self::Post { run, topic, input, .. } => {
                write!(f, "the {topic} to run {run} with {input}")
            }
            Self::SleepUntil { time } => write!(f, "a sleep until {time} ms after 1970"),
            Self::Renew(names) => {
                write!(f, "the end of a round that read {} promises", names.len())
            }
            Self::Round(_) => write!(f, "a round of a loop"),
        }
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
    #[n(4)]
    TimedOut,
    #[n(5)]
    Terminated,
    #[n(6)]
    OutcomeUnknown,
    #[n(7)]
    NotFound,
    #[n(8)]
    Overloaded,
    #[n(9)]
    Parked,
    /// Cancelled, with nothing to undo: the work never began, or goes on for others.
    #[n(10)]
    Withdrawn,
}

impl Failure {
    /// A message is rewritten with each attempt and shown in each status, so it is kept short.
    pub const MAX_MESSAGE_BYTES: usize = 16 << 10;

    pub fn new(kind: FailureKind, message: impl Into<String>) -> Box<Self> {
        Box::new(Self { kind, message: Self::shortened(message.into()), value: None })
    }

    pub fn shortened(message: String) -> String {
        match message.len() > Self::MAX_MESSAGE_BYTES {
            true => format!(
                "{}… (cut at 16 KiB)",
                &message[..message.floor_char_boundary(Self::MAX_MESSAGE_BYTES)]
            ),
            false => message,
        }
    }

    pub(crate) fn backlog(target: fmt::Arguments<'_>) -> Box<Self> {
        let limit = format!("{MAX_BACKLOG} messages or 256 MiB");
        Self::new(
            FailureKind::Overloaded,
            format!("{target} has reached the limit of {limit} waiting"),
        )
    }

    pub(crate) fn withdrawn() -> Box<Self> {
        Self::new(FailureKind::Withdrawn, "cancelled")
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
    /// The function takes it as settled if the value has the right type, and else refuses it.
    #[n(2)]
    Posted(#[n(0)] Box<Posted>),
    #[n(3)]
    Errand(#[n(0)] Errand),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Posted {
    #[n(0)]
    pub call: CallId,
    #[n(1)]
    pub topic: Topic,
    #[n(2)]
    pub value: Outcome,
    #[n(3)]
    pub(crate) asker: Asker,
    #[n(4)]
    pub(crate) request: Option<u64>,
    /// The call's own, in case it has to wait again.
    #[n(5)]
    pub(crate) deadline: Option<Millis>,
}

impl Delivery {
    /// With an operation's inputs, which a run counts apart.
    pub fn size(&self) -> usize {
        if let Self::Errand(errand) = self {
            errand.operation.payload_bytes()
        } else {
            self.payload_bytes()
        }
    }

    /// Whether someone waits to hear if the function takes this value.
    pub fn is_awaited_post(&self) -> bool {
        matches!(self, Self::Posted(posted) if posted.asker != Asker::Nobody)
    }

    #[inline]
    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Settled(_, outcome) => outcome_bytes(outcome),
            Self::Posted(posted) => outcome_bytes(&posted.value),
            Self::Cancel | Self::Errand(_) => 0,
        }
    }
}

#[inline]
pub fn outcome_bytes(outcome: &Outcome) -> usize {
    match outcome {
        Ok(value) => value.len(),
        Err(failure) => {
            failure.message.len() + failure.value.as_ref().map_or(0, |value| value.len())
        }
    }
}

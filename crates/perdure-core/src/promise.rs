//! Open promises: those that clients create, read and settle by id, and whose code the engine never runs.

use std::fmt;

use minicbor::{Decode, Encode};

use crate::call::outcome_bytes;
use crate::{Key, Millis, Outcome, Payload, Shared, Text};

/// What is fixed when an open promise is created.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Terms {
    /// From this time on it is settled, whatever else happens.
    #[n(0)]
    pub deadline: Millis,
    /// Whether the deadline resolves it.
    #[n(1)]
    pub is_timer: bool,
    /// The tags as its protocol wrote them. Opaque.
    #[n(2)]
    pub labels: Payload,
    /// As in [`Settlement`], for the input.
    #[n(3)]
    pub wrapping: Option<Payload>,
    /// With one, it has a task, which is offered there.
    #[n(4)]
    pub target: Option<Address>,
    #[n(5)]
    pub not_before: Option<Millis>,
}

/// Where offers and news of settlements go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(flat)]
pub enum Address {
    /// Any process of the group, and the named one if it is there.
    #[n(0)]
    Group(#[n(0)] Text, #[n(1)] Option<Text>),
    /// Only this process of the group.
    #[n(1)]
    Process(#[n(0)] Text, #[n(1)] Text),
    #[n(2)]
    Url(#[n(0)] Text),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Settlement {
    /// In JSON, so that every door can read it.
    #[n(0)]
    pub outcome: Outcome,
    #[n(1)]
    pub time: Millis,
    /// What a protocol needs to give the value back as it came. It is opaque, absent if the value came
    /// through another door, and empty if there is no value.
    #[n(2)]
    pub wrapping: Option<Payload>,
}

/// An open promise as clients, and the journals of its callers, are given it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Snapshot {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub created: Millis,
    #[n(2)]
    pub input: Payload,
    #[n(3)]
    pub terms: Shared<Terms>,
    #[n(4)]
    pub settlement: Option<Settlement>,
}

impl Terms {
    pub(crate) fn payload_bytes(&self) -> usize {
        self.labels.len() + self.wrapping.as_ref().map_or(0, |wrapping| wrapping.len())
    }
}

impl Snapshot {
    /// A caller knows what it asked for, so a longer input is not copied to the log and journal of each.
    pub const MAX_REPORTED_INPUT_BYTES: usize = 1 << 10;

    /// As its callers are told of it.
    pub fn for_callers(self) -> Self {
        if self.input.len() <= Self::MAX_REPORTED_INPUT_BYTES {
            return self;
        }
        let terms = Terms { wrapping: Some(Payload::default()), ..(*self.terms).clone() };
        Self { input: Payload::null(), terms: terms.into(), ..self }
    }

    pub fn payload_bytes(&self) -> usize {
        let value = self.settlement.as_ref().map_or(0, |settled| outcome_bytes(&settled.outcome));
        self.input.len() + self.terms.payload_bytes() + value
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(group, None) => write!(f, "poll://any@{group}"),
            Self::Group(group, Some(process)) => write!(f, "poll://any@{group}/{process}"),
            Self::Process(group, process) => write!(f, "poll://uni@{group}/{process}"),
            Self::Url(url) => url.fmt(f),
        }
    }
}

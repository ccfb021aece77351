//! What runs send each other. Every message crosses a channel, even within one partition.

use minicbor::{Decode, Encode};

use crate::{CallId, Incarnation, Key, Millis, Outcome, Payload, Text};

/// One call of one incarnation of a run.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct PromiseRef {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub incarnation: Incarnation,
    #[n(2)]
    pub call: CallId,
}

impl PromiseRef {
    /// Names the promise in any store. A step's idempotency key is made of it.
    pub fn identity(&self) -> u128 {
        let numbers = [self.incarnation.to_le_bytes(), self.call.to_le_bytes()];
        xxhash_rust::xxh3::xxh3_128(&[self.run.as_bytes(), numbers.as_flattened()].concat())
    }

    /// The incarnation of a run that this call starts.
    pub fn child_incarnation(&self) -> Incarnation {
        self.identity() as Incarnation
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Message {
    /// Starts a run, or attaches to it, on behalf of `caller`.
    #[n(0)]
    Start {
        #[n(0)]
        run: Key,
        #[n(1)]
        function: Text,
        #[n(2)]
        input: Payload,
        #[n(3)]
        time: Millis,
        #[n(4)]
        caller: PromiseRef,
    },
    #[n(1)]
    Settle {
        #[n(0)]
        promise: PromiseRef,
        #[n(1)]
        outcome: Outcome,
    },
    /// `caller` no longer wants the run's result.
    #[n(2)]
    Cancel {
        #[n(0)]
        run: Key,
        #[n(1)]
        caller: PromiseRef,
    },
}

impl Message {
    pub fn recipient(&self) -> &Key {
        match self {
            Self::Start { run, .. } | Self::Cancel { run, .. } => run,
            Self::Settle { promise, .. } => &promise.run,
        }
    }

    /// The run that must be in memory, if it exists, before the message is received.
    pub fn needs(&self) -> Option<&Key> {
        match self {
            Self::Start { run, .. } if run.is_child() => None,
            _ => Some(self.recipient()),
        }
    }
}

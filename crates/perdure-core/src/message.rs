//! What runs, entities, gates and clients send each other. Between the first three, every message
//! crosses a channel, even within one partition.

use minicbor::{Decode, Encode};

use crate::{CallId, Incarnation, Key, Millis, Options, Outcome, Payload, Shared, Snapshot, Text};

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

pub(crate) type ClaimId = (Incarnation, CallId);

impl PromiseRef {
    /// Names the promise in any store. A step's idempotency key is made of it.
    pub fn identity(&self) -> u128 {
        let numbers = [self.incarnation.to_le_bytes(), self.call.to_le_bytes()];
        xxhash_rust::xxh3::xxh3_128(&[self.run.as_bytes(), numbers.as_flattened()].concat())
    }

    /// Tells it from the other claims at an entity or a gate, since incarnations are random.
    pub(crate) fn claim(&self) -> ClaimId {
        (self.incarnation, self.call)
    }

    /// The incarnation of a run that this call starts.
    pub fn child_incarnation(&self) -> Incarnation {
        self.identity() as Incarnation
    }
}

/// Names a client's request while it waits, or for as long as its receipt is kept.
pub type Ticket = u64;

/// Who is told what came of a message.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Asker {
    #[default]
    #[n(0)]
    Nobody,
    #[n(1)]
    Run(#[n(0)] PromiseRef),
    #[n(2)]
    Client(#[n(0)] Ticket),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Message {
    #[n(0)]
    pub to: Key,
    #[n(1)]
    pub asker: Asker,
    #[n(2)]
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode, strum::IntoStaticStr, strum::VariantNames)]
#[cbor(flat)]
#[strum(prefix = "Message")]
pub enum Content {
    /// Starts a run, or attaches to it.
    #[n(0)]
    Start(#[n(0)] Beginning),
    #[n(1)]
    Settle(#[n(0)] Incarnation, #[n(1)] CallId, #[n(2)] Outcome),
    /// From a run, this says only that it no longer wants the result.
    #[n(2)]
    Cancel,
    /// Ends the run at once, for this reason and at this time.
    #[n(3)]
    Terminate(#[n(0)] String, #[n(1)] Millis),
    #[n(4)]
    Suspend,
    /// A signal, or the outcome of a promise.
    #[n(5)]
    Post(#[n(0)] Topic, #[n(1)] Outcome),
    #[n(6)]
    Operate(#[n(0)] Shared<Operation>),
    /// Asks an entity for its lock, or a gate for a permit, with a tenant and a rank.
    #[n(7)]
    Acquire(#[n(0)] Text, #[n(1)] i16),
    #[n(8)]
    Grant(#[n(0)] Incarnation, #[n(1)] CallId),
    /// Gives back what was granted, or withdraws the request for it.
    #[n(9)]
    Release,
    /// Asks an open promise for a report, once it has settled.
    #[n(10)]
    Subscribe,
    /// An open promise tells a caller how it has settled.
    #[n(11)]
    Report(#[n(0)] Incarnation, #[n(1)] CallId, #[n(2)] Shared<Snapshot>),
}

/// What a run is started with. Without a function it is a promise that stands alone.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Beginning {
    #[n(0)]
    pub function: Text,
    #[n(1)]
    pub input: Payload,
    #[n(2)]
    pub time: Millis,
    #[n(3)]
    pub options: Option<Box<Options>>,
}

/// A run's promise, or its stream of signals, of one name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Topic {
    #[n(0)]
    pub is_promise: bool,
    #[n(1)]
    pub name: Text,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Operation {
    #[n(0)]
    pub method: Text,
    /// The method is run once for each. Only an entity's signals come more than one at a time.
    #[n(1)]
    pub inputs: Vec<Payload>,
    /// Whether the asker waits for the result.
    #[n(2)]
    pub is_call: bool,
    /// The asker's call that locks this entity.
    #[n(3)]
    pub under: Option<CallId>,
    #[n(4)]
    pub not_before: Option<Millis>,
    /// No compiler has checked the method and its input. If they do not fit, the operation fails,
    /// where any other would park the entity.
    #[n(5)]
    pub is_untyped: bool,
}

impl Operation {
    /// No method of a Rust type has this name.
    pub const DELETE: &str = "$delete";
    /// A schedule is sent these when it is due, and when a run of it ends, with that call's number.
    pub const ALARM: &str = "alarm";
    pub const ENDED: &str = "ended";

    pub fn signal(method: Text, input: Payload) -> Self {
        Self {
            method,
            inputs: vec![input],
            is_call: false,
            under: None,
            not_before: None,
            is_untyped: false,
        }
    }

    pub fn payload_bytes(&self) -> usize {
        self.inputs.iter().map(|input| input.len()).sum()
    }
}

impl Topic {
    /// What the names of the promises that webhooks settle begin with.
    pub const WEBHOOK: &str = "$webhook:";

    /// The rest of a webhook's name is a secret.
    pub fn shown_name(&self) -> String {
        if self.is_webhook() { "webhook".into() } else { self.name.to_string() }
    }

    pub fn is_webhook(&self) -> bool {
        self.name.as_bytes().starts_with(Self::WEBHOOK.as_bytes())
    }
}

impl std::fmt::Display for Topic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let word = if self.is_promise { "promise" } else { "signal" };
        write!(f, "{word} {:?}", self.shown_name())
    }
}

impl Message {
    /// The run that must be in memory, if it exists, before the message is received.
    pub fn needs(&self) -> Option<&Key> {
        let is_new = matches!(self.content, Content::Start(_)) && self.to.is_child();
        (!is_new).then_some(&self.to)
    }
}

impl Content {
    pub fn payloads(&self) -> &[Payload] {
        match self {
            Self::Start(beginning) => std::slice::from_ref(&beginning.input),
            Self::Settle(.., Ok(value)) | Self::Post(_, Ok(value)) => std::slice::from_ref(value),
            Self::Operate(operation) => &operation.inputs,
            _ => &[],
        }
    }
}

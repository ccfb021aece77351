//! The seam between the engine and the code that it runs.

use std::any::Any;

use minicbor::{Decode, Encode};
use perdure_core::event::{EntityWork, Notes};
use perdure_core::limits::MAX_UNSETTLED_BYTES;
use perdure_core::{
    Call, CallId, Delivery, Entry, Incarnation, Key, Millis, Outcome, Payload, Text,
};

use crate::{Attempt, Mailbox, Work};

/// Knows the application's functions and steps. Each `Err` is a reason to park the run.
pub trait Host: Send + Sync {
    fn begin(&self, run: Activation, mailbox: &Mailbox) -> Result<Box<dyn Coroutine>, String>;

    /// Prepares an attempt. None of the application's code runs until the work does.
    fn attempt(&self, attempt: &Attempt, mailbox: &Mailbox) -> Result<Work, String>;
}

/// What a function needs to run from its first line. For an entity, `input` is its state.
#[derive(Clone, Encode, Decode)]
pub struct Activation {
    #[n(0)]
    pub key: Key,

    /// For an entity, a new random number.
    #[n(1)]
    pub incarnation: Incarnation,
    #[n(2)]
    pub function: Text,
    #[n(3)]
    pub input: Payload,

    /// Calls below this position may differ from the journal in name and input.
    #[n(4)]
    pub accepted: CallId,
    #[n(5)]
    pub version: u32,

    /// How often it has continued as new, and the position of its first call since.
    #[n(6)]
    pub generation: u64,
    #[n(7)]
    pub first_call: CallId,
    #[n(8)]
    pub patches: Vec<(Text, CallId)>,

    /// If the journal may lack some calls: those that have not settled, in order.
    #[n(9)]
    pub unsettled: Vec<CallId>,
}

/// A function part-way through a run, or an entity. Dropping it has no durable effect.
pub trait Coroutine: Send {
    /// Takes the function through the next entry of its journal.
    fn replay(&mut self, entry: Entry) -> Result<(), String>;

    /// Hands over the deliveries one at a time, and collects what the function did. It may
    /// leave some for the next turn.
    fn turn(
        &mut self,
        now: Millis,
        deliveries: &mut dyn Iterator<Item = Delivery>,
    ) -> Result<Produced, String>;

    /// How many deliveries its last turn took, and then left for the next after all.
    fn left_over(&self) -> usize {
        0
    }

    /// Roughly how many bytes the function holds.
    fn memory(&self) -> usize;
}

#[derive(Encode, Decode)]
#[cbor(flat)]
pub enum Produced {
    #[n(0)]
    Function(#[n(0)] Progressed),
    #[n(1)]
    Entity(#[n(0)] Box<EntityWork>),
}

#[derive(Encode, Decode)]
pub struct Progressed {
    #[n(0)]
    pub calls: Vec<Call>,

    /// In ascending order.
    #[n(1)]
    pub cancels: Vec<CallId>,
    #[n(2)]
    pub returned: Option<Outcome>,
    #[n(3)]
    pub notes: Option<Box<Notes>>,
}

impl Produced {
    /// A larger turn would only end the connection, and be tried again for ever.
    #[inline]
    pub(crate) fn check_size(&self) -> Result<(), String> {
        let bytes: usize = match self {
            Self::Function(Progressed { calls, .. }) => calls.iter().map(Call::payload_bytes).sum(),
            Self::Entity(work) => {
                let sent = work.sends.iter().flat_map(|message| message.content.payloads());
                sent.chain(work.results.iter().flatten()).map(|payload| payload.len()).sum()
            }
        };
        match bytes <= MAX_UNSETTLED_BYTES {
            true => Ok(()),
            false => Err(format!(
                "what it sends in one turn adds up to {bytes} bytes, and the limit is 1 GiB; await some calls before making more"
            )),
        }
    }

    /// Whether the function has returned, so that its future is of no more use.
    #[inline]
    pub(crate) fn is_last(&self) -> bool {
        matches!(self, Self::Function(Progressed { returned: Some(_), .. }))
    }
}

/// The text of a caught panic.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("(no message)")
}

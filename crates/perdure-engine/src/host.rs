//! The seam between the engine and the code that it runs.

use std::any::Any;

use perdure_core::event::{EntityWork, Notes};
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
#[derive(Clone)]
pub struct Activation {
    pub key: Key,
    /// For an entity, a new random number.
    pub incarnation: Incarnation,
    pub function: Text,
    pub input: Payload,
    /// Calls below this position may differ from the journal in name and input.
    pub accepted: CallId,
    pub version: u32,
    /// How often it has continued as new, and the position of its first call since.
    pub generation: u64,
    pub first_call: CallId,
    pub patches: Vec<(Text, CallId)>,
    /// If the journal may lack some calls: those that have not settled, in order.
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

    /// Roughly how many bytes the function holds.
    fn memory(&self) -> usize;
}

pub enum Produced {
    Function(Progressed),
    Entity(Box<EntityWork>),
}

pub struct Progressed {
    pub calls: Vec<Call>,
    /// In ascending order.
    pub cancels: Vec<CallId>,
    pub returned: Option<Outcome>,
    pub notes: Option<Box<Notes>>,
}

/// The text of a caught panic.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("(no message)")
}

//! The seam between the engine and the code that it runs.

use std::any::Any;

use perdure_core::{
    Call, CallId, Delivery, Entry, Incarnation, Key, Millis, Outcome, Payload, Text,
};

use crate::{Attempt, Mailbox, Work};

/// Knows the application's functions and steps. Each `Err` is a reason to park the run.
pub trait Host: Send + Sync {
    fn begin(&self, run: Activation, mailbox: &Mailbox) -> Result<Box<dyn Coroutine>, String>;

    /// Prepares an attempt. None of the application's code runs until the work does.
    fn attempt(&self, attempt: &Attempt) -> Result<Work, String>;
}

/// What a function needs to run from its first line.
pub struct Activation {
    pub key: Key,
    pub incarnation: Incarnation,
    pub function: Text,
    pub input: Payload,
    /// Calls below this position may differ from the journal in name and input.
    pub accepted: CallId,
}

/// A function part-way through a run. Dropping it has no durable effect.
pub trait Coroutine: Send {
    /// Takes the function through the next entry of its journal.
    fn replay(&mut self, entry: Entry) -> Result<(), String>;

    /// Hands over the deliveries one at a time, and collects what the function did.
    fn turn(
        &mut self,
        now: Millis,
        deliveries: &mut dyn Iterator<Item = Delivery>,
    ) -> Result<Produced, String>;

    /// Roughly how many bytes the function holds.
    fn memory(&self) -> usize;
}

pub struct Produced {
    pub calls: Vec<Call>,
    /// In ascending order.
    pub cancels: Vec<CallId>,
    pub returned: Option<Outcome>,
}

/// The text of a caught panic.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("(no message)")
}

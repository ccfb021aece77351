//! What a partition asks the engine to do, and whether that may run ahead of the log.

use crate::{
    Address, CallId, Incarnation, Key, Message, Outcome, PartitionId, PromiseRef, Shared, Snapshot,
    Ticket,
};

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// The run can take a turn over its first `deliveries` deliveries ever.
    Turn {
        run: Key,
        deliveries: u64,
    },
    Step {
        promise: PromiseRef,
        speculative: bool,
    },
    /// A cancelled step must not start, and must be told if it has.
    StopStep(PromiseRef),
    /// The call no longer exists, so its attempt is dropped and its result ignored.
    AbandonStep {
        incarnation: Incarnation,
        call: CallId,
    },
    /// Like every reply, it is sent once the event is durable.
    Answer {
        ticket: Ticket,
        outcome: Outcome,
    },
    Send {
        from: PartitionId,
        to: PartitionId,
        sequence: u64,
        message: Box<Message>,
    },
    /// The run's task was offered, leased or ended.
    Task(Key),
    Notify {
        to: Box<Address>,
        promise: Shared<Snapshot>,
    },
}

/// Which work may start before its cause is on disk. Replies always wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pipelining {
    /// Functions, messages and steps marked `speculative` run ahead. Every guarantee holds.
    #[default]
    Declared,
    /// Every step runs ahead. After a crash, a step may already have acted on a history that was
    /// lost, and may run again with another input and another idempotency key.
    All,
    /// Nothing runs ahead.
    Off,
}

impl Effect {
    /// Whether the effect waits until the event that caused it is durable.
    #[inline]
    pub fn waits_for_log(&self, pipelining: Pipelining) -> bool {
        match (pipelining, self) {
            (_, Self::AbandonStep { .. } | Self::Answer { .. } | Self::Task(_)) => false,
            (_, Self::Notify { .. }) => true,
            (Pipelining::Off, _) => true,
            (Pipelining::Declared, Self::Step { speculative, .. }) => !speculative,
            (Pipelining::Declared, Self::StopStep(_)) => true,
            (Pipelining::Declared, Self::Turn { .. } | Self::Send { .. }) => false,
            (Pipelining::All, _) => false,
        }
    }
}

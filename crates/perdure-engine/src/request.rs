//! What a client can ask, and what it can hear.

use std::sync::Arc;

use perdure_core::{Incarnation, Key, Outcome, Payload, Text};
use tokio::sync::oneshot;

use crate::Status;

pub struct Request {
    pub run: Key,
    pub ask: Ask,
    pub reply: Reply,
}

#[derive(Clone)]
pub enum Ask {
    /// Starts the run or attaches to it. With `wait`, goes on to [`Ask::Result`].
    Start {
        function: Text,
        input: Payload,
        wait: bool,
    },
    /// Waits until the run finishes or parks.
    Result,
    Status,
    Resume {
        accept_changes: bool,
    },
    /// Removes a finished run. One that has children answers with [`Answer::Children`] instead,
    /// unless they are said to be gone.
    Purge {
        only: Option<Incarnation>,
        is_childless: bool,
    },
}

impl Ask {
    pub(crate) fn payload(&self) -> Option<&Payload> {
        if let Self::Start { input, .. } = self { Some(input) } else { None }
    }
}

/// Sent only once everything that it reveals is durable.
pub type Reply = oneshot::Sender<Result<Answer, Refusal>>;

#[derive(Debug)]
pub enum Answer {
    Done,
    Finished(Outcome),
    Status(Box<Status>),
    Children { of: Incarnation, children: Vec<(Key, Incarnation)> },
}

#[derive(Clone, Debug)]
pub enum Refusal {
    NotFound,
    Unfinished,
    Conflict(String),
    Parked {
        reason: String,
        until_resumed: bool,
    },
    /// Too many starts are already waiting for room.
    Overloaded,
    /// The request may still take effect later.
    Storage(Arc<perdure_storage::Error>),
    Closed,
}

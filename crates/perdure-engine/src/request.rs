//! What a client can ask, and what it can hear.

use std::sync::Arc;

use perdure_core::{Beginning, Content, Incarnation, Key, Outcome, Payload};
use tokio::sync::oneshot;

use crate::{EntityStatus, Page, Status};

pub struct Request {
    pub run: Key,
    pub ask: Ask,
    pub reply: Reply,
}

#[derive(Clone, Debug)]
pub enum Ask {
    /// Starts the run or attaches to it. With `wait`, goes on to [`Ask::Result`].
    Start {
        beginning: Beginning,
        wait: bool,
    },
    /// Is answered with [`Answer::Finished`], by the run or the entity that it is for.
    Send(Box<Letter>),
    /// Waits until the run finishes or parks.
    Result,
    /// Waits until the run has published something later than this, or finishes or parks.
    Progress {
        after: Option<u64>,
    },
    Status,
    /// An entity, once it has run the operations that it can run now.
    Read,
    Resume {
        accept_changes: bool,
    },
    /// Removes a finished run. One that has children answers with [`Answer::HasChildren`] instead,
    /// unless they are said to be gone.
    Purge {
        only: Option<Incarnation>,
        is_childless: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Letter {
    pub content: Content,
    /// The hash of an id that makes a repeated request act once.
    pub request: Option<u64>,
    /// Starts the run first, if there is none.
    pub start: Option<Beginning>,
}

impl From<Content> for Ask {
    fn from(content: Content) -> Self {
        Self::Send(Box::new(Letter { content, request: None, start: None }))
    }
}

impl Ask {
    /// Whether it is a signal, a promise's outcome or an operation, whose order must be kept.
    pub(crate) fn is_letter(&self) -> bool {
        matches!(self, Self::Send(letter) if matches!(letter.content, Content::Post(..) | Content::Operate(_)))
    }

    #[inline]
    pub(crate) fn payloads(&self) -> impl Iterator<Item = &Payload> {
        let (beginning, others) = match self {
            Self::Start { beginning, .. } => (Some(beginning), &[][..]),
            Self::Send(letter) => (letter.start.as_ref(), letter.content.payloads()),
            _ => (None, &[][..]),
        };
        beginning.map(|beginning| &beginning.input).into_iter().chain(others)
    }
}

/// Sent only once everything that it reveals is durable.
pub type Reply = oneshot::Sender<Result<Answer, Refusal>>;

#[derive(Debug)]
pub enum Answer {
    Done,
    Finished(Outcome),
    /// Absent if there is nothing, or nothing later.
    Progress(Option<(u64, Payload)>),
    Status(Box<Status>),
    Entity(Box<EntityStatus<Payload>>),
    HasChildren(Incarnation),
    Page(Box<Page>),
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
    /// Too many requests are already waiting for room.
    Overloaded,
    /// The request may still take effect later.
    Storage(Arc<perdure_storage::Error>),
    Closed,
}

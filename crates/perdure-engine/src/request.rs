//! What a client can ask, and what it can hear.

use minicbor::{Decode, Encode};
use perdure_core::{Beginning, CallId, Content, Incarnation, Key, Outcome, Payload, Text};
use tokio::sync::oneshot;

use crate::{EntityStatus, Notice, OpenAsk, Page, Query, Standing, Status, WorkerStatus};

pub struct Request {
    pub run: Key,
    pub ask: Ask,
    pub reply: Reply,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Ask {
    /// Starts the run or attaches to it. With `wait`, goes on to [`Ask::Result`].
    #[n(0)]
    Start {
        #[n(0)]
        beginning: Beginning,
        #[n(1)]
        wait: bool,
    },

    /// Is answered with [`Answer::Finished`], by the run or the entity that it is for.
    #[n(1)]
    Send(#[n(0)] Box<Letter>),

    /// Waits until the run finishes or parks.
    #[n(2)]
    Result,

    /// Waits until the run has published something later than this, or finishes or parks.
    #[n(3)]
    Progress {
        #[n(0)]
        after: Option<u64>,
    },
    #[n(4)]
    Status,

    /// A page of the journal, from this chunk on.
    #[n(5)]
    Journal {
        #[n(0)]
        from: u64,
    },

    /// An entity, once it has run the operations that it can run now. If those wait for a worker to
    /// come, so does a patient read.
    #[n(6)]
    Read {
        #[n(0)]
        is_patient: bool,
    },
    #[n(7)]
    Resume {
        #[n(0)]
        accept_changes: bool,
    },

    /// Removes a finished run. One that has children answers with [`Answer::HasChildren`] instead,
    /// unless they are said to be gone.
    #[n(8)]
    Purge {
        #[n(0)]
        only: Option<Incarnation>,
        #[n(1)]
        is_childless: bool,
    },

    /// For a rooted key only.
    #[n(9)]
    Open(#[n(0)] Box<OpenAsk>),
}

/// A question about the engine as a whole.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Command {
    #[n(0)]
    Query(#[n(0)] Box<Query>),

    /// Is answered once a checkpoint holds everything that was answered before.
    #[n(1)]
    Checkpoint,

    /// The workers of this namespace.
    #[n(2)]
    Workers(#[n(0)] Text),
    #[n(3)]
    Committed,

    /// Renews the leases that this process holds at these versions.
    #[n(4)]
    Renew(#[n(0)] Text, #[n(1)] Vec<(Key, u64)>),

    /// The notices of this namespace that wait for a stream.
    #[n(5)]
    Undelivered {
        #[n(0)]
        namespace: Text,
        #[n(1)]
        drops_news: bool,
    },
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Letter {
    #[n(0)]
    pub content: Content,

    /// The hash of an id that makes a repeated request act once.
    #[n(1)]
    pub request: Option<u64>,

    /// Starts the run first, if there is none.
    #[n(2)]
    pub start: Option<Beginning>,

    /// A repeat with the same number gets the first answer, until its receipt is dropped.
    #[n(3)]
    pub receipt: Option<u64>,
}

impl From<Content> for Ask {
    fn from(content: Content) -> Self {
        Self::Send(Box::new(Letter { content, request: None, start: None, receipt: None }))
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
            Self::Open(ask) => (None, ask.payloads()),
            _ => (None, &[][..]),
        };
        beginning.map(|beginning| &beginning.input).into_iter().chain(others)
    }
}

/// Sent only once everything that it reveals is durable.
pub type Reply = oneshot::Sender<Result<Answer, Refusal>>;

#[derive(Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Answer {
    #[n(0)]
    Done,
    #[n(1)]
    Finished(#[n(0)] Outcome),

    /// Absent if there is nothing, or nothing later.
    #[n(2)]
    Progress(#[n(0)] Option<(u64, Payload)>),
    #[n(3)]
    Status(#[n(0)] Box<Status>),
    #[n(4)]
    Entity(#[n(0)] Box<EntityStatus<Payload>>),
    #[n(5)]
    HasChildren(#[n(0)] Incarnation),
    #[n(6)]
    Page(#[n(0)] Box<Page>),
    #[n(7)]
    Journal(#[n(0)] JournalPage),
    #[n(8)]
    Workers(#[n(0)] Vec<WorkerStatus>),

    /// How many batches have been synced, and how much of the log they took.
    #[n(9)]
    Committed(#[n(0)] u64, #[n(1)] u64),
    #[n(10)]
    Promise(#[n(0)] Box<Standing>),
    #[n(11)]
    Notices(#[n(0)] Vec<Notice>),
}

#[derive(Debug, Encode, Decode)]
pub struct JournalPage {
    /// One after another.
    #[n(0)]
    pub entries: Payload,

    /// The position of the journal's first call.
    #[n(1)]
    pub first_call: CallId,

    /// The chunk that follows, if one does.
    #[n(2)]
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Refusal {
    #[n(0)]
    NotFound,
    #[n(1)]
    Unfinished,
    #[n(2)]
    Conflict(#[n(0)] String),
    #[n(3)]
    Parked {
        #[n(0)]
        reason: String,
        #[n(1)]
        until_resumed: bool,
    },

    /// Too many requests are already waiting for room.
    #[n(4)]
    Overloaded,

    /// The request may still take effect later.
    #[n(5)]
    Storage(#[n(0)] String),
    #[n(6)]
    Closed,
    #[n(7)]
    Invalid(#[n(0)] String),
    #[n(8)]
    Denied(#[n(0)] String),

    /// The server cannot be reached. The request may have taken effect.
    #[n(9)]
    Unavailable(#[n(0)] String),

    /// A second promise that the request names is missing, or cannot do what is asked.
    #[n(10)]
    Unfit(#[n(0)] String),
}

impl From<&perdure_storage::Error> for Refusal {
    fn from(error: &perdure_storage::Error) -> Self {
        Self::Storage(error.to_string())
    }
}

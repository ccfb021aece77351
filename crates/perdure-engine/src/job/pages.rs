//! Reads a journal for someone outside this process, a page at a time.

use perdure_core::{CallId, Payload};
use perdure_storage::{Result, Store};

use super::storage::guarded;
use crate::history::History;
use crate::{Reply, Standing, StayId, WorkerId};

pub struct ReadPage {
    pub(crate) history: Box<History>,
    pub(crate) bytes: usize,
    pub(crate) reader: Reader,
}

pub(crate) enum Reader {
    Worker(WorkerId, StayId),
    /// The answer waits until this batch is durable.
    Client {
        reply: Reply,
        batch: u64,
        first_call: CallId,
    },
    Task {
        reply: Reply,
        batch: u64,
        standing: Box<Standing>,
    },
}

pub struct PageRead {
    pub(crate) job: ReadPage,
    pub(crate) entries: Result<Payload>,
}

impl ReadPage {
    pub(super) fn run(mut self, store: &dyn Store) -> PageRead {
        let entries = guarded(|| self.history.next_page(store, self.bytes));
        PageRead { job: self, entries }
    }
}

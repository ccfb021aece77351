//! Work that the driver hands out because it does I/O or runs the application's code.

pub(crate) mod checkpoint;
pub(crate) mod pages;
pub(crate) mod removal;
pub(crate) mod search;
pub(crate) mod storage;
pub(crate) mod turn;

use std::sync::Arc;

use perdure_core::Key;
use perdure_storage::Store;

use self::checkpoint::Checkpoint;
use self::pages::{PageRead, ReadPage};
use self::removal::{Expiry, FindExpired};
use self::search::{Search, Searched};
use self::storage::{Commit, Committed, FindClocked, Load, Loaded, Scan, Scanned, guarded};
use self::turn::{Turn, TurnEnd};
use crate::{Coroutine, Host, Mailbox, TaskEnd};

/// What jobs run against.
#[derive(Clone)]
pub struct Services {
    pub store: Arc<dyn Store>,
    pub host: Arc<dyn Host>,
    pub mailbox: Mailbox,
}

/// May run on any thread, at any time, and for as long as it takes.
pub enum Job {
    Turn(Turn),
    /// Drops a function's future, whose destructors are the application's code.
    Discard(Box<dyn Coroutine>),
    Load(Load),
    Scan(Scan),
    FindExpired(FindExpired),
    FindClocked(FindClocked),
    Search(Box<Search>),
    ReadPage(ReadPage),
    CheckRoom,
    Commit(Commit),
    Checkpoint(Checkpoint),
}

/// A job's result, to be given back to the driver.
pub enum Done {
    Turn(TurnEnd),
    Discard,
    Load(perdure_storage::Result<Loaded>),
    Scan(perdure_storage::Result<Scanned>),
    FindExpired(perdure_storage::Result<Expiry>),
    FindClocked(perdure_storage::Result<Vec<Key>>),
    Search(Box<Searched>),
    ReadPage(Box<PageRead>),
    /// Only a worker has these.
    Task(TaskEnd),
    CheckRoom(perdure_storage::Result<()>),
    Commit(Committed),
    Checkpoint(perdure_storage::Result<()>),
}

impl Job {
    #[inline]
    pub fn run(self, services: &Services) -> Done {
        match self {
            Self::Turn(job) => Done::Turn(job.run(services)),
            Self::Discard(coroutine) => {
                turn::discard(coroutine);
                Done::Discard
            }
            Self::Load(job) => Done::Load(guarded(|| job.run(&*services.store))),
            Self::Scan(job) => Done::Scan(guarded(|| job.run(&*services.store))),
            Self::FindExpired(job) => Done::FindExpired(guarded(|| job.run(&*services.store))),
            Self::FindClocked(job) => Done::FindClocked(guarded(|| job.run(&*services.store))),
            Self::Search(job) => Done::Search(job.run(&*services.store).into()),
            Self::ReadPage(job) => Done::ReadPage(job.run(&*services.store).into()),
            Self::CheckRoom => Done::CheckRoom(services.store.check_room()),
            Self::Commit(job) => Done::Commit(job.run()),
            Self::Checkpoint(job) => Done::Checkpoint(guarded(|| job.run(&*services.store))),
        }
    }
}

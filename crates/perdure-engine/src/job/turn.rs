//! Runs a function's turn, first replaying its journal if no future is cached.

use std::panic::{AssertUnwindSafe, catch_unwind};

use perdure_core::{Delivery, Event, Incarnation, Key, Millis, event};
use smallvec::SmallVec;

use crate::history::History;
use crate::{Activation, Coroutine, Produced, Progressed, Services, panic_message, quietly};

pub struct Turn {
    pub(crate) key: Key,
    pub(crate) incarnation: Incarnation,
    pub(crate) number: u64,
    /// The wall clock.
    pub(crate) time: Millis,
    /// What the function sees, which never goes back.
    pub(crate) now: Millis,
    pub(crate) deliveries: SmallVec<[Delivery; 1]>,
    pub(crate) code: Code,
}

pub(crate) enum Code {
    Cached(Box<dyn Coroutine>),
    Fresh(Box<Activation>, Option<Box<History>>),
}

pub struct TurnEnd {
    pub(crate) key: Key,
    pub(crate) incarnation: Incarnation,
    /// The coroutine is there unless the function has returned.
    pub(crate) result: Result<(Event, Option<Box<dyn Coroutine>>), Stop>,
}

pub(crate) enum Stop {
    Park(String),
    Storage(perdure_storage::Error),
}

impl Turn {
    #[inline]
    pub(super) fn run(self, services: &Services) -> TurnEnd {
        let Self { key, incarnation, number, time, now, deliveries, code } = self;
        let (offered, mut deliveries) = (deliveries.len(), deliveries.into_iter());
        let mut coroutine = None;
        let produced = catch_unwind(AssertUnwindSafe(|| {
            let coroutine = match code {
                Code::Cached(cached) => coroutine.insert(cached),
                Code::Fresh(activation, history) => {
                    let fresh = services.host.begin(*activation, &services.mailbox);
                    let fresh = coroutine.insert(fresh.map_err(Stop::Park)?);
                    if let Some(history) = history {
                        let replay = |entry| fresh.replay(entry).map_err(Stop::Park);
                        quietly(|| history.read(&*services.store, replay))?;
                    }
                    fresh
                }
            };
            coroutine.turn(now, &mut deliveries).map_err(Stop::Park)
        }))
        .unwrap_or_else(|panic| {
            Err(Stop::Park(format!("it panicked: {}", panic_message(&*panic))))
        });

        if !matches!(
            produced,
            Ok(Produced::Function(Progressed { returned: None, .. }) | Produced::Entity(_))
        ) {
            coroutine.take().into_iter().for_each(discard);
        }
        let result = produced.map(|produced| {
            let (run, consumed) = (key.clone(), (offered - deliveries.len()) as u32);
            let event = match produced {
                Produced::Function(Progressed { calls, cancels, returned, notes }) => {
                    Event::Turn(event::Turn {
                        run,
                        number,
                        time,
                        consumed,
                        calls,
                        cancels,
                        returned,
                        notes,
                    })
                }
                Produced::Entity(work) => {
                    Event::Operated(event::Operated { run, number, time, consumed, work })
                }
            };
            (event, coroutine)
        });
        TurnEnd { key, incarnation, result }
    }
}

impl From<perdure_storage::Error> for Stop {
    fn from(error: perdure_storage::Error) -> Self {
        Self::Storage(error)
    }
}

/// A destructor's panic has been printed by the panic hook, and must change nothing else.
pub(crate) fn discard(coroutine: Box<dyn Coroutine>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(coroutine)));
}

//! Runs a function's turn, first replaying its journal if no future is cached.

use std::panic::{AssertUnwindSafe, catch_unwind};

use perdure_core::{Delivery, Event, Incarnation, Key, Millis, event};
use smallvec::SmallVec;

use crate::history::History;
use crate::{
    Activation, Coroutine, Host, Mailbox, Produced, Progressed, Services, StayId, WorkerId,
    panic_message, quietly,
};

pub struct Turn {
    pub(crate) key: Key,
    pub(crate) incarnation: Incarnation,
    pub(crate) number: u64,
    /// The wall clock.
    pub(crate) time: Millis,
    /// What the function sees, which never goes back.
    pub(crate) now: Millis,
    pub(crate) deliveries: SmallVec<Delivery, 1>,
    pub(crate) code: Code,
    pub(crate) history: Option<Box<History>>,
}

pub(crate) enum Code {
    Cached(Box<dyn Coroutine>),
    Fresh(Box<Activation>),
}

/// A function that is part-way through its run, or an entity.
pub(crate) enum Future {
    Here(Box<dyn Coroutine>),
    Away(WorkerId, StayId),
}

pub struct TurnEnd {
    pub(crate) key: Key,
    pub(crate) incarnation: Incarnation,
    /// The future is there unless the function has returned.
    pub(crate) result: Result<(Event, Option<Future>), Stop>,
}

pub(crate) enum Stop {
    Park(String),
    Storage(perdure_storage::Error),
    /// The worker that had the turn has it no more.
    Lost,
}

impl Turn {
    #[inline]
    pub(super) fn run(self, services: &Services) -> TurnEnd {
        let Self { key, incarnation, number, time, now, deliveries, code, history } = self;
        let (offered, mut deliveries) = (deliveries.len(), deliveries.into_iter());
        let result = code.run(&*services.host, &services.mailbox, |coroutine| {
            if let Some(history) = history {
                let replay = |entry| coroutine.replay(entry).map_err(Stop::Park);
                quietly(|| history.read(&*services.store, replay))?;
            }
            coroutine.turn(now, &mut deliveries).map_err(Stop::Park)
        });
        let result = result.map(|(produced, coroutine)| {
            let consumed = (offered - deliveries.len() - coroutine.left_over()) as u32;
            let future = unless_done(coroutine, &produced).map(Future::Here);
            (produced.into_event(key.clone(), number, time, None, consumed), future)
        });
        TurnEnd { key, incarnation, result }
    }
}

impl Code {
    /// Runs the application's code. If that stops or panics, the future is dropped.
    #[inline]
    pub fn run<T>(
        self,
        host: &dyn Host,
        mailbox: &Mailbox,
        act: impl FnOnce(&mut dyn Coroutine) -> Result<T, Stop>,
    ) -> Result<(T, Box<dyn Coroutine>), Stop> {
        let mut coroutine = None;
        let result = catch_unwind(AssertUnwindSafe(|| {
            act(&mut **coroutine.insert(match self {
                Self::Cached(cached) => cached,
                Self::Fresh(activation) => host.begin(*activation, mailbox).map_err(Stop::Park)?,
            }))
        }));
        let panicked =
            |panic: Box<_>| Err(Stop::Park(format!("it panicked: {}", panic_message(&*panic))));
        match result.unwrap_or_else(panicked) {
            Ok(output) => Ok((output, coroutine.expect("it has run"))),
            Err(stop) => {
                coroutine.into_iter().for_each(discard);
                Err(stop)
            }
        }
    }
}

#[inline]
pub(crate) fn unless_done(
    coroutine: Box<dyn Coroutine>,
    produced: &Produced,
) -> Option<Box<dyn Coroutine>> {
    if produced.is_last() {
        discard(coroutine);
        None
    } else {
        Some(coroutine)
    }
}

impl Produced {
    #[inline]
    pub(crate) fn into_event(
        self,
        run: Key,
        number: u64,
        time: Millis,
        seen: Option<Millis>,
        consumed: u32,
    ) -> Event {
        match self {
            Self::Function(Progressed { calls, cancels, returned, notes }) => {
                Event::Turn(event::Turn {
                    run,
                    number,
                    time,
                    consumed,
                    calls,
                    cancels,
                    returned,
                    notes,
                    seen,
                })
            }
            Self::Entity(work) => {
                Event::Operated(event::Operated { run, number, time, consumed, work })
            }
        }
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

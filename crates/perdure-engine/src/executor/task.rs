//! The application's code for one future: a page of its journal, its turn, or its destructors.

use perdure_core::{Delivery, Millis, Payload, codec};

use crate::job::turn::{Code, Stop, discard, unless_done};
use crate::{Coroutine, Host, Mailbox, Produced, StayId, quietly};

/// May run on any thread, and for as long as it takes.
pub struct Task(pub(super) Chore);

pub(super) enum Chore {
    Advance { ticket: Ticket, code: Code, page: Option<Payload>, turn: Option<Offer> },
    Discard(Box<dyn Coroutine>),
}

/// A server that has restarted numbers its stays afresh, so each also has a number of the worker's own.
pub(super) type Ticket = (StayId, u64);

pub(super) struct Offer {
    pub now: Millis,
    pub deliveries: Vec<Delivery>,
    pub is_sequel: bool,
}

pub struct TaskEnd(pub(super) Option<(Ticket, Ending)>);

pub(super) enum Ending {
    Replayed(Box<dyn Coroutine>),
    /// With how many deliveries it consumed.
    Turned(u32, Produced, Option<Box<dyn Coroutine>>),
    Stuck(String),
}

impl Task {
    #[inline]
    pub fn run(self, host: &dyn Host, mailbox: &Mailbox) -> TaskEnd {
        let (ticket, code, page, turn) = match self.0 {
            Chore::Advance { ticket, code, page, turn } => (ticket, code, page, turn),
            Chore::Discard(coroutine) => {
                discard(coroutine);
                return TaskEnd(None);
            }
        };
        let result = code.run(host, mailbox, |coroutine| {
            page.iter()
                .try_for_each(|page| quietly(|| replay(coroutine, page)))
                .map_err(Stop::Park)?;
            let Some(Offer { now, deliveries, .. }) = turn else { return Ok(None) };
            let (offered, mut deliveries) = (deliveries.len(), deliveries.into_iter());
            let produced = coroutine.turn(now, &mut deliveries).map_err(Stop::Park)?;
            Ok(Some(((offered - deliveries.len() - coroutine.left_over()) as u32, produced)))
        });
        let ending = match result {
            Ok((None, coroutine)) => Ending::Replayed(coroutine),
            Ok((Some((consumed, produced)), coroutine)) => {
                let coroutine = unless_done(coroutine, &produced);
                produced
                    .check_size()
                    .map_or_else(Ending::Stuck, |()| Ending::Turned(consumed, produced, coroutine))
            }
            Err(Stop::Park(reason)) => Ending::Stuck(reason),
            Err(Stop::Storage(_) | Stop::Lost) => unreachable!("a task reads no store"),
        };
        TaskEnd(Some((ticket, ending)))
    }
}

fn replay(coroutine: &mut dyn Coroutine, page: &[u8]) -> Result<(), String> {
    let unreadable = |error| format!("this worker cannot read its journal: {error}");
    codec::sequence(page).try_for_each(|entry| coroutine.replay(entry.map_err(unreadable)?))
}

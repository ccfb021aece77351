//! Open promises: clients' requests about them, the offers and leases of their tasks, and the streams
//! that carry notices to other processes. Only the first of these reaches the log.

mod delegation;
mod offers;
mod outlets;
mod pacing;
mod promises;
mod tasks;

use std::collections::VecDeque;

use perdure_core::{Key, Millis};

use super::Driver;
use crate::{Ask, OpenAsk, Refusal, Reply, Request};

#[derive(Default)]
pub(super) struct OpenPromises {
    /// Requests on their way to the next promise that they are about. Serving one at once could drop a
    /// finished run that others have just had loaded.
    legs: VecDeque<Request>,
    offers: offers::Offers,
    outlets: outlets::Outlets,
    pub pacing: pacing::Pacing,
}

impl OpenPromises {
    pub fn first_due(&self) -> Option<Millis> {
        self.offers.first_due()
    }

    pub fn refuse_all(&mut self, refusal: &Refusal) {
        self.legs.drain(..).for_each(|leg| drop(leg.reply.send(Err(refusal.clone()))));
        self.outlets = Default::default();
    }
}

impl Driver {
    /// How many entries it keeps for offers and leases. A simulation checks that none outlasts its task.
    pub fn tracked_tasks(&self) -> usize {
        self.open.offers.entries() + self.open.outlets.offers()
    }

    fn go_on_to(&mut self, run: Key, ask: OpenAsk, reply: Reply) {
        self.open.legs.push_back(Request { run, ask: Ask::Open(Box::new(ask)), reply });
    }

    pub(super) fn has_open_work(&self) -> bool {
        !self.open.legs.is_empty() || (self.open.offers.is_ready() && !self.skipping.is_paused)
    }

    pub(super) fn advance_open(&mut self) {
        self.expire_offers();
        while let Some(leg) = self.open.legs.pop_front() {
            self.load_for(leg);
        }
        self.send_offers();
    }
}

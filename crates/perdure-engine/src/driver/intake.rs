//! The back pressure on clients: requests that add work wait here for room.

use std::collections::VecDeque;
use std::time::Duration;

use super::Driver;
use super::staging::Bulky;
use crate::{Ask, Refusal, Request};

/// How many requests may wait for room before more are refused.
const MAX_WAITING: usize = 100_000;
const MAX_WAITING_BYTES: usize = 256 << 20;
/// They are let in this many at a time, so that their cost is known before more follow.
const ADMITTED_AT_ONCE: usize = 256;

#[derive(Default)]
pub(super) struct Intake {
    waiting: VecDeque<Request>,
    bytes: usize,
    /// How many of them are signals or operations, which later ones must not overtake.
    letters: usize,
}

impl Intake {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn refuse_all(&mut self, refusal: &Refusal) {
        self.waiting.drain(..).for_each(|request| drop(request.reply.send(Err(refusal.clone()))));
    }
}

fn bytes(request: &Request) -> usize {
    request.ask.payloads().map(|payload| payload.len()).sum()
}

impl Driver {
    pub(super) fn on_request(&mut self, request: Request) {
        // A purge adds to the next checkpoint. What stops a run never waits, as it makes room.
        let is_letter = request.ask.is_letter();
        let adds_work = match &request.ask {
            Ask::Open(ask) => ask.adds_work(),
            ask => is_letter || matches!(ask, Ask::Start { .. } | Ask::Purge { .. }),
        };
        let is_in_line = self.staging.is_full()
            || (is_letter && (self.intake.letters > 0 || self.commits.is_far_behind()));
        if let Some(refusal) = self.refusal_of_requests() {
            let _ = request.reply.send(Err(refusal));
        } else if !adds_work || (!is_in_line && self.partitions.get(&request.run).is_some()) {
            self.take_in(Bulky::Request(request));
        } else {
            self.wait_for_room(request);
        }
    }

    pub(super) fn wait_for_room(&mut self, request: Request) {
        if self.intake.waiting.len() < MAX_WAITING && self.intake.bytes < MAX_WAITING_BYTES {
            self.intake.bytes += bytes(&request);
            self.intake.letters += usize::from(request.ask.is_letter());
            self.intake.waiting.push_back(request);
        } else {
            let _ = request.reply.send(Err(Refusal::Overloaded));
        }
    }

    fn has_room(&self) -> bool {
        !(self.commits.is_far_behind()
            || self.checkpoints.is_far_behind(&self.settings, self.staging.recent_bytes())
            || self.is_short_of_memory()
            || self.staging.is_full()
            || self.loading.len() >= ADMITTED_AT_ONCE)
    }

    /// Why waiting for room would be in vain, if it would.
    fn blockage(&self) -> Option<Refusal> {
        self.commits.full_disk().or_else(|| self.checkpoints.failure().filter(|_| !self.has_room()))
    }

    pub(super) fn admit_requests(&mut self) {
        let blockage = self.blockage();
        while (blockage.is_some() || self.has_room())
            && let Some(request) = self.intake.waiting.pop_front()
        {
            self.intake.bytes -= bytes(&request);
            self.intake.letters -= usize::from(request.ask.is_letter());
            match &blockage {
                Some(refusal) => drop(request.reply.send(Err(refusal.clone()))),
                None => self.take_in(Bulky::Request(request)),
            }
        }
    }

    pub(super) fn intake_deadline(&self) -> Option<Duration> {
        (!self.intake.is_empty() && (self.has_room() || self.blockage().is_some()))
            .then_some(Duration::ZERO)
    }
}

//! Writes a large payload to the log a piece in each batch, before the event that carries it.
//!
//! In one batch it would hold up every other run. Recovery reads no further back than the
//! checkpoint, so none is frozen between a payload's first piece and its event.

use std::collections::VecDeque;
use std::time::Duration;

use perdure_core::{Key, KeyMap, Payload};

use super::Driver;
use crate::job::turn::TurnEnd;
use crate::{AttemptEnd, Rare, Request, StepResult, batch};

/// Time for an event that must first look its run up. One that comes later holds its payload whole.
const EVENT_FOLLOWS_WITHIN: Duration = Duration::from_millis(10);

/// With no other payload waiting, its run gets this long to move it into the journal. A checkpoint
/// before that would store it twice.
const TURN_FOLLOWS_WITHIN: Duration = Duration::from_millis(250);

/// Past these, requests wait for room.
const MAX_QUEUED: usize = 10_000;
const MAX_QUEUED_BYTES: usize = 256 << 20;

/// An input that is handled once its payloads are written.
pub(super) enum Bulky {
    Request(Request),
    Attempt(AttemptEnd),
    Turn(TurnEnd),
}

#[derive(Default)]
pub(super) struct Staging {
    queue: VecDeque<(Bulky, Vec<Payload>)>,
    queued_bytes: usize,
    /// How many signals and operations are queued for each run. Later ones must not overtake them.
    letters: KeyMap<usize>,
    /// How much of the first input's last payload is written, once that input has begun.
    progress: Option<usize>,
    /// The batch that has the last piece.
    batch: u64,
    /// The payloads that were written since the last freeze, by number.
    pub written: Vec<Payload>,
    /// The size of those that were written before it. Their runs may finish only now.
    earlier_bytes: usize,
    last_ended: Duration,
}

impl Staging {
    pub fn is_full(&self) -> bool {
        self.queued_bytes > MAX_QUEUED_BYTES || self.queue.len() > MAX_QUEUED
    }

    pub fn recent_bytes(&self) -> usize {
        self.earlier_bytes + size(&self.written) + self.progress.unwrap_or(0)
    }

    pub fn on_freeze(&mut self) {
        self.earlier_bytes = size(&std::mem::take(&mut self.written));
    }

    pub fn allows_freeze_at(&self) -> Option<Duration> {
        let pause = match (self.written.is_empty(), self.queue.is_empty()) {
            (true, _) => Duration::ZERO,
            (false, true) => TURN_FOLLOWS_WITHIN,
            (false, false) => EVENT_FOLLOWS_WITHIN,
        };
        self.progress.is_none().then_some(self.last_ended + pause)
    }
}

fn size(payloads: &[Payload]) -> usize {
    payloads.iter().map(|payload| payload.len()).sum()
}

impl Bulky {
    fn letter_to(&self) -> Option<&Key> {
        if let Self::Request(request) = self {
            request.ask.is_letter().then_some(&request.run)
        } else {
            None
        }
    }

    #[inline]
    fn payloads_over(&self, limit: usize) -> Vec<Payload> {
        let is_large = |payload: &&Payload| payload.len() > limit;
        match self {
            Self::Request(request) => request.ask.payloads().filter(is_large).cloned().collect(),
            Self::Attempt(AttemptEnd { result: StepResult::Settled(outcome), .. }) => {
                outcome.iter().filter(is_large).cloned().collect()
            }
            Self::Turn(TurnEnd { result: Ok((turn, _)), .. }) => {
                turn.payloads().filter(is_large).cloned().collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Driver {
    #[inline]
    pub(super) fn take_in(&mut self, input: Bulky) {
        let payloads = input.payloads_over(self.settings.piece_bytes);
        let is_behind = !self.staging.letters.is_empty()
            && input.letter_to().is_some_and(|key| self.staging.letters.contains_key(key));
        if (payloads.is_empty() && !is_behind)
            || !self.is_working()
            || self.commits.full_disk().is_some()
        {
            return self.handle_bulky(input);
        }
        if let Some(key) = input.letter_to() {
            *self.staging.letters.entry(key.clone()).or_default() += 1;
        } else if let Bulky::Attempt(end) = &input {
            self.stop_timing(end.id);
        }
        self.staging.queued_bytes += size(&payloads);
        self.staging.queue.push_back((input, payloads));
    }

    #[inline]
    fn handle_bulky(&mut self, input: Bulky) {
        match input {
            Bulky::Request(request) => self.load_for(request),
            Bulky::Attempt(end) => self.on_attempt_end(end),
            Bulky::Turn(end) => self.on_turn_end(end),
        }
    }

    pub(super) fn has_piece(&self) -> bool {
        let Staging { queue, progress, batch, .. } = &self.staging;
        !queue.is_empty()
            && *batch != self.commits.open_number()
            && (progress.is_some()
                || !(self.wants_freeze() || self.checkpoints.is_behind(&self.settings)))
    }

    pub(super) fn write_piece(&mut self) {
        if !self.has_piece() {
            return;
        }
        let staging = &mut self.staging;
        let (_, payloads) = staging.queue.front_mut().expect("there is a piece");
        let payload = payloads.last().expect("an input waits for a payload");
        let start = staging.progress.unwrap_or(0);
        let end = payload.len().min(start + self.settings.piece_bytes);
        batch::push_piece(
            self.commits.open_bytes(),
            staging.written.len(),
            start,
            &payload[start..end],
        );
        (staging.batch, staging.progress) = (self.commits.open_number(), Some(end % payload.len()));
        if end == payload.len() {
            staging.queued_bytes -= end;
            staging.written.extend(payloads.pop());
        }
        if payloads.is_empty() {
            (staging.progress, staging.last_ended) = (None, self.now.steady);
            self.reach(Rare::PayloadWrittenInPieces);
        }
        while self.staging.queue.front().is_some_and(|(_, payloads)| payloads.is_empty())
            && let Some((input, _)) = self.staging.queue.pop_front()
        {
            if let Some(key) = input.letter_to()
                && let Some(count) = self.staging.letters.remove(key).filter(|count| *count > 1)
            {
                self.staging.letters.insert(key.clone(), count - 1);
            }
            self.handle_bulky(input);
        }
    }

    /// The log takes no more for now, so nothing is gained by waiting.
    pub(super) fn stop_staging(&mut self) {
        (self.staging.progress, self.staging.queued_bytes) = (None, 0);
        self.staging.letters.clear();
        for (input, _) in std::mem::take(&mut self.staging.queue) {
            match (input, self.refusal_of_requests().or_else(|| self.commits.full_disk())) {
                (Bulky::Request(request), Some(refusal)) => drop(request.reply.send(Err(refusal))),
                (input, _) => self.handle_bulky(input),
            }
        }
    }
}

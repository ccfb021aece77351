//! A message whose reply is lost is sent again under the same receipt, and must act once.

use std::time::Duration;

use fastrand::Rng;
use perdure_core::{FailureKind, Key, Outcome};
use perdure_engine::{Ask, Input, Letter};
use tokio::sync::oneshot;

use super::{Clients, Question, Waiting, tally_key};

#[derive(Clone, Copy)]
pub(super) struct Sending {
    pub first_at: Duration,
    pub is_repeat: bool,
}

impl Sending {
    /// An earlier copy of a repeat may still be on its way, so its receipt must stay.
    pub fn confirmation(self, run: &Key, letter: &Letter) -> Option<Input> {
        let is_last = !self.is_repeat && letter.receipt != letter.request;
        letter.receipt.filter(|_| is_last).map(|receipt| Input::Received(run.clone(), receipt))
    }
}

impl Question {
    fn has_receipt(&self) -> bool {
        matches!(self, Self::About(_, Ask::Send(letter)) if letter.receipt.is_some())
    }
}

impl Clients {
    pub(super) fn add_receipt(&mut self, ask: &mut Ask) {
        if let (true, Ask::Send(letter)) = (self.are_remote, ask) {
            // Counting down keeps it apart from the numbers of requests.
            self.receipts = self.receipts.wrapping_sub(1);
            letter.receipt.get_or_insert(self.receipts);
        }
    }

    /// Returns whether any was awaited. The request itself may yet arrive, even after its repeat.
    pub fn lose_reply(&mut self, random: &mut Rng) -> bool {
        let messages = self.waiting.iter_mut().filter(|waiting| waiting.question.has_receipt());
        let lost = random.choice(messages.collect::<Vec<_>>());
        lost.map(|waiting| waiting.answer = oneshot::channel().1).is_some()
    }

    pub(super) fn send_again(&mut self, waiting: Waiting) -> Option<Input> {
        let Waiting { question, asked_at, sending, .. } = waiting;
        let sending = Sending { is_repeat: true, ..sending };
        question.has_receipt().then(|| self.send(question, asked_at, sending))
    }

    /// Once its receipt may have expired, only a request id keeps a call from acting again.
    pub(super) fn check_acted_once(
        &self,
        run: &Key,
        letter: &Letter,
        sending: Sending,
        outcome: &Outcome,
    ) {
        if *run != tally_key() {
            return;
        }
        let is_late = sending.is_repeat && self.now >= sending.first_at + self.receipt_life;
        let is_right = match outcome {
            Ok(times) => times[..] == *b"1" || (is_late && letter.request.is_none()),
            Err(failure) if failure.kind == FailureKind::Conflict => is_late,
            // A tally that is taken for a killer is parked.
            Err(failure) => failure.kind == FailureKind::Parked,
        };
        assert!(is_right, "a repeated call did not get its first result: {outcome:?}");
    }
}

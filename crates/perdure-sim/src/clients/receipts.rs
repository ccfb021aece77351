//! A message whose reply is lost is sent again under the same receipt, and must act once.

use std::time::Duration;

use fastrand::Rng;
use perdure_core::{FailureKind, Key, Outcome};
use perdure_engine::{Answer, Ask, Input, Letter, Refusal};

use super::{Clients, Question, Waiting, tally_key};
use crate::check::Record;

#[derive(Default)]
pub(super) struct Sending {
    first_at: Duration,
    is_repeat: bool,
    pub reply: Fate,
    /// What the server said to an earlier copy.
    first_answer: Option<Outcome>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Fate {
    #[default]
    Awaited,
    /// The client does not know yet.
    Lost,
    Missed,
}

impl Sending {
    pub fn at(first_at: Duration) -> Self {
        Self { first_at, ..Self::default() }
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
        let Some(waiting) = random.choice(messages.collect::<Vec<_>>()) else { return false };
        waiting.sending.reply = if random.bool() { Fate::Lost } else { Fate::Missed };
        true
    }

    pub fn miss_lost_replies(&mut self) {
        let fates = self.waiting.iter_mut().map(|waiting| &mut waiting.sending.reply);
        fates.filter(|fate| **fate == Fate::Lost).for_each(|fate| *fate = Fate::Missed);
    }

    pub(super) fn send_again(&mut self, waiting: Waiting) -> Option<Input> {
        let Waiting { question, asked_at, mut sending, mut answer } = waiting;
        if let Ok(Ok(Answer::Finished(outcome))) = answer.try_recv() {
            sending.first_answer.get_or_insert(outcome);
        }
        let sending = Sending { is_repeat: true, reply: Fate::Awaited, ..sending };
        question.has_receipt().then(|| self.send(question, asked_at, sending))
    }

    /// Checks the answer to a message, and returns what the client then sends.
    pub(super) fn hear_of_letter(
        &mut self,
        (run, letter): (&Key, &Letter),
        sending: Sending,
        answer: &Result<Answer, Refusal>,
        record: &Record,
    ) -> Vec<Input> {
        let outcome = match answer {
            Ok(Answer::Finished(outcome)) => Some(outcome),
            Err(Refusal::Storage(_) | Refusal::Closed) => return Vec::new(),
            _ => None,
        };
        // Once its receipt may have expired, only a request id keeps a message from acting again.
        let is_late = sending.is_repeat && self.now >= sending.first_at + self.receipt_life;
        let is_keyed = letter.receipt == letter.request;
        if let Some(first) =
            sending.first_answer.filter(|first| !(is_keyed && is_turned_away(first)))
        {
            assert!(is_late || outcome == Some(&first), "a repeat got {answer:?}, not {first:?}");
        }
        let Some(outcome) = outcome else { return Vec::new() };
        let has_acted_once = match outcome {
            _ if *run != tally_key() => true,
            Ok(times) => times[..] == *b"1" || (is_late && !is_keyed),
            Err(failure) if failure.kind == FailureKind::Conflict => is_late,
            Err(failure) => failure.kind == FailureKind::Parked,
        };
        assert!(has_acted_once, "a repeated call got {answer:?}");
        match letter.receipt {
            // It did not act, so its id can be used again.
            Some(_) if is_keyed && is_turned_away(outcome) && !sending.is_repeat => {
                [Ask::Resume { accept_changes: false }, Ask::Send(letter.clone().into())]
                    .map(|ask| self.ask((run.clone(), ask), record))
                    .into()
            }
            // An earlier copy of a repeat may still be on its way, so its receipt must stay.
            Some(receipt) if !sending.is_repeat => {
                vec![Input::Received(run.clone(), receipt)]
            }
            _ => Vec::new(),
        }
    }
}

fn is_turned_away(outcome: &Outcome) -> bool {
    outcome.as_ref().is_err_and(|failure| {
        failure.kind == FailureKind::Parked && !failure.message.ends_with("when it resumes")
    })
}

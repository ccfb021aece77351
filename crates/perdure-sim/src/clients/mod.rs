//! Clients that start, watch, signal, stop, list and purge runs, and check every answer.

mod receipts;
mod requests;

use std::time::Duration;

use perdure_core::{Key, Row};
use perdure_engine::{Answer, Ask, Command, Cursor, Input, Query, Refusal, Request};
use tokio::sync::oneshot::{self, error::TryRecvError};

use self::receipts::{Fate, Sending};
pub use self::requests::*;
use crate::check::Record;
use crate::workload::LISTENER;

#[derive(Default)]
pub struct Clients {
    waiting: Vec<Waiting>,
    /// How many of the listener's numbers have been acknowledged.
    pub signalled: u64,
    /// Whether every message has a receipt, as over a connection.
    pub are_remote: bool,
    pub receipt_life: Duration,
    pub now: Duration,
    receipts: u64,
}

struct Waiting {
    question: Question,
    asked_at: u64,
    sending: Sending,
    answer: oneshot::Receiver<Result<Answer, Refusal>>,
}

enum Question {
    About(Key, Ask),
    /// With what the earlier pages held.
    Query(Query, Vec<Row>, u64),
}

impl Clients {
    pub fn ask(&mut self, (run, mut ask): (Key, Ask), record: &Record) -> Input {
        self.add_receipt(&mut ask);
        self.put(Question::About(run, ask), record.batches)
    }

    pub fn query(&mut self, query: Query, record: &Record) -> Input {
        self.put(Question::Query(query, Vec::new(), 0), record.batches)
    }

    fn put(&mut self, question: Question, asked_at: u64) -> Input {
        self.send(question, asked_at, Sending::at(self.now))
    }

    fn send(&mut self, question: Question, asked_at: u64, sending: Sending) -> Input {
        let (reply, answer) = oneshot::channel();
        let input = match &question {
            Question::About(run, ask) => {
                Input::Request(Request { run: run.clone(), ask: ask.clone(), reply })
            }
            Question::Query(query, ..) => {
                Input::Command(Command::Query(query.clone().into()), reply)
            }
        };
        self.waiting.push(Waiting { question, asked_at, sending, answer });
        input
    }

    pub fn are_all_answered(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Checks the answers that have come, and returns the requests that follow from them.
    pub fn listen(&mut self, record: &Record) -> Vec<Input> {
        let mut next = Vec::new();
        for mut waiting in std::mem::take(&mut self.waiting) {
            let heard = match waiting.sending.reply {
                Fate::Awaited => waiting.answer.try_recv(),
                Fate::Lost => Err(TryRecvError::Empty),
                Fate::Missed => Err(TryRecvError::Closed),
            };
            match heard {
                Ok(answer) => self.hear(waiting, answer, record, &mut next),
                Err(TryRecvError::Empty) => self.waiting.push(waiting),
                Err(TryRecvError::Closed) => next.extend(self.send_again(waiting)),
            }
        }
        next
    }

    fn hear(
        &mut self,
        Waiting { question, asked_at, sending, .. }: Waiting,
        answer: Result<Answer, Refusal>,
        record: &Record,
        next: &mut Vec<Input>,
    ) {
        if let Question::About(run, ask) = &question {
            record.check_answer(run, ask, asked_at, &answer);
        }
        if let Question::About(run, Ask::Send(letter)) = &question {
            next.extend(self.hear_of_letter((run, letter), sending, &answer, record));
        }
        match (question, answer) {
            (Question::About(run, _), Ok(Answer::Journal(page))) => {
                next.extend(page.next.map(|from| self.ask((run, Ask::Journal { from }), record)));
            }
            (Question::About(run, Ask::Send(letter)), Ok(Answer::Finished(Ok(_))))
                if run.id() == LISTENER =>
            {
                self.signalled = self.signalled.max(letter.request.map_or(0, |number| number + 1));
            }
            // A parent goes only after its children, so it may take a client several tries.
            (Question::About(parent, _), Ok(Answer::HasChildren(of))) => {
                let is_below = |key: &Key| {
                    key.shares_root(&parent)
                        && *key != parent
                        && key.id().starts_with(&*parent.id())
                };
                let children = record.runs().filter(|(key, _)| is_below(key));
                let mut purges: Vec<_> =
                    children.map(|(key, run)| (key.clone(), run.incarnation)).collect();
                purges.extend(purges.is_empty().then_some((parent, of)));
                let purge = |(run, of)| (run, Ask::Purge { only: Some(of), is_childless: true });
                next.extend(purges.into_iter().map(|run| self.ask(purge(run), record)));
            }
            (Question::Query(query, mut rows, count), Ok(Answer::Page(page))) => {
                rows.extend(page.rows);
                let is_by_id = query.is_open
                    && (query.tags.is_empty() || matches!(query.after, Some(Cursor::Id(_))));
                assert!(!is_by_id || rows.is_sorted_by_key(|row| row.key.id()), "{rows:?}");
                let (query, count) = (Query { after: page.next, ..query }, count + page.count);
                match (&query.after, query.limit) {
                    (Some(_), _) => {
                        next.push(self.put(Question::Query(query, rows, count), asked_at))
                    }
                    (None, Some(_)) => record.rows.check_list(&query, asked_at, &rows),
                    (None, None) => {
                        record.rows.check_count(&query, asked_at, count, record.has_expiry())
                    }
                }
            }
            _ => {}
        }
    }
}

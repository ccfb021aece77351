//! Clients that start, watch, resume and purge runs, and check every answer.

use fastrand::Rng;
use perdure_core::Key;
use perdure_engine::{Answer, Ask, Input, Refusal, Request};
use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::check::Record;
use crate::workload::Program;

#[derive(Default)]
pub struct Clients {
    waiting: Vec<Waiting>,
}

struct Waiting {
    run: Key,
    ask: Ask,
    asked_at: u64,
    answer: oneshot::Receiver<Result<Answer, Refusal>>,
}

pub fn start(program: Program, wait: bool) -> (Key, Ask) {
    let input = serde_json::to_vec(&program).expect("a program is JSON")[..].into();
    (
        Key::new("", &program.id()).expect("a valid id"),
        Ask::Start { function: "root".into(), input, wait },
    )
}

pub fn any_request(random: &mut Rng, program: Program, record: &Record) -> (Key, Ask) {
    let (mut key, start) = start(program, random.bool());
    let ask = match random.u8(..10) {
        0..4 => return (key, start),
        4 => Ask::Result,
        5 => Ask::Status,
        6 => Ask::Resume { accept_changes: false },
        _ => Ask::Purge { only: None, is_childless: false },
    };
    if random.u8(..3) == 0 {
        key = random.choice(record.runs().collect::<Vec<_>>()).map_or(key, |(any, _)| any.clone());
    }
    (key, ask)
}

impl Clients {
    pub fn ask(&mut self, (run, ask): (Key, Ask), record: &Record) -> Input {
        let (reply, answer) = oneshot::channel();
        self.waiting.push(Waiting {
            run: run.clone(),
            ask: ask.clone(),
            asked_at: record.batches,
            answer,
        });
        Input::Request(Request { run, ask, reply })
    }

    pub fn are_all_answered(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Checks the answers that have come, and returns the requests that follow from them.
    pub fn listen(&mut self, record: &Record) -> Vec<Input> {
        let mut next = Vec::new();
        self.waiting.retain_mut(|Waiting { run, ask, asked_at, answer }| {
            let answer = match answer.try_recv() {
                Ok(answer) => answer,
                Err(error) => return error == TryRecvError::Empty,
            };
            record.check_answer(run, ask, *asked_at, &answer);
            if let Ok(Answer::Children { of, children }) = answer {
                // A parent goes only after its children, so it may take a client several tries.
                let left = children.into_iter().filter(|(child, _)| record.run(child).is_some());
                let mut purges: Vec<_> = left.map(|(child, of)| (child, of, false)).collect();
                purges.extend(purges.is_empty().then(|| (run.clone(), of, true)));
                next.extend(purges);
            }
            false
        });
        let purge = |(run, of, is_childless)| (run, Ask::Purge { only: Some(of), is_childless });
        next.into_iter().map(|next| self.ask(purge(next), record)).collect()
    }
}

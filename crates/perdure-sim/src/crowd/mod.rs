//! The clients and workers that use open promises. They outlive the server's crashes.

mod activation;
mod racers;
mod requests;
mod worker;

use std::time::Duration;

use fastrand::Rng;
use perdure_core::{Key, Millis};
use perdure_engine::{Answer, Ask, Command, Input, Now, OpenAsk, Refusal, Request, Tidings};
use tokio::sync::oneshot::{self, error::TryRecvError};

use self::activation::Activation;
pub use self::requests::{
    LONGEST_LEASE, Mark, SCHEDULED_EVERY, SCHEDULED_PREFIX, SCHEDULED_TIMEOUT,
    delete_promise_schedule, key, promise_schedule_key,
};
use self::worker::Worker;
use crate::check::{Asking, Record};
use crate::process::Process;
use crate::workload::{GROUP, POLYGLOT};
use crate::{Coverage, Mishap};

const HEARTBEAT: Duration = Duration::from_millis(25);

pub struct Crowd {
    random: Rng,
    salt: u16,
    has_native_workers: bool,
    /// It has none in a seed without open promises.
    workers: Vec<Worker>,
    /// The activations that are between two requests, each with when it sends the next.
    resting: Vec<(Duration, Activation)>,
    unsent: Vec<Question>,
    waiting: Vec<Waiting>,
    now: Duration,
    /// Whether workers ignore some offers.
    pub is_careless: bool,
    /// Whether streams break just as a notice is on its way.
    pub has_frail_streams: bool,
    pub coverage: Coverage,
}

enum Question {
    Open((Key, OpenAsk), Option<Box<Activation>>),
    Heartbeat(Vec<(Key, u64)>, Duration),
}

struct Waiting {
    question: Question,
    asking: Asking,
    answer: oneshot::Receiver<Result<Answer, Refusal>>,
}

impl Crowd {
    pub fn new(seed: u64, is_present: bool, has_native_workers: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut workers = vec![
            Worker::new(Some(POLYGLOT), "a"),
            Worker::new(Some(POLYGLOT), "b"),
            Worker::new(None, "pushed"),
        ];
        // It is in the native workers' group, lacks their functions, and gives each task back.
        workers.extend(random.bool().then(|| Worker::new(Some(GROUP), "novice")));
        workers.retain(|_| is_present);
        let (resting, unsent, waiting, now, is_careless, coverage) = Default::default();
        Self {
            salt: random.u16(..),
            random,
            has_native_workers,
            workers,
            resting,
            unsent,
            waiting,
            now,
            is_careless,
            has_frail_streams: false,
            coverage,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub fn due(&self) -> Option<Duration> {
        let resting =
            self.resting.iter().map(|(at, next)| self.workers[next.worker].frozen_until.max(*at));
        let dues = self.workers.iter().filter_map(Worker::due).chain(resting);
        dues.filter(|due| *due < Duration::MAX).min()
    }

    pub fn is_idle(&self) -> bool {
        self.due().is_none() && self.waiting.is_empty() && self.unsent.is_empty()
    }

    /// Checks what the server has said, and sends what is due. Returns whether it sent anything.
    pub fn act(&mut self, now: Now, process: &mut Process, record: &mut Record) -> bool {
        let inputs = process.inputs.len() + process.news.len();
        self.listen(now, record);
        for at in 0..self.workers.len() {
            self.workers[at].connect(&mut self.random, self.now, &mut process.news);
            process.inputs.extend(self.beat(at));
        }
        let is_due = |(at, next): &mut (Duration, Activation)| {
            self.workers[next.worker].frozen_until.max(*at) <= self.now
        };
        let ready = self.resting.extract_if(.., is_due);
        self.unsent
            .extend(ready.map(|(_, next)| Question::Open(next.request.clone(), Some(next.into()))));
        for question in self.unsent.drain(..) {
            let Question::Open((run, ask), _) = &question else { continue };
            let ((reply, answer), asking) = (oneshot::channel(), record.promises.ask(run, ask));
            let (run, ask) = (run.clone(), Ask::Open(ask.clone().into()));
            process.inputs.push(Input::Request(Request { run, ask, reply }));
            self.waiting.push(Waiting { question, asking, answer });
        }
        process.inputs.len() + process.news.len() > inputs
    }

    fn listen(&mut self, now: Now, record: &mut Record) {
        self.now = now.steady;
        for at in 0..self.workers.len() {
            self.take_notices(at, record);
        }
        let mut at = 0;
        while let Some(waiting) = self.waiting.get_mut(at) {
            waiting.asking.earliest = waiting.asking.earliest.min(now.wall);
            let answer = match waiting.answer.try_recv() {
                Ok(answer) => answer,
                Err(TryRecvError::Closed) => Err(Refusal::Closed),
                Err(TryRecvError::Empty) => {
                    at += 1;
                    continue;
                }
            };
            let waiting = self.waiting.swap_remove(at);
            self.hear(waiting, answer, now.wall, record);
        }
    }

    fn take_notices(&mut self, at: usize, record: &mut Record) {
        let worker = &mut self.workers[at];
        let (notices, mut is_cut) = (worker.receive(&mut self.random, self.now), false);
        if self.has_frail_streams && !notices.is_empty() && self.random.u8(..8) == 0 {
            worker.cut(&mut self.random, self.now);
            self.coverage.add(Mishap::NoticeLostWithStream, 1);
            is_cut = true;
        }
        for (notice, has_arrived) in notices {
            record.promises.check_notice(&notice);
            let Tidings::Offer(task, version) = notice.tidings else { continue };
            if self.is_careless && self.random.u8(..10) == 0 {
                self.coverage.add(Mishap::OfferIgnored, 1);
            } else if has_arrived && !is_cut {
                let lease = requests::lease(&mut self.random, worker.name);
                self.resting.push((self.now, Activation::of_offer(at, task, version, lease)));
            }
        }
    }

    fn hear(
        &mut self,
        Waiting { question, asking, .. }: Waiting,
        answer: Result<Answer, Refusal>,
        wall: Millis,
        record: &mut Record,
    ) {
        let activation = match question {
            Question::Heartbeat(tasks, sent_at) if answer.is_ok() => {
                return record.promises.note_heartbeat(&tasks, sent_at);
            }
            Question::Heartbeat(..) => return,
            Question::Open((key, ask), activation) => {
                record.promises.check_answer(&key, &ask, asking, &answer);
                let Some(activation) = activation else { return };
                activation
            }
        };
        let (worker, random) = (&mut self.workers[activation.worker], &mut self.random);
        let gives_up = worker.group == Some(GROUP) || random.u8(..40) == 0;
        let pause = match answer {
            Err(Refusal::Storage(_)) => 100,
            _ => random.choice([0, 0, 0, 0, 1, 10]).unwrap(),
        };
        if let Some(next) = activation.hear(answer, gives_up, random, wall) {
            worker.beats_at.get_or_insert(self.now + HEARTBEAT);
            self.resting.push((self.now + Duration::from_millis(pause), next));
        }
    }

    fn beat(&mut self, at: usize) -> Option<Input> {
        let worker = &mut self.workers[at];
        worker.beats_at.take_if(|due| worker.frozen_until.max(*due) <= self.now)?;
        let waiting = self.waiting.iter().filter_map(|waiting| match &waiting.question {
            Question::Open(_, activation) => activation.as_deref(),
            Question::Heartbeat(..) => None,
        });
        let own = waiting.chain(self.resting.iter().map(|(_, next)| next));
        let held = own.filter(|next| next.worker == at).filter_map(|next| next.held.as_ref());
        let held: Vec<_> = held.map(|(fence, _)| (fence.task.clone(), fence.version)).collect();
        if held.is_empty() {
            return None;
        }
        worker.beats_at = Some(self.now + HEARTBEAT);
        let (reply, answer) = oneshot::channel();
        let question = Question::Heartbeat(held.clone(), self.now);
        self.waiting.push(Waiting { question, asking: Asking::default(), answer });
        Some(Input::Command(Command::Renew(worker.name.into(), held), reply))
    }

    /// Does harm to one worker.
    pub fn disturb(&mut self) {
        let (at, random) = (self.random.usize(..self.workers.len()), &mut self.random);
        let worker = &mut self.workers[at];
        let mishap =
            random.choice([Mishap::HolderStalled, Mishap::HolderCrashed, Mishap::StreamCut]);
        match mishap {
            Some(Mishap::HolderStalled) => {
                let length = Duration::from_millis(random.choice([20, 100, 600]).unwrap());
                worker.frozen_until = worker.frozen_until.max(self.now + length);
            }
            Some(Mishap::HolderCrashed) => {
                worker.cut(random, self.now);
                self.resting.retain(|(_, next)| next.worker != at);
                for waiting in &mut self.waiting {
                    if let Question::Open(_, activation) = &mut waiting.question {
                        activation.take_if(|activation| activation.worker == at);
                    }
                }
            }
            _ => worker.cut(random, self.now),
        }
        mishap.into_iter().for_each(|mishap| self.coverage.add(mishap, 1));
    }
}

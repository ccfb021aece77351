//! A client's request, as a future whose options can be set before it is awaited.

use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::{Duration, SystemTime};

use perdure_core::{Beginning, Content, Key, Options};
use perdure_engine::{Answer, Ask, Input, Letter, Refusal};
use serde::Serialize;
use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_64;

use crate::options::{Target, run_options, text, topic};
use crate::{Client, Error, Result, Run, json};

type Finish<T> = fn(&Client, &Key, Answer) -> Result<T>;

/// A request to the engine. It is sent when it is first polled, and gives a `Result<T>`.
#[must_use = "a request is not sent until it is awaited"]
pub struct Request<T> {
    client: Client,
    state: State,
    finish: Finish<T>,
}

enum State {
    /// If there is no such run, the others are tried, from the last.
    Unsent {
        run: Key,
        ask: Ask,
        others: Vec<Key>,
    },
    Sent {
        run: Key,
        answer: oneshot::Receiver<Result<Answer, Refusal>>,
        retry: Option<Box<(Ask, Vec<Key>)>>,
        receipt: Option<u64>,
    },
    Refused(Error),
}

impl<T> Request<T> {
    #[inline]
    pub(crate) fn new(client: &Client, prepared: Result<(Key, Ask)>, finish: Finish<T>) -> Self {
        let state = prepared.map_or_else(State::Refused, |(run, ask)| State::Unsent {
            run,
            ask,
            others: Vec::new(),
        });
        Self { client: client.clone(), state, finish }
    }

    /// An id is a run's own, or the one that a child shows, or that of an open promise.
    pub(super) fn by_id(client: &Client, id: &str, ask: Result<Ask>, finish: Finish<T>) -> Self {
        // Signals are many, and an open promise takes none.
        let is_named = matches!(&ask, Ok(Ask::Send(letter)) if matches!(&letter.content, Content::Post(topic, _) if !topic.name.as_bytes().is_empty()));
        let open = (!is_named).then(|| Key::rooted(client.space().as_bytes(), id).ok()).flatten();
        let mut others: Vec<Key> =
            open.into_iter().chain(Key::of_child(client.space(), id)).collect();
        let state = match (ask, client.key_of(id).or_else(|error| others.pop().ok_or(error))) {
            (Ok(ask), Ok(run)) => State::Unsent { run, ask, others },
            (Err(error), _) | (_, Err(error)) => State::Refused(error),
        };
        Self { client: client.clone(), state, finish }
    }

    fn change(mut self, change: impl FnOnce(&mut Ask) -> Result<()>) -> Self {
        if let State::Unsent { ask, .. } = &mut self.state
            && let Err(error) = change(ask)
        {
            self.state = State::Refused(error);
        }
        self
    }

    pub(super) fn set_option(self, set: impl FnOnce(&mut Options)) -> Self {
        self.change(|ask| {
            if let Some(beginning) = beginning_of(ask) {
                set(beginning.options.get_or_insert_default());
            }
            Ok(())
        })
    }

    /// Makes a repeat of this [call to an entity](Client::ask) give the first result. That is kept for
    /// ten minutes; after that, a repeat is an error for as long as the id is [remembered](Sending::request_id).
    pub fn request_id(self, id: impl AsRef<str>) -> Self {
        let id = id.as_ref();
        self.change(|ask| match ask {
            Ask::Send(letter) => {
                letter.request = Some(xxh3_64(text("request's id", id)?.as_bytes()));
                let is_call =
                    matches!(&letter.content, Content::Operate(operation) if operation.is_call);
                letter.receipt = letter.request.filter(|_| is_call);
                Ok(())
            }
            _ => Err(Error::invalid(
                "`request_id` is for an operation or a signal, and must follow `signal`",
            )),
        })
    }
}

fn beginning_of(ask: &mut Ask) -> Option<&mut Beginning> {
    match ask {
        Ask::Start { beginning, .. } => Some(beginning),
        Ask::Send(letter) => letter.start.as_mut(),
        _ => None,
    }
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<T>> {
        let Self { client, state, finish } = &mut *self;
        loop {
            match state {
                State::Refused(error) => return Poll::Ready(Err(error.clone())),
                State::Unsent { run, ask, others } => {
                    let (ask, (reply, answer)) =
                        (std::mem::replace(ask, Ask::Status), oneshot::channel());
                    let receipt = if let Ask::Send(letter) = &ask { letter.receipt } else { None };
                    let retry = (!others.is_empty())
                        .then(|| Box::new((ask.clone(), std::mem::take(others))));
                    client.post(Input::Request(perdure_engine::Request {
                        run: run.clone(),
                        ask,
                        reply,
                    }));
                    *state = State::Sent { run: run.clone(), answer, retry, receipt };
                }
                State::Sent { run, answer, retry, receipt } => {
                    let answer =
                        ready!(Pin::new(answer).poll(task)).unwrap_or(Err(Refusal::Closed));
                    receipt
                        .iter()
                        .for_each(|receipt| client.post(Input::Received(run.clone(), *receipt)));
                    match (answer, retry.take()) {
                        (Err(Refusal::NotFound), Some(retry)) => {
                            let (ask, mut others) = *retry;
                            let run = others.pop().expect("there is another to try");
                            *state = State::Unsent { run, ask, others }
                        }
                        (Err(refusal), _) => {
                            return Poll::Ready(Err(Error::from_refusal(run, refusal)));
                        }
                        (Ok(answer), _) => return Poll::Ready(finish(client, run, answer)),
                    }
                }
            }
        }
    }
}

/// A signal, or a promise's outcome, on its way. Awaiting it returns once that is durable.
#[must_use = "nothing is sent until this is awaited"]
pub struct Sending(pub(crate) Request<()>);

impl Sending {
    /// Makes a repeat of this request do nothing, as after a crash or a lost reply. Each run and
    /// entity remembers the last 1,000 ids, until it is purged or deleted.
    pub fn request_id(self, id: impl AsRef<str>) -> Self {
        Self(self.0.request_id(id))
    }
}

/// The start of a run. It is sent when it is first polled, and gives a `Result<T>`.
#[must_use = "no run is started until this is awaited"]
pub struct Start<T>(pub(super) Request<T>);

impl<T> Start<T> {
    run_options!();

    fn set(self, _: &str, _: Target, set: impl FnOnce(&mut Options)) -> Self {
        Self(self.0.set_option(set))
    }

    fn refuse(self, error: Error) -> Self {
        Self(self.0.change(|_| Err(error)))
    }
}

impl<T> Start<Run<T>> {
    /// Sends the run a signal, and starts it first only if it does not exist. Both commit together.
    /// The input is only for that start, and is not compared with an existing run's.
    pub fn signal(self, name: &str, value: impl Serialize) -> Self {
        Self(self.0.change(|ask| {
            let content = Content::Post(topic(name, false)?, Ok(json::of("the signal", &value)?));
            let Ask::Start { beginning, .. } = ask else {
                return Err(Error::invalid("a start carries one signal"));
            };
            *ask = Ask::Send(Box::new(Letter {
                content,
                request: None,
                receipt: None,
                start: Some(beginning.clone()),
            }));
            Ok(())
        }))
    }

    /// Gives the signal a [request id](Sending::request_id).
    pub fn request_id(self, id: impl AsRef<str>) -> Self {
        Self(self.0.request_id(id))
    }
}

impl<T> Future for Start<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(task)
    }
}

impl Future for Sending {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll(task)
    }
}

/// For a request whose answer says only whether it was accepted.
pub(crate) fn accepted(_: &Client, _: &Key, answer: Answer) -> Result<()> {
    match answer {
        Answer::Finished(Err(failure)) => Err(Error::from_failure(*failure)),
        _ => Ok(()),
    }
}

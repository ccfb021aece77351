//! What a client can tell a run, and learn from it.

use std::marker::PhantomData;
use std::time::Duration;

use perdure_core::{Beginning, Content, Key, Kind, Outcome, Payload, Topic};
use perdure_engine::{Answer, Ask};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::request::accepted;
use super::starts::handle;
use super::{Request, Sending, misanswered};
use crate::options::topic;
use crate::time::millis;
use crate::{Client, Error, Result, Run, Status, Waiting, json};

impl Client {
    /// Tells where a run stands.
    pub async fn status(&self, id: impl AsRef<str>) -> Result<Status> {
        let finish = |_: &_, _: &_, answer| match answer {
            Answer::Status(status) => Ok(*status),
            _ => Err(misanswered()),
        };
        let mut status = Request::by_id(self, id.as_ref(), Ok(Ask::Status), finish).await?;
        for call in &mut status.pending {
            if let Waiting::Lock { entity, holder, .. } | Waiting::Entity { entity, holder, .. } =
                &mut call.waiting
            {
                let key =
                    Key::of(Kind::Entity, self.space().as_bytes(), [entity.as_bytes(), b"", b""]);
                *holder = self.inspect(key, false).await?.holder;
            }
        }
        Ok(status)
    }

    /// Sends a run a [signal](crate::Context::signal). It is kept until the run takes it.
    ///
    /// It is an error if the run is unknown or has finished, or waits for a value of another type.
    /// A run that meets such a value later skips it, and says so in its status.
    pub fn signal(&self, id: impl AsRef<str>, name: &str, value: impl Serialize) -> Sending {
        self.post_to(id.as_ref(), topic(name, false), json::of("the signal", &value).map(Ok))
    }

    /// Gives a run's [promise](crate::Context::promise) its value, before or after the run waits.
    ///
    /// It is an error if the promise has settled, or if the run waits for a value of another type.
    pub fn resolve(&self, id: impl AsRef<str>, name: &str, value: impl Serialize) -> Sending {
        self.post_to(id.as_ref(), topic(name, true), json::of("the value", &value).map(Ok))
    }

    /// Like [`resolve`](Self::resolve), with an error for the run's await to return.
    pub fn reject(&self, id: impl AsRef<str>, name: &str, error: impl Into<Error>) -> Sending {
        self.post_to(id.as_ref(), topic(name, true), Ok(rejection(error.into())))
    }

    fn post_to(&self, id: &str, topic: Result<Topic>, value: Result<Outcome>) -> Sending {
        let ask = topic.and_then(|topic| Ok(Content::Post(topic, value?).into()));
        Sending(Request::by_id(self, id, ask, accepted))
    }

    /// Asks a run to stop, with its children and steps. Its function gets an error at an await, and
    /// can clean up. This returns once the request is durable, and does nothing to a finished run.
    pub async fn cancel(&self, id: impl AsRef<str>) -> Result<()> {
        self.tell(id.as_ref(), Content::Cancel.into()).await
    }

    /// Ends a run and its children at once, even if they are parked. No more of their code runs, not
    /// even undos. Their steps are dropped, and their locks are released.
    pub async fn terminate(&self, id: impl AsRef<str>, reason: &str) -> Result<()> {
        let reason =
            perdure_core::Failure::new(perdure_core::FailureKind::Terminated, reason).message;
        self.tell(id.as_ref(), Content::Terminate(reason, 0).into()).await
    }

    /// Holds a run's function until it is resumed. The calls that it has made go on, and their
    /// results wait. It is an error if the run has finished.
    pub async fn suspend(&self, id: impl AsRef<str>) -> Result<()> {
        self.tell(id.as_ref(), Content::Suspend.into()).await
    }

    /// Lets a suspended run go on, and tries a parked one again. It does nothing to any other.
    pub async fn resume(&self, id: impl AsRef<str>) -> Result<()> {
        self.tell(id.as_ref(), Ask::Resume { accept_changes: false }).await
    }

    /// Like [`resume`](Self::resume), and accepts that the calls recorded so far differ from the
    /// code in name or input. Each still gets the result recorded at its position. The run need not
    /// have parked yet.
    pub async fn resume_accepting_changes(&self, id: impl AsRef<str>) -> Result<()> {
        self.tell(id.as_ref(), Ask::Resume { accept_changes: true }).await
    }

    fn tell(&self, id: &str, ask: Ask) -> Request<()> {
        Request::by_id(self, id, Ok(ask), accepted)
    }

    /// What the run has [published](crate::Context::publish) last, if anything.
    pub async fn progress<P: DeserializeOwned>(&self, id: impl AsRef<str>) -> Result<Option<P>> {
        Follow { after: None, ..self.follow(id) }.next().await
    }

    /// Follows what the run publishes.
    pub fn follow<P: DeserializeOwned>(&self, id: impl AsRef<str>) -> Follow<P> {
        Follow {
            client: self.clone(),
            id: id.as_ref().into(),
            after: Some(0),
            progress: PhantomData,
        }
    }

    /// A promise that belongs to no run: any client can settle it, and any run or client can wait
    /// for it. It is created if it is new. It shares the ids of runs, and is listed and purged as one.
    pub fn promise<T>(&self, id: impl AsRef<str>) -> Request<StandalonePromise<T>> {
        let beginning =
            Beginning { function: "".into(), input: Payload::null(), time: 0, options: None };
        let prepared =
            self.key_of(id.as_ref()).map(|key| (key, Ask::Start { beginning, wait: false }));
        Request::new(self, prepared, |client, key, answer| {
            handle(client, key, answer).map(StandalonePromise)
        })
    }

    /// For an operator, who may mean a promise of the Resonate protocol.
    #[doc(hidden)]
    pub async fn find_or_create_promise<T>(&self, id: &str) -> Result<StandalonePromise<T>> {
        let open = Key::rooted(self.space().as_bytes(), id).map_err(Error::invalid);
        match Request::new(self, open.map(|key| (key, Ask::Status)), handle).await {
            Err(error) if error.kind() == crate::ErrorKind::NotFound => self.promise(id).await,
            found => found.map(StandalonePromise),
        }
    }
}

/// Only its text and value cross, so that a rejection is not taken for a cancellation.
fn rejection(error: Error) -> Outcome {
    let mut failure = error.into_failure();
    failure.kind = perdure_core::FailureKind::Failed;
    Err(failure)
}

/// Made by [`Client::follow`].
pub struct Follow<P> {
    client: Client,
    id: String,
    after: Option<u64>,
    progress: PhantomData<fn() -> P>,
}

impl<P: DeserializeOwned> Follow<P> {
    /// Waits for progress that is later than the last, and gives `None` once the run has finished.
    /// A slow follower skips to the latest. If the run parks, that is an error.
    pub async fn next(&mut self) -> Result<Option<P>> {
        let ask = Ok(Ask::Progress { after: self.after });
        let Answer::Progress(Some((number, value))) =
            Request::by_id(&self.client, &self.id, ask, |_, _, answer| Ok(answer)).await?
        else {
            return Ok(None);
        };
        self.after = Some(number);
        json::read(format_args!("run {:?} published", self.id), &value).map(Some)
    }
}

/// Made by [`Client::promise`].
pub struct StandalonePromise<T>(Run<T>);

impl<T> Request<StandalonePromise<T>> {
    /// If the promise is new, it fails with [`TimedOut`](crate::ErrorKind::TimedOut) after this long.
    pub fn timeout(self, duration: Duration) -> Self {
        self.set_option(|options| options.timeout = Some(millis(duration)))
    }
}

impl<T: Serialize + DeserializeOwned> StandalonePromise<T> {
    /// Gives it its value. It is an error if it has settled.
    pub fn resolve(&self, value: T) -> Sending {
        self.settle(json::of("the value", &value).map(Ok))
    }

    /// Gives it an error. It is an error if it has settled.
    pub fn reject(&self, error: impl Into<Error>) -> Sending {
        self.settle(Ok(rejection(error.into())))
    }

    fn settle(&self, outcome: Result<Outcome>) -> Sending {
        let topic = Topic { is_promise: true, name: "".into() };
        let ask =
            outcome.map(|outcome| (self.0.key().clone(), Content::Post(topic, outcome).into()));
        Sending(Request::new(self.0.client(), ask, accepted))
    }

    /// Waits until it has settled.
    pub async fn result(&self) -> Result<T> {
        self.0.result().await
    }
}

impl<T> std::fmt::Debug for StandalonePromise<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("StandalonePromise").field(&self.0.id()).finish()
    }
}

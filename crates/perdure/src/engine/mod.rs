//! The handle through which a program starts and observes runs.

mod builder;
mod run;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use perdure_core::{Key, Payload};
use perdure_engine::threads::Running;
use perdure_engine::{Answer, Ask, Input, Refusal, Reply, Request};
use perdure_storage::Identity;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub use self::builder::EngineBuilder;
pub use self::run::Run;
use self::run::result_of;
use crate::definition::{Code, Item};
use crate::registry::Registry;
use crate::{Error, ErrorKind, Function, Result, Status};

/// Every run of an embedded engine is in the default namespace.
const NAMESPACE: &str = "";
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// Runs functions durably in this process. Clones share one engine.
///
/// Every answer waits until what it reveals is on disk. Dropping the last clone closes the
/// directory without waiting for running steps, which run again when it next opens.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    running: Running,
    registry: Arc<Registry>,
    identity: Identity,
    runtime: Handle,
}

/// Counts since the engine opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// How many times the log was synced.
    pub commits: u64,
    /// How much was written to the log.
    pub log_bytes: u64,
}

impl Engine {
    /// Begins to set up an engine.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// Starts a run of `function`, and returns once that is durable.
    ///
    /// If a run has this id already, this attaches to it, so a start can safely be repeated.
    /// Another function or input under that id is an error.
    pub async fn start<F: Function>(
        &self,
        id: impl AsRef<str>,
        function: F,
        input: F::Input,
    ) -> Result<Run<F::Output>> {
        let (key, ask) = self.prepare(id.as_ref(), function.item(), &input, false)?;
        self.begin(key, ask).await
    }

    /// [`start`](Self::start) and [`result`](Run::result) in one request.
    pub async fn run<F: Function>(
        &self,
        id: impl AsRef<str>,
        function: F,
        input: F::Input,
    ) -> Result<F::Output> {
        let (key, ask) = self.prepare(id.as_ref(), function.item(), &input, true)?;
        result_of(&key, self.ask(&key, ask).await?)
    }

    /// Like [`start`](Self::start), for a function whose name is known only at run time. The input
    /// must fit the function's parameters.
    pub async fn start_by_name<T: DeserializeOwned>(
        &self,
        id: impl AsRef<str>,
        function: &str,
        input: impl Serialize,
    ) -> Result<Run<T>> {
        let key = key_of(id.as_ref())?;
        let item = self.0.registry.find("function", function.as_bytes()).map_err(Error::invalid)?;
        let input = item.encode_input(&input)?;
        if let Code::Function { check_input, .. } = item.code {
            check_input(&input).map_err(|error| {
                Error::invalid(format_args!("{item} cannot take the input {input}: {error}"))
            })?;
        }
        self.begin(key, start(item, input, false)).await
    }

    /// Finds an existing run, whose result is a `T`.
    pub async fn attach<T: DeserializeOwned>(&self, id: impl AsRef<str>) -> Result<Run<T>> {
        let (key, _) = self.ask_by_id(id.as_ref(), || Ask::Status).await?;
        Ok(Run::new(self.clone(), key))
    }

    /// Tells where a run stands.
    pub async fn status(&self, id: impl AsRef<str>) -> Result<Status> {
        self.ask_by_id(id.as_ref(), || Ask::Status).await.map(|(_, answer)| status_of(answer))
    }

    /// Tries a parked run again. It does nothing to a run that is not parked.
    pub async fn resume(&self, id: impl AsRef<str>) -> Result<()> {
        self.ask_by_id(id.as_ref(), || Ask::Resume { accept_changes: false }).await.map(drop)
    }

    /// Like [`resume`](Self::resume), and accepts that the calls recorded so far differ from the
    /// code in name or input. Each still gets the result recorded at its position. The run need not
    /// have parked yet.
    pub async fn resume_accepting_changes(&self, id: impl AsRef<str>) -> Result<()> {
        self.ask_by_id(id.as_ref(), || Ask::Resume { accept_changes: true }).await.map(drop)
    }

    /// Counts what the engine has done since it opened.
    pub fn metrics(&self) -> Metrics {
        let (commits, log_bytes) = self.0.running.committed();
        Metrics { commits, log_bytes }
    }

    /// Gives running steps two seconds to finish, writes a checkpoint and closes the directory,
    /// for every clone. Unfinished runs go on when it next opens.
    pub async fn shutdown(&self) -> Result<()> {
        match self.send(|reply| Input::Shutdown { grace: SHUTDOWN_GRACE, reply }).await {
            Err(Refusal::Storage(error)) => Err(Error::from_storage(&error)),
            _ => Ok(()),
        }
    }

    fn prepare(
        &self,
        id: &str,
        item: &Item,
        input: &impl Serialize,
        wait: bool,
    ) -> Result<(Key, Ask)> {
        self.0.registry.check(item).map_err(Error::invalid)?;
        Ok((key_of(id)?, start(item, item.encode_input(input)?, wait)))
    }

    async fn begin<T>(&self, key: Key, ask: Ask) -> Result<Run<T>> {
        self.ask(&key, ask).await?;
        Ok(Run::new(self.clone(), key))
    }

    async fn ask(&self, key: &Key, ask: Ask) -> Result<Answer> {
        let answer = self.send(|reply| Input::Request(Request { run: key.clone(), ask, reply }));
        answer.await.map_err(|refusal| Error::from_refusal(key, refusal))
    }

    /// An id is a run's own, or else the one that a child shows.
    async fn ask_by_id(&self, id: &str, ask: impl Fn() -> Ask) -> Result<(Key, Answer)> {
        let found = async |key: Key| self.ask(&key, ask()).await.map(|answer| (key, answer));
        let own = async { found(key_of(id)?).await }.await;
        let is_absent =
            |error: &Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid);
        match Key::of_child(NAMESPACE, id) {
            Some(child) if own.as_ref().is_err_and(is_absent) => found(child).await,
            _ => own,
        }
    }

    #[inline]
    fn send<I: FnOnce(Reply) -> Input>(
        &self,
        input: I,
    ) -> impl Future<Output = Result<Answer, Refusal>> + use<I> {
        let (reply, answer) = oneshot::channel();
        self.0.running.mailbox().send(input(reply));
        async { answer.await.unwrap_or(Err(Refusal::Closed)) }
    }
}

fn key_of(id: &str) -> Result<Key> {
    Key::new(NAMESPACE, id).map_err(Error::invalid)
}

fn start(item: &Item, input: Payload, wait: bool) -> Ask {
    Ask::Start { function: item.name.into(), input, wait }
}

fn status_of(answer: Answer) -> Status {
    let Answer::Status(status) = answer else { unreachable!("a status was asked for") };
    *status
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.running.stop();
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

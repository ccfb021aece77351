//! The handle through which a program starts and observes runs.

mod builder;
mod control;
mod entities;
mod lists;
mod request;
mod run;
mod starts;
mod upkeep;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use perdure_core::Key;
use perdure_engine::threads::Running;
use perdure_engine::{Answer, Host, Input, Refusal, Reply, Settings, moment};
use perdure_storage::{Identity, Storage};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub use self::builder::EngineBuilder;
pub use self::control::{Follow, StandalonePromise};
pub use self::lists::{Filter, Page, RunSummary};
pub use self::request::{Request, Sending, Start};
pub use self::run::Run;
use crate::registry::Registry;
use crate::{Error, Result};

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
    has_own_clock: bool,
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

    /// Recovers, which blocks.
    pub(crate) fn begin(
        storage: Storage,
        settings: Settings,
        registry: Arc<Registry>,
        host: Arc<dyn Host>,
        runtime: Handle,
    ) -> Result<Self> {
        let (identity, has_own_clock) = (storage.identity.clone(), settings.skips_time);
        let running = Running::start(storage, settings, host, runtime.clone(), getrandom::u64()?);
        let running = running.map_err(|error| Error::from_storage(&error))?;
        Ok(Self(Arc::new(Inner { running, registry, identity, runtime, has_own_clock })))
    }

    /// The engine's clock. It differs from the machine's only in a [test](crate::testing).
    pub fn now(&self) -> SystemTime {
        self.0
            .has_own_clock
            .then(|| self.0.running.wall())
            .flatten()
            .map_or_else(SystemTime::now, moment)
    }

    /// Counts what the engine has done since it opened.
    pub fn metrics(&self) -> Metrics {
        let (commits, log_bytes) = self.0.running.committed();
        Metrics { commits, log_bytes }
    }

    /// Gives running steps two seconds to finish, writes a checkpoint and closes the directory,
    /// for every clone. Unfinished runs go on when it next opens.
    pub async fn shutdown(&self) -> Result<()> {
        match self.exchange(|reply| Input::Shutdown { grace: SHUTDOWN_GRACE, reply }).await {
            Err(Refusal::Storage(error)) => Err(Error::from_storage(&error)),
            _ => Ok(()),
        }
    }

    pub(crate) fn stop(&self) {
        self.0.running.stop();
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.0.registry
    }

    #[inline]
    fn post(&self, input: Input) {
        self.0.running.mailbox().send(input);
    }

    async fn exchange(&self, input: impl FnOnce(Reply) -> Input) -> Result<Answer, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.post(input(reply));
        answer.await.unwrap_or(Err(Refusal::Closed))
    }

    /// For a request that is about no one run.
    pub(crate) async fn command(&self, input: impl FnOnce(Reply) -> Input) -> Result<Answer> {
        self.exchange(input).await.map_err(|refusal| Error::from_refusal(&"", refusal))
    }
}

fn key_of(id: &str) -> Result<Key> {
    Key::new(NAMESPACE, id).map_err(Error::invalid)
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

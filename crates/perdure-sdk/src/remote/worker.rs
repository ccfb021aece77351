//! A process that runs functions, steps and entities for a server.

use std::sync::Arc;
use std::time::Duration;

use perdure_engine::threads::Working;
use perdure_engine::{Executor, Input, Introduction, vetting};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::link::ServerLink;
use super::{Connect, Target};
use crate::options::text;
use crate::registration::{Registrations, registration_methods};
use crate::registry::{LocalHost, Registry};
use crate::{Error, ErrorKind, Result};

/// A turn takes microseconds, so this only bounds what waits for a worker that is stuck.
const MAX_TURNS: u32 = 4096;

/// Runs its functions, steps and entities for a server, from when it has connected.
///
/// It keeps nothing that matters, so it may be killed at any time. If it loses the server, its steps
/// go on while it connects again. Dropping it stops it without waiting for them.
#[must_use = "a worker stops when it is dropped; call `run`"]
pub struct Worker {
    working: Working,
    grace: Duration,
}

/// Made by [`Worker::builder`].
#[must_use]
pub struct WorkerBuilder {
    code: Registrations,
    name: Option<String>,
    groups: Vec<String>,
    max_steps: usize,
    memory: u64,
    grace: Duration,
}

impl Worker {
    /// Begins to set up a worker.
    pub fn builder() -> WorkerBuilder {
        WorkerBuilder::of(Registrations::default())
    }

    /// Works until the process gets SIGTERM or Ctrl-C, and then [shuts down](Self::shutdown). A second
    /// signal ends the wait for steps.
    pub async fn run(self) -> Result<()> {
        stop_signal().await?;
        tracing::info!(
            "the worker takes no new work, and gives its steps {:?} to finish",
            self.grace
        );
        tokio::select! {
            drained = self.shutdown() => drained,
            again = stop_signal() => again.and(self.stop(Duration::ZERO).await),
        }
    }

    /// Takes no new work, lets running steps finish within the [grace](WorkerBuilder::grace), and
    /// disconnects. The steps that are left run again elsewhere.
    pub async fn shutdown(&self) -> Result<()> {
        self.stop(self.grace).await
    }

    async fn stop(&self, grace: Duration) -> Result<()> {
        let (reply, stopped) = oneshot::channel();
        self.working.mailbox().send(Input::Shutdown { grace, reply });
        Ok(stopped.await.map(drop)?)
    }
}

/// Waits for SIGTERM or Ctrl-C.
#[doc(hidden)]
pub async fn stop_signal() -> Result<()> {
    #[cfg(unix)]
    {
        let mut terminate =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        }
    }
    #[cfg(not(unix))]
    Ok(tokio::signal::ctrl_c().await?)
}

impl WorkerBuilder {
    pub(crate) fn of(code: Registrations) -> Self {
        Self {
            code,
            name: None,
            groups: Vec::new(),
            max_steps: 8192,
            memory: 256 << 20,
            grace: Duration::from_secs(25),
        }
    }

    registration_methods!();

    /// Sets the name that operators see. The default is the machine's name and the process's id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Joins a group, so that it also gets the calls and runs that [name it](crate::Promise::group).
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.groups.push(group.into());
        self
    }

    /// Sets how many steps it runs at once. The default is 8,192.
    pub fn max_steps(self, steps: usize) -> Self {
        Self { max_steps: steps, ..self }
    }

    /// Sets the budget, in bytes, for the functions and entities that it keeps between their turns.
    /// The default is 256 MiB.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Sets how long a shutdown waits for running steps. The default is 25 seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Connects to a server, as in `http://127.0.0.1:8001`, waiting for one to come up. Steps run on
    /// the tokio runtime that this is awaited on.
    pub fn connect(self, url: impl AsRef<str>) -> Connect<Worker> {
        Connect::new(url.as_ref(), async move |Target { address, patience, .. }| {
            let runtime = Handle::try_current()
                .map_err(|_| Error::invalid("a worker must connect on a tokio runtime"))?;
            let (grace, (executor, registry), (opened, outcome)) =
                (self.grace, self.build()?, oneshot::channel());
            let link = Box::new(ServerLink::new(address, patience, opened)?);
            let working = Working::start(executor, link, Arc::new(LocalHost(registry)), runtime);
            let stopped = || Error::of(ErrorKind::Closed, "the worker has stopped".into());
            outcome.await.map_err(|_| stopped())?.map(|()| Worker { working, grace })
        })
    }

    fn build(self) -> Result<(Executor, Arc<Registry>)> {
        let registry = Registry::new(self.code, true)?;
        let mut groups =
            self.groups.iter().map(|group| text("group", group)).collect::<Result<Vec<_>>>()?;
        groups.sort();
        groups.dedup();
        let introduction = Introduction {
            name: self.name.unwrap_or_else(|| {
                format!("{}:{}", gethostname::gethostname().display(), std::process::id())
            }),
            skills: registry
                .skills()
                .into_iter()
                .filter(|skill| !skill.name.as_bytes().starts_with(b"$"))
                .collect(),
            groups,
            max_steps: self.max_steps.try_into().unwrap_or(u32::MAX),
            max_turns: MAX_TURNS,
            is_returning: false,
            orphans: Vec::new(),
        };
        vetting::introduction(&introduction)
            .map_err(|why| Error::invalid(format_args!("the worker cannot start: {why}")))?;
        Ok((
            Executor::new(introduction, self.memory.try_into().unwrap_or(usize::MAX)),
            Arc::new(registry),
        ))
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}

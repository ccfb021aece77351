//! Registers code, takes settings, and opens a directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use perdure_engine::{Host, Settings};
use perdure_storage::local;
use tokio::runtime::Handle;

use super::Engine;
use crate::registration::{Registrations, registration_methods};
use crate::registry::{LocalHost, Registry};
use crate::{Error, ErrorKind, Pipelining, Result};

const MIN_MEMORY: u64 = 1 << 20;
const MAX_PARTITIONS: u16 = 1024;
const MAX_WORLD_BYTES: usize = 200;
/// Turns the replay checker on for every engine of a process, as the tests do.
const CHECK_REPLAY: &str = "PERDURE_CHECK_REPLAY";

/// Made by [`Engine::builder`]. Only [`partitions`](Self::partitions) is fixed for a directory.
#[derive(Default)]
#[must_use]
pub struct EngineBuilder {
    code: Registrations,
    settings: Settings,
    partitions: Option<u16>,
    world: Option<String>,
    changes_world: bool,
    public_url: Option<String>,
}

impl EngineBuilder {
    registration_methods!();

    /// Lets workers do the work whose code is not registered here, once the engine is served. Such work
    /// then waits for a worker, where it would otherwise be refused or park.
    pub fn accept_workers(mut self) -> Self {
        self.settings.takes_workers = true;
        self
    }

    /// Sets what the URLs of [webhooks](crate::Context::webhook) begin with, as in
    /// `https://perdure.example.com`. A server sets its own address if this is not set.
    pub fn public_url(mut self, url: impl Into<String>) -> Self {
        self.public_url = Some(url.into());
        self
    }

    /// The same settings without the code, and a worker with it. So one test can run both ways.
    #[cfg(feature = "remote")]
    #[doc(hidden)]
    pub fn split(mut self) -> (Self, crate::WorkerBuilder) {
        let worker = crate::WorkerBuilder::of(std::mem::take(&mut self.code));
        // The worker stops with its engine, so no attempt is ever claimed.
        self.settings.claims_within = Duration::ZERO;
        (self.accept_workers(), worker)
    }

    /// Sets which work may start before its cause is on disk.
    pub fn pipelining(mut self, pipelining: Pipelining) -> Self {
        self.settings.pipelining = pipelining;
        self
    }

    /// Sets the budget, in bytes, for runs in memory and for caches. The default is 256 MiB.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.settings.memory = bytes;
        self
    }

    /// Removes each run once it has been finished for this long. Without this, runs are kept until
    /// they are [purged](crate::Client::purge). A removed run's id starts a new run.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = Some(retention);
        self
    }

    /// Names what the steps act on, such as `"production"`. The store records it, and then opens
    /// under no other name, nor without one. So a copy that is opened elsewhere sends nothing twice.
    pub fn world(mut self, name: impl Into<String>) -> Self {
        self.world = Some(name.into());
        self
    }

    /// Opens a store that belongs to another [`world`](Self::world), and records this one.
    pub fn change_world(mut self) -> Self {
        self.changes_world = true;
        self
    }

    /// Sets how many steps run at once, of which one run may have half. The default is 16,384.
    pub fn max_steps(mut self, steps: usize) -> Self {
        self.settings.max_steps = steps;
        self
    }

    /// Sets how many partitions a new directory gets. The default is 32.
    pub fn partitions(mut self, partitions: u16) -> Self {
        self.partitions = Some(partitions);
        self
    }

    /// Sets how many bytes of log begin a checkpoint. Less restarts sooner and runs slower.
    pub fn checkpoint_bytes(mut self, bytes: u64) -> Self {
        self.settings.checkpoint_bytes = bytes;
        self
    }

    /// Adds a delay to each commit, to measure how a program would do on slower storage.
    pub fn commit_delay(mut self, delay: Duration) -> Self {
        self.settings.commit_delay = delay;
        self
    }

    /// Opens the store in `directory`, or creates one if it is missing or empty, and takes up its
    /// unfinished runs. Steps run on the tokio runtime that this is called on.
    pub fn open<P: AsRef<Path>>(
        self,
        directory: P,
    ) -> impl Future<Output = Result<Engine>> + Send + use<P> {
        let directory = directory.as_ref().to_owned();
        async move {
            let runtime = Handle::try_current()
                .map_err(|_| Error::invalid("an engine must be opened on a tokio runtime"))?;
            check_directory(&directory)?;
            let opening = runtime.clone().spawn_blocking(|| self.recover(directory, runtime));
            opening.await.map_err(|panic| Error::of(ErrorKind::Storage, panic.to_string()))?
        }
    }

    /// The registered code without an engine, for the simulation.
    #[doc(hidden)]
    pub fn into_host(self) -> Result<(Arc<dyn Host>, Settings)> {
        self.build().map(|(registry, settings)| (Arc::new(LocalHost(registry)) as _, settings))
    }

    pub(crate) fn partition_count(&self) -> u16 {
        self.partitions.unwrap_or(local::DEFAULT_PARTITIONS)
    }

    pub(crate) fn build(self) -> Result<(Arc<Registry>, Settings)> {
        self.check()?;
        let registry = Registry::new(self.code, self.settings.takes_workers)?;
        self.public_url.iter().for_each(|url| registry.public_url.suggest(url));
        let checks_replay = std::env::var_os(CHECK_REPLAY).is_some();
        let settings = Settings { skills: registry.skills(), checks_replay, ..self.settings };
        Ok((Arc::new(registry), settings))
    }

    fn check(&self) -> Result<()> {
        let Settings { memory, max_steps, .. } = self.settings;
        let problem = if memory < MIN_MEMORY {
            format!("`memory` is {memory} bytes, and must be at least {MIN_MEMORY} (1 MiB)")
        } else if max_steps == 0 {
            "`max_steps` must be at least 1".into()
        } else if let Some(count) = self.partitions.filter(|n| !(1..=MAX_PARTITIONS).contains(n)) {
            format!("`partitions` is {count}, and must be from 1 to {MAX_PARTITIONS}")
        } else if let Some(world) = self.world.as_ref().filter(|world| {
            !(1..=MAX_WORLD_BYTES).contains(&world.len()) || world.contains(char::is_control)
        }) {
            format!("`world` is {world:?}, and must be one line of 1 to {MAX_WORLD_BYTES} bytes")
        } else if self
            .public_url
            .as_ref()
            .is_some_and(|url| !(url.starts_with("http://") || url.starts_with("https://")))
        {
            "`public_url` must begin with http:// or https://".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }

    fn recover(self, directory: PathBuf, runtime: Handle) -> Result<Engine> {
        let (partitions, world, changes_world) =
            (self.partitions, self.world.clone(), self.changes_world);
        let ((registry, settings), random) = (self.build()?, getrandom::u64()?);
        let cache_bytes = settings.cache_memory();
        let options = local::Options { partitions, world, changes_world, cache_bytes, random };
        let storage =
            local::open(&directory, &options).map_err(|error| Error::from_storage(&error))?;
        Engine::begin(storage, settings, registry.clone(), Arc::new(LocalHost(registry)), runtime)
    }
}

fn check_directory(directory: &Path) -> Result<()> {
    match directory.to_string_lossy().split_once("://") {
        // The rest of a URL may hold a password.
        Some((scheme, _)) => Err(Error::invalid(format_args!(
            "a store is a directory, and this is a URL ({scheme}://…)"
        ))),
        None if directory.as_os_str().is_empty() => {
            Err(Error::invalid("the directory's path is empty"))
        }
        None => Ok(()),
    }
}

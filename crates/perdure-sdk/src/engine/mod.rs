//! An engine in this process.

mod builder;

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use perdure_engine::threads::Running;
use perdure_engine::{Host, Input, Settings, moment};
use perdure_storage::{Identity, Storage};
use tokio::runtime::Handle;

pub use self::builder::EngineBuilder;
use crate::client::{Link, namespace_of};
use crate::registry::Registry;
use crate::{Client, Error, ErrorKind, Result};

const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// Runs functions durably in this process. Clones share one engine.
///
/// It has all the methods of a [`Client`] of the default namespace. Dropping the last clone, and the
/// last client, closes the directory without waiting for running steps, which run again when it next opens.
#[derive(Clone)]
pub struct Engine {
    client: Client,
    embedded: Arc<Embedded>,
}

/// What a server needs of an engine.
#[doc(hidden)]
pub struct Embedded {
    pub running: Running,
    pub identity: Identity,
    pub takes_workers: bool,
    pub(crate) runtime: Handle,
    /// Whether it is for tests, which may set its clock.
    pub has_own_clock: bool,
    /// For clients of other namespaces.
    foreign_registry: Arc<Registry>,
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
        let (identity, has_own_clock, takes_workers) =
            (storage.identity.clone(), settings.has_own_clock, settings.takes_workers);
        let running = Running::start(storage, settings, host, runtime.clone(), getrandom::u64()?);
        let running = running.map_err(|error| Error::from_storage(&error))?;
        let foreign_registry = if takes_workers { Registry::of_client() } else { registry.clone() };
        let embedded = Arc::new(Embedded {
            running,
            identity,
            takes_workers,
            runtime,
            has_own_clock,
            foreign_registry,
        });
        Ok(Self { client: Client::new(Link::Embedded(embedded.clone()), "", registry), embedded })
    }

    /// A client of this engine, for code that also works with a server.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// A client of a namespace, whose runs, entities, schedules and limits are apart from all others'.
    /// The engine's own is called `default`.
    pub fn namespace(&self, name: &str) -> Result<Client> {
        Ok(match namespace_of(name)? {
            "" => self.client(),
            name => Client::new(
                Link::Embedded(self.embedded.clone()),
                name,
                self.embedded.foreign_registry.clone(),
            ),
        })
    }

    /// Gives running steps two seconds to finish, writes a checkpoint and closes the directory,
    /// for every clone. Unfinished runs go on when it next opens.
    pub async fn shutdown(&self) -> Result<()> {
        match self.exchange(|reply| Input::Shutdown { grace: SHUTDOWN_GRACE, reply }).await {
            Err(error) if error.kind() == ErrorKind::Storage => Err(error),
            _ => Ok(()),
        }
    }

    #[doc(hidden)]
    pub fn embedded(&self) -> &Embedded {
        &self.embedded
    }

    /// Where other programs reach the engine, if that is known.
    #[doc(hidden)]
    pub fn public_url(&self) -> Option<&str> {
        self.registry().public_url.get()
    }

    /// Sets where webhooks reach the engine, unless its builder has.
    #[doc(hidden)]
    pub fn suggest_public_url(&self, url: &str) {
        self.registry().public_url.suggest(url);
    }
}

impl Embedded {
    pub(crate) fn now(&self) -> SystemTime {
        self.has_own_clock
            .then(|| self.running.wall())
            .flatten()
            .map_or_else(SystemTime::now, moment)
    }
}

impl Deref for Engine {
    type Target = Client;

    #[inline]
    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.running.stop();
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

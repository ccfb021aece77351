//! Serves an engine to clients and workers in Rust, to the Resonate SDKs, and over HTTP and JSON to
//! everything else.
//!
//! ```
//! use perdure::Engine;
//! use perdure::server::{Options, Server};
//!
//! # #[tokio::main] async fn main() -> perdure::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! let engine = Engine::builder().open(&directory).await?;
//! let server = Server::start(&engine, Options::new().listen("127.0.0.1:0")).await?;
//! println!("try: perdure list --url {}", server.url());
//! # server.shutdown().await;
//! # engine.shutdown().await }
//! ```

#![warn(missing_docs)]

mod access;
mod api;
mod listener;
mod native;
mod options;
mod resonate;
pub mod views;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use perdure_sdk::{Engine, Result};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use self::access::{Scope, Token};
pub use self::options::Options;

/// How long answers that are on their way get to leave.
const CLOSE_WITHIN: Duration = Duration::from_secs(2);

/// Serves an engine until it is shut down or dropped. Every listener serves every protocol.
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    addresses: Vec<SocketAddr>,
    url: String,
    tasks: TaskTracker,
    stop: DropGuard,
}

/// Made by [`Server::bind`]. Connections wait until it serves.
#[must_use]
pub struct Listening {
    listeners: Vec<TcpListener>,
    addresses: Vec<SocketAddr>,
    guard: access::Guard,
    destinations: resonate::Destinations,
    tls: Option<TlsAcceptor>,
    options: Options,
}

/// What every connection shares.
struct Shared {
    engine: Engine,
    guard: access::Guard,
    lease: Duration,
    read_timeout: Duration,
    budgets: api::Budgets,
    destinations: resonate::Destinations,
    clock: resonate::ClockLock,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Server {
    /// Listens, and serves on the tokio runtime that this is awaited on. Workers can connect only if
    /// the engine [accepts them](perdure_sdk::EngineBuilder::accept_workers).
    pub async fn start(engine: &Engine, options: Options) -> Result<Self> {
        Ok(Self::bind(options).await?.serve(engine))
    }

    /// Checks the options and takes the addresses, before there is an engine to serve.
    pub async fn bind(options: Options) -> Result<Listening> {
        let (guard, tls, destinations) =
            (options.guard()?, options.acceptor()?, options.destinations()?);
        let listeners =
            listener::bind(options.addresses(), guard.has_tokens(), tls.is_some()).await?;
        let addresses = listeners.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?;
        Ok(Listening { listeners, addresses, guard, destinations, tls, options })
    }

    /// Where it listens, with the ports that the system chose for any that were zero.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The URL of its first address, for a program on this machine.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Stops listening and ends every connection. The engine goes on. To let the workers' steps
    /// finish, shut the engine down first.
    pub async fn shutdown(self) {
        drop(self.stop);
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Shared {
    async fn check_engine(&self) -> Result<(), api::ApiError> {
        let stopped = |_| {
            api::ApiError::new(
                http::StatusCode::SERVICE_UNAVAILABLE,
                "closed",
                "the engine has stopped",
            )
        };
        self.engine.metrics().await.map(drop).map_err(stopped)
    }
}

impl Listening {
    /// Serves on the tokio runtime that this is called on.
    pub fn serve(self, engine: &Engine) -> Server {
        let Self {
            listeners,
            addresses,
            guard,
            destinations,
            tls,
            options: Options { lease, read_timeout, max_connections, .. },
        } = self;
        let url = listener::url_of(addresses[0], tls.is_some());
        engine.suggest_public_url(&url);
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let shared = Arc::new(Shared {
            engine: engine.clone(),
            guard,
            lease,
            read_timeout,
            budgets: api::Budgets::default(),
            destinations,
            clock: Default::default(),
            tasks: tasks.clone(),
            stop: stop.clone(),
        });
        resonate::start_pushing(&shared);
        let router = api::router().with_state(shared.clone());
        listener::serve(listeners, shared, router, tls, max_connections);
        Server { addresses, url, tasks, stop: stop.drop_guard() }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

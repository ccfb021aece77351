//! The behaviour suite's engine as a server without code, a worker and a client, over TCP.

use std::ops::Deref;
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use perdure::server::{Options, Server};
use perdure::{Client, Engine, EngineBuilder, Result, Worker, WorkerBuilder, testing};
use tokio::runtime::{Builder, Runtime};

use crate::proxy::Proxy;
use crate::support::until;

pub const IS_REMOTE: bool = true;

/// All three stop together, as an embedded engine's parts do.
pub struct Opened {
    client: Client,
    engine: Engine,
    worker: Mutex<Option<Worker>>,
    proxy: Proxy,
    _server: Server,
}

pub async fn open_in(directory: &Path, builder: EngineBuilder) -> Opened {
    let (builder, code) = builder.split();
    let (engine, proxy) = (builder.open(directory).await.unwrap(), Proxy::new().await);
    let _server = proxy.serve(&engine, Options::new()).await;
    let worker = Mutex::new(Some(code.connect(proxy.url()).await.unwrap()));
    let client = Client::connect(proxy.url()).patience(Duration::ZERO).await.unwrap();
    Opened { client, engine, worker, proxy, _server }
}

impl Opened {
    pub async fn shutdown(&self) -> Result<()> {
        let closed = self.engine.shutdown().await;
        self.disband();
        closed
    }

    fn disband(&self) {
        self.proxy.point_at(None);
        self.worker.lock().unwrap().take();
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.engine.embedded().running.stop();
        self.disband();
    }
}

impl Deref for Opened {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// An engine that skips time, with its code on a worker. Its client stays in the process, since only
/// that knows its clock. A restart is the server's alone, and a deploy replaces the worker too.
pub struct TestEngine {
    worker: Option<Worker>,
    engine: testing::TestEngine,
    proxy: Proxy,
    server: Server,
}

impl TestEngine {
    pub fn open(builder: EngineBuilder) -> Result<Self> {
        Self::open_with(builder, testing::TestEngine::open)
    }

    pub fn open_checking(builder: EngineBuilder) -> Result<Self> {
        Self::open_with(builder, testing::TestEngine::open_checking)
    }

    fn open_with(
        builder: EngineBuilder,
        open: fn(EngineBuilder) -> Result<testing::TestEngine>,
    ) -> Result<Self> {
        let (builder, code) = builder.split();
        let (engine, proxy) = (open(builder)?, aside(Proxy::new()));
        let server = aside(proxy.serve(&engine, Options::new()));
        Ok(Self { worker: Some(connect(code, &proxy)?), engine, proxy, server })
    }

    pub fn restart(&mut self, downtime: Duration) -> Result<()> {
        self.proxy.point_at(None);
        self.engine.restart(downtime)?;
        self.server = aside(self.proxy.serve(&self.engine, Options::new()));
        let (engine, expected) = (self.engine.client(), usize::from(self.worker.is_some()));
        aside(until("the worker", async move || engine.workers().await.unwrap().len() == expected));
        Ok(())
    }

    pub fn deploy(&mut self, builder: EngineBuilder) -> Result<()> {
        self.worker = None;
        self.restart(Duration::ZERO)?;
        self.worker = Some(connect(builder.split().1, &self.proxy)?);
        Ok(())
    }
}

impl Deref for TestEngine {
    type Target = testing::TestEngine;

    fn deref(&self) -> &testing::TestEngine {
        &self.engine
    }
}

fn connect(code: WorkerBuilder, proxy: &Proxy) -> Result<Worker> {
    aside(code.connect(proxy.url()).into_future())
}

/// A test engine's methods are not async, so its server runs beside the test's runtime.
fn aside<T: Send>(work: impl Future<Output = T> + Send) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
    });
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(work)).join().unwrap())
}

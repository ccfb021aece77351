//! A server whose workers, clients and restarts are a test's own to arrange.

use std::ops::Deref;
use std::time::Duration;

use perdure::server::{Options, Server};
use perdure::{
    Client, Context, Engine, EngineBuilder, Result, StepContext, Waiting, Worker, WorkerBuilder,
};
use serde::{Deserialize, Serialize};

use crate::proxy::Proxy;
use crate::support::*;

/// It is a client too.
pub struct Site {
    client: Client,
    pub engine: Engine,
    pub proxy: Proxy,
    server: Server,
    options: Options,
    pub world: World,
}

struct Name(String);

#[macro_export]
macro_rules! having {
    ($($item:expr),*) => { perdure::Worker::builder()$(.register($item))* };
}

impl Site {
    pub async fn new() -> Self {
        Self::of(Engine::builder(), Options::new()).await
    }

    pub async fn of(builder: EngineBuilder, options: Options) -> Self {
        let (world, proxy) = (World::new(), Proxy::new().await);
        let engine = open(&world, builder).await;
        let server = proxy.serve(&engine, options.clone()).await;
        let client = Client::connect(proxy.url()).await.unwrap();
        Self { client, engine, proxy, server, options, world }
    }

    /// Returns once the server has it.
    pub async fn join(&self, name: &str, code: WorkerBuilder) -> Worker {
        self.equip(name, code).connect(self.proxy.url()).await.unwrap()
    }

    /// The same, on a line of its own.
    pub async fn join_apart(&self, name: &str, code: WorkerBuilder) -> (Worker, Proxy) {
        let line = self.proxy.branch().await;
        (self.equip(name, code).connect(line.url()).await.unwrap(), line)
    }

    pub fn equip(&self, name: &str, code: WorkerBuilder) -> WorkerBuilder {
        code.name(name).state(Name(name.into())).state(self.world.outside.clone())
    }

    /// The server goes without waiting for anything.
    pub fn stop(&self) {
        self.proxy.point_at(None);
        self.engine.embedded().running.stop();
    }

    /// Another server takes the same directory and address.
    pub async fn reopen(&mut self) {
        self.engine = open(&self.world, Engine::builder()).await;
        self.server = self.proxy.serve(&self.engine, self.options.clone()).await;
    }

    pub async fn worker_names(&self) -> Vec<String> {
        self.workers().await.unwrap().into_iter().map(|worker| worker.name).collect()
    }

    pub async fn has_workers(&self, names: &[&str]) {
        until(&format!("the workers {names:?}"), async || self.worker_names().await == names).await;
    }

    /// The age and the worker of a run's first attempt that is under way.
    pub async fn attempt(&self, id: &str) -> Option<(Duration, String)> {
        self.status(id).await.unwrap().pending.into_iter().find_map(|call| match call.waiting {
            Waiting::Step { running_for, worker, .. } => running_for.zip(worker),
            _ => None,
        })
    }
}

impl Deref for Site {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

async fn open(world: &World, builder: EngineBuilder) -> Engine {
    let builder = builder.accept_workers().state(Name("server".into()));
    builder.state(world.outside.clone()).open(&world.directory).await.unwrap()
}

/// The name of the process that runs it.
#[perdure::step]
pub async fn whereabouts(cx: StepContext) -> Result<String> {
    Ok(cx.state::<Name>()?.0.clone())
}

#[perdure::function]
pub async fn locate(cx: Context) -> Result<String> {
    cx.call(whereabouts, ()).await
}

/// Like [`whereabouts`], behind the gate.
#[perdure::step]
pub async fn linger(cx: StepContext) -> Result<String> {
    let (name, outside) = (&cx.state::<Name>()?.0, Outside::of(&cx));
    outside.note(format!("began on {name}"));
    outside.pass_gate().await;
    outside.note(format!("ended on {name}"));
    Ok(name.clone())
}

#[perdure::function]
pub async fn lingers(cx: Context, is_once: bool) -> Result<String> {
    let call = cx.call(linger, ());
    let result = if is_once { call.at_most_once() } else { call }.await;
    Ok(result.unwrap_or_else(|error| format!("{:?}", error.kind())))
}

#[perdure::function]
pub async fn gathers(cx: Context, count: usize) -> Result<Vec<u32>> {
    let mut items = Vec::new();
    while items.len() < count {
        items.push(cx.signal("item").await?);
    }
    Ok(items)
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub sum: u64,
}

#[perdure::entity]
impl Tally {
    pub fn add(&mut self, amount: u64) -> u64 {
        self.sum += amount;
        self.sum
    }
}

pub async fn sum_of(client: &Client, key: &str) -> u64 {
    client.read(&Tally::entity(key)).await.unwrap().map_or(0, |tally: Tally| tally.sum)
}

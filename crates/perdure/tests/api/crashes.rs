//! Real processes, killed with SIGKILL.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use perdure::{Context, Engine, EngineBuilder, ErrorKind, Pipelining, Result, StepContext};

use crate::support::*;
use crate::with;

const KILLS: usize = 12;

/// What the world has seen. One append is one system call, which a kill does not tear.
struct Witness(File);

impl Witness {
    fn open(directory: &Path) -> Self {
        Self(File::options().create(true).append(true).open(directory.join("seen")).unwrap())
    }

    fn see(&self, line: String) {
        (&self.0).write_all((line + "\n").as_bytes()).unwrap();
    }

    fn lines(directory: &Path) -> Vec<Vec<String>> {
        let text = fs::read_to_string(directory.join("seen")).unwrap_or_default();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| line.split_whitespace().map(String::from).collect()).collect()
    }
}

/// Differs at each attempt, so a lost history shows.
#[perdure::step]
async fn mint(cx: StepContext, order: u64) -> Result<u32> {
    cx.state::<Witness>()?.see(format!("minted {order}"));
    Ok(fastrand::u32(..))
}

#[perdure::step]
async fn send(cx: StepContext, order: u64, token: u32) -> Result<u32> {
    cx.state::<Witness>()?.see(format!("sent {order} {token} {}", cx.idempotency_key()));
    Ok(token)
}

#[perdure::function]
async fn deliver(cx: Context, order: u64, token: u32) -> Result<u32> {
    cx.sleep(Duration::from_millis(cx.random() % 3)).await?;
    cx.call(send, (order, token)).await
}

#[perdure::function]
async fn pay(cx: Context, order: u64) -> Result<u32> {
    let token = cx.call(mint, order).await?;
    let sent = cx.call(deliver, (order, token)).id(format!("deliver-{order}")).await?;
    assert_eq!(sent, token);
    Ok(token)
}

async fn open(builder: EngineBuilder, directory: &Path) -> Engine {
    let builder = builder.register(mint).register(send).register(deliver).register(pay);
    builder.state(Witness::open(directory)).open(directory.join("store")).await.unwrap()
}

/// A run that is under way at several kills in a row may be taken for their cause.
async fn paid(engine: &Engine, order: u64) -> u32 {
    let [id, child] = ["pay", "deliver"].map(|name| format!("{name}-{order}"));
    engine.resume(&id).await.expect("an acknowledged start is never lost");
    let _ = engine.resume(child).await;
    engine.attach(id).await.unwrap().result().await.unwrap()
}

async fn pay_until_killed(directory: &Path, pipelining: Pipelining) {
    let engine = open(with!().pipelining(pipelining).checkpoint_bytes(256 << 10), directory).await;
    let (witness, first) = (Witness::open(directory), fastrand::u64(..1 << 60));
    let orders = stream::iter(first..).take_until(tokio::time::sleep(PATIENCE));
    let pay_one = async |order| {
        engine.start(format!("pay-{order}"), pay, order).await.unwrap();
        witness.see(format!("started {order}"));
        witness.see(format!("finished {order} {}", paid(&engine, order).await));
    };
    orders.for_each_concurrent(100, pay_one).await;
}

async fn nothing_acknowledged_is_lost(pipelining: Pipelining) {
    if let Some(directory) = as_child() {
        return pay_until_killed(&directory, pipelining).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let size = || fs::metadata(directory.join("seen")).map_or(0, |file| file.len());
    let mut random = fastrand::Rng::with_seed(1);
    for kill in 0..KILLS {
        let (before, mut child) = (size(), spawn_child(directory));
        // Every third kill comes early: while the store is being created or recovered.
        if kill % 3 != 0 {
            until("work", async || size() > before + 60_000).await;
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..40))).await;
        assert_eq!(child.0.try_wait().unwrap(), None, "the child ended by itself");
    }

    let engine = open(with!(), directory).await;
    let mut results = BTreeMap::new();
    for line in Witness::lines(directory).iter().filter(|line| line[0] == "started") {
        results.insert(line[1].clone(), paid(&engine, line[1].parse().unwrap()).await.to_string());
    }
    let (mut sent, mut finished) = (BTreeMap::new(), BTreeSet::new());
    for line in Witness::lines(directory) {
        let order = &line[1];
        match &*line[0] {
            "finished" => {
                assert_eq!(results[order], line[2], "an acknowledged result changed");
                finished.insert(order.clone());
            }
            "started" => {}
            step if finished.contains(order) => panic!("{step} {order} again after it finished"),
            // `All` gives up what steps do outside.
            _ if pipelining == Pipelining::All => {}
            "minted" => assert!(!sent.contains_key(order), "a durable result was made again"),
            _ => {
                let first = sent.entry(order.clone()).or_insert(line.clone());
                assert_eq!(*first, line, "an attempt got another input or key");
                assert!(results.get(order).is_none_or(|token| *token == line[2]));
            }
        }
    }
    assert!(finished.len() > 500 && results.len() > finished.len(), "the kills hit no work");
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_lose_nothing_under_declared() {
    nothing_acknowledged_is_lost(Pipelining::Declared).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_lose_nothing_under_all() {
    nothing_acknowledged_is_lost(Pipelining::All).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_lose_nothing_under_off() {
    nothing_acknowledged_is_lost(Pipelining::Off).await;
}

fn die_if_child() {
    if as_child().is_some() {
        std::process::exit(42);
    }
}

#[perdure::step]
async fn work(is_deadly: bool) -> Result<()> {
    tokio::time::sleep(Duration::from_millis(if is_deadly { 5 } else { 30 })).await;
    if is_deadly {
        die_if_child();
    }
    Ok(())
}

#[perdure::function]
async fn job(cx: Context, number: u8) -> Result<u8> {
    cx.call(work, number == 3).await?;
    if number == 6 {
        die_if_child();
    }
    Ok(number)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_kills_its_process_is_parked_and_the_others_finish() {
    if let Some(directory) = as_child() {
        let engine = with!(work, job).open(directory).await.unwrap();
        let runs = (0..10).map(|number| engine.run(number.to_string(), job, number));
        futures_util::future::join_all(runs).await;
        return engine.shutdown().await.unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    let ends = std::iter::repeat_with(|| spawn_child(directory.path()).0.wait().unwrap().code());
    let deaths = ends.take(30).take_while(|code| *code == Some(42)).count();
    assert!((2..20).contains(&deaths), "{deaths} deaths");

    let engine = with!(work, job).open(&directory).await.unwrap();
    for number in 0..10 {
        let mut result = engine.run(number.to_string(), job, number).await;
        if let 3 | 6 = number {
            let place = if number == 3 { "step `work`" } else { "function `job`" };
            assert_error(result, ErrorKind::Parked, &["kill the process", place]);
            engine.resume(number.to_string()).await.unwrap();
            result = engine.run(number.to_string(), job, number).await;
        }
        assert_eq!(result.unwrap(), number);
    }
}

//! Functions that panic, block, or await what is not durable.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use perdure::{Context, ErrorKind, Result};
use tokio::sync::{Notify, mpsc};

use crate::support::*;
use crate::with;

#[tokio::test]
async fn a_foreign_await_parks_alone_or_joined() {
    #[perdure::function]
    async fn foreign(cx: Context, way: u8) -> Result<()> {
        cx.call(echo, 1).await?;
        match way {
            0 => tokio::time::sleep(Duration::from_millis(1)).await,
            1 => drop(tokio::net::TcpListener::bind("127.0.0.1:0").await?),
            2 => tokio::spawn(async {}).await?,
            3 => std::future::pending().await,
            4 => drop(tokio::join!(tokio::fs::read("."), cx.call(echo, 2))),
            _ => drop(tokio::join!(std::future::pending::<()>(), cx.call(echo, 2))),
        }
        Ok(())
    }
    let world = World::new();
    let engine = world.open(with!(foreign)).await;
    for way in 0..6 {
        let result = engine.run(way.to_string(), foreign, way).await;
        let parts = ["function `foreign`", "not durable", "after call", "step `echo`"];
        assert_error(result, ErrorKind::Parked, &parts);
    }
}

#[tokio::test]
async fn a_wake_from_outside_parks_a_run_that_also_awaits_a_promise() {
    static OUTSIDE: Notify = Notify::const_new();
    #[perdure::function]
    async fn listens(cx: Context) -> Result<()> {
        cx.race(OUTSIDE.notified(), cx.call(gate, ())).await?;
        Ok(())
    }
    let world = World::new();
    let engine = world.open(with!(listens)).await;
    engine.start("a", listens, ()).await.unwrap();
    world.noted("at the gate").await;
    OUTSIDE.notify_waiters();
    assert_mentions(&parked(&engine, "a").await, &["not durable", "step `gate`"]);
}

#[tokio::test]
async fn a_context_used_by_another_thread_parks_and_calls_nothing() {
    #[perdure::function]
    async fn leaks(cx: Context) -> Result<String> {
        let leaked = std::thread::spawn(move || cx.call(note, "never".into())).join().unwrap();
        leaked.await
    }
    let world = World::new();
    let engine = world.open(with!(leaks)).await;
    assert_error(engine.run("a", leaks, ()).await, ErrorKind::Parked, &["another thread"]);
    assert!(world.notes().is_empty());
}

#[tokio::test]
async fn plumbing_within_a_run_is_not_foreign() {
    #[perdure::function]
    async fn plumbed(cx: Context) -> Result<u64> {
        let shared = cx.call(echo, 1).shared();
        let (sender, mut receiver) = mpsc::channel(1000);
        let produce = async {
            for number in 0..10_000 {
                sender.send(number * shared.clone().await?).await?;
                if number % 2500 == 0 {
                    tokio::task::yield_now().await;
                    cx.call(echo, number).await?;
                }
            }
            drop(sender);
            cx.call(gate, ()).await
        };
        let consume = async {
            let mut sum = shared.clone().await?;
            while let Some(number) = receiver.recv().await {
                sum += number;
            }
            Ok(sum)
        };
        Ok(tokio::try_join!(produce, consume)?.1)
    }
    let world = World::new();
    let engine = world.open(with!(plumbed)).await;
    engine.start("a", plumbed, ()).await.unwrap();
    world.noted("at the gate").await;
    drop(engine);
    world.open_gate();
    let engine = world.open(with!(plumbed)).await;
    assert_eq!(engine.run("a", plumbed, ()).await.unwrap(), 49_995_001);
}

#[tokio::test]
async fn a_panic_parks_and_resume_tries_again() {
    static IS_FIXED: AtomicBool = AtomicBool::new(false);
    #[perdure::function]
    async fn buggy(cx: Context) -> Result<String> {
        cx.call(note, "before".into()).await?;
        let after = cx.call(note, "after".into());
        assert!(IS_FIXED.load(Ordering::SeqCst), "the bug");
        after.await
    }
    let world = World::new();
    let engine = world.open(with!(buggy)).await;
    let parts = ["run \"a\"", "function `buggy` panicked", "the bug", "after call 1"];
    assert_error(engine.run("a", buggy, ()).await, ErrorKind::Parked, &parts);
    assert_eq!(world.notes(), ["before"]);
    IS_FIXED.store(true, Ordering::SeqCst);
    engine.resume("a").await.unwrap();
    assert_eq!(engine.run("a", buggy, ()).await.unwrap(), "after");
    assert_eq!(world.notes(), ["before", "after"]);
}

#[tokio::test]
async fn functions_that_never_yield_hold_up_neither_other_runs_nor_shutdown() {
    static HELD: Mutex<()> = Mutex::new(());
    #[perdure::function]
    async fn stuck(cx: Context) -> Result<u64> {
        let number = cx.call(echo, 7).await?;
        drop(HELD.lock());
        Ok(number)
    }
    let (release, released) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || (HELD.lock(), released.recv()).1);
    until("the lock", async || HELD.try_lock().is_err()).await;

    let world = World::new();
    let engine = world.open(with!(stuck).partitions(1)).await;
    for id in ["a", "b", "c"] {
        let run = engine.start(id, stuck, ()).await.unwrap();
        let is_busy = |busy: Duration| busy > Duration::from_millis(50);
        until("a long turn", async || run.status().await.unwrap().busy_for.is_some_and(is_busy))
            .await;
    }
    assert_eq!(engine.run("other", one_note, "goes on".into()).await.unwrap(), "goes on");
    engine.shutdown().await.unwrap();

    let engine = world.open(with!(stuck)).await;
    let run = engine.attach::<u64>("a").await.unwrap();
    engine.run("another", one_note, "goes on".into()).await.unwrap();
    drop(release);
    assert_eq!(run.result().await.unwrap(), 7);
}

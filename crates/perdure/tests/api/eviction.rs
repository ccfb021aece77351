//! Dropping a function's future has no durable effect.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use perdure::{Context, Either, Pipelining, Result};

use crate::support::*;
use crate::with;

const RUNS: usize = 2000;
static DROPS: AtomicUsize = AtomicUsize::new(0);

/// Makes a call when it is dropped, as a lock's guard would.
struct Guard(Context);

impl Drop for Guard {
    fn drop(&mut self) {
        DROPS.fetch_add(1, Ordering::SeqCst);
        let _release = self.0.call(note, format!("{} released", self.0.id()));
    }
}

#[perdure::function]
async fn guarded(cx: Context) -> Result<bool> {
    let _guard = Guard(cx.clone());
    let shared = cx.call(gatekeeper, ()).id("gatekeeper");
    let winner = cx.race(shared, cx.sleep(DAY)).await?;
    cx.sleep(Duration::from_millis(cx.random() % 50)).await?;
    Ok(matches!(winner, Either::Left(Ok(()))))
}

#[perdure::function]
async fn gatekeeper(cx: Context) -> Result<()> {
    cx.call(gate, ()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn eviction_and_shutdown_are_invisible() {
    for pipelining in [Pipelining::Declared, Pipelining::Off] {
        DROPS.store(0, Ordering::SeqCst);
        let world = World::new();
        let builder = || with!(guarded, gatekeeper).memory(1 << 20).pipelining(pipelining);
        let engine = world.open(builder()).await;
        let ids = || (0..RUNS).map(|id| id.to_string());
        let starts = ids().map(|id| engine.start(id, guarded, ()));
        futures_util::future::try_join_all(starts).await.unwrap();
        until("evictions", async || DROPS.load(Ordering::SeqCst) > RUNS / 2).await;
        drop(engine);
        assert_eq!(world.notes(), ["at the gate"]);

        let engine = world.open(builder()).await;
        world.open_gate();
        let results = ids().map(|id| engine.run(id, guarded, ()));
        assert_eq!(futures_util::future::try_join_all(results).await.unwrap(), [true; RUNS]);
        let mut released = world.notes();
        released.retain(|text| text != "at the gate");
        released.sort();
        let mut expected: Vec<_> = ids().map(|id| id + " released").collect();
        expected.sort();
        assert_eq!(released, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn busy_runs_with_long_journals_are_not_replayed_again_and_again() {
    static BEGINNINGS: AtomicUsize = AtomicUsize::new(0);
    #[perdure::function]
    async fn text(_: Context) -> Result<String> {
        Ok("x".repeat(10_000))
    }
    #[perdure::function]
    async fn long(cx: Context) -> Result<()> {
        BEGINNINGS.fetch_add(1, Ordering::SeqCst);
        for _ in 0..1000 {
            cx.call(text, ()).await?;
        }
        Ok(())
    }
    let world = World::new();
    let engine = world.open(with!(text, long).memory(1 << 20)).await;
    let runs = (0..4).map(|id| engine.run(id.to_string(), long, ()));
    futures_util::future::try_join_all(runs).await.unwrap();
    assert!(BEGINNINGS.load(Ordering::SeqCst) < 400, "{BEGINNINGS:?} in 4,000 turns");
}

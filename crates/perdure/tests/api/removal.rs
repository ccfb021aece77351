//! Purging and retention.

use std::time::Duration;

use futures_util::future::try_join_all;
use perdure::{Context, ErrorKind, Result, StepContext};

use crate::support::*;
use crate::with;

#[perdure::step]
async fn key(cx: StepContext) -> Result<String> {
    Ok(cx.idempotency_key())
}

#[perdure::function]
async fn family(cx: Context, depth: u8) -> Result<String> {
    let width = if depth == 0 { 0 } else { 300 / usize::from(depth).pow(6) };
    cx.try_join_all((0..width).map(|_| cx.call(family, depth - 1))).await?;
    cx.call(key, ()).await
}

#[tokio::test]
async fn a_purged_id_starts_afresh_and_nothing_of_the_old_run_is_left() {
    for checkpoints_first in [false, true] {
        let world = World::new();
        let engine = world.open(with!(family, key)).await;
        let first_key = engine.run("a", family, 2).await.unwrap();
        engine.run("b", one_note, "kept".into()).await.unwrap();
        if checkpoints_first {
            engine.checkpoint().await.unwrap();
        }
        engine.status("a#3.299").await.unwrap();
        engine.purge("a").await.unwrap();
        for id in ["a", "a#3", "a#3.299"] {
            assert_error(engine.status(id).await, ErrorKind::NotFound, &[id]);
        }
        assert_error(engine.purge("a").await, ErrorKind::NotFound, &[]);
        assert_ne!(engine.run("a", family, 0).await.unwrap(), first_key);
        engine.shutdown().await.unwrap();
        assert_eq!(perdure::offline::verify(&world.directory, || {}).unwrap().finished_runs, 2);
    }
}

#[tokio::test]
async fn an_unfinished_run_is_neither_purged_nor_expired() {
    #[perdure::function]
    async fn waits(cx: Context) -> Result<()> {
        cx.call(gate, ()).await
    }
    let world = World::new();
    let engine = world.open(with!(waits).retention(Duration::ZERO)).await;
    engine.start("a", waits, ()).await.unwrap();
    assert_error(engine.purge("a").await, ErrorKind::Conflict, &["has not finished"]);
    engine.run("b", one_note, "b".into()).await.unwrap();
    until("the other run to expire", async || engine.status("b").await.is_err()).await;
    engine.status("a").await.unwrap();
}

#[tokio::test]
async fn purging_and_retention_free_the_disk_and_a_run_is_kept_until_then() {
    for purges in [true, false] {
        let world = World::new();
        let size = || bytes_under(&world.directory.path().join("checkpoints"));
        let engine = world.open(with!(noisy).retention(DAY)).await;
        let runs = (0..2000).map(|id| engine.run(id.to_string(), noisy, (id, 5000)));
        try_join_all(runs).await.unwrap();
        engine.checkpoint().await.unwrap();
        tokio::time::sleep(Duration::from_millis(50)).await;
        engine.status("7").await.unwrap();
        engine.shutdown().await.unwrap();
        assert!(size() > 10_000_000);

        let retention = if purges { DAY } else { Duration::from_millis(10) };
        let engine = world.open(with!().retention(retention)).await;
        if purges {
            // What is left is spread over every pack.
            let ids = (0..2000).filter(|id| id % 50 != 7);
            try_join_all(ids.map(|id| engine.purge(id.to_string()))).await.unwrap();
        }
        until("the space to be freed", async || size() < 500_000).await;
        assert_eq!(engine.status("7").await.is_ok(), purges);
    }
}

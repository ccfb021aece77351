//! Signals arrive once and in order, or their sender is told.

use futures_util::future::try_join_all;
use perdure::{Context, Either, ErrorKind, Result};

use crate::support::*;
use crate::waiting::{MOMENT, waits_for_client};
use crate::with;

#[perdure::function]
async fn collects(cx: Context, count: usize) -> Result<Vec<u32>> {
    cx.call(gate, ()).await?;
    let mut items = Vec::new();
    while items.len() < count {
        items.push(cx.signal("item").await?);
    }
    Ok(items)
}

#[tokio::test]
async fn signals_that_come_before_the_wait_are_kept_in_order_and_by_name() -> Result<()> {
    let world = World::new();
    let engine = world.open(with!(collects)).await;
    engine.start("a", collects, 100).await?;
    engine.signal("a", "other", 999).await?;
    let send = |item: u32| engine.signal("a", "item", item).request_id(item.to_string());
    try_join_all((0..50).map(send)).await?;
    engine.checkpoint().await?;
    try_join_all((0..99).map(send)).await?;
    drop(engine);

    let engine = world.open(with!(collects)).await;
    assert_eq!(engine.status("a").await?.unread_signals, 100);
    world.open_gate();
    until("the last wait", async || engine.status("a").await.unwrap().calls == 101).await;
    assert_error(engine.signal("a", "item", "text").await, ErrorKind::Invalid, &["text", "u32"]);
    engine.signal("a", "item", 99).await?;
    assert_eq!(engine.run("a", collects, 100).await?, Vec::from_iter(0..100));
    engine.shutdown().await?;
    assert_eq!(world.open(with!()).await.status("a").await?.unread_signals, 1);
    Ok(())
}

#[tokio::test]
async fn a_signal_that_loses_a_race_or_is_dropped_goes_to_the_next_wait() -> Result<()> {
    #[perdure::function]
    async fn fickle(cx: Context) -> Result<Vec<u32>> {
        let next = || cx.signal::<u32>("item");
        cx.call(gate, ()).await?;
        let dropped = [next(), next()];
        cx.call(echo, 0).await?;
        drop(dropped);
        let mut items = vec![next().await?];
        let loser = next();
        cx.call(echo, 0).await?;
        cx.race(async {}, loser).await?;
        items.push(next().await?);
        items.push(cx.race_all([next(), next(), next()]).await?.1?);
        items.extend(cx.try_join_all([next(), next(), next()]).await?);
        Ok(items)
    }
    let world = World::new();
    let engine = world.open(with!(fickle)).await;
    let run = engine.start("a", fickle, ()).await?;
    try_join_all((0..20).map(|item| run.signal("item", item))).await?;
    world.open_gate();
    assert_eq!(run.result().await?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_signal_is_lost_to_a_timeout_that_comes_at_the_same_time() -> Result<()> {
    #[perdure::function]
    async fn polls(cx: Context) -> Result<(Vec<u32>, u32)> {
        let (mut items, mut misses, brief) = (Vec::new(), 0, MOMENT / 20);
        while items.last() != Some(&199) {
            let signal = cx.signal("item");
            match cx.random() % 2 {
                0 => match signal.timeout(brief).await {
                    Err(error) if error.kind() == ErrorKind::TimedOut => misses += 1,
                    item => items.push(item?),
                },
                _ => match cx.race(cx.sleep(brief), signal).await? {
                    Either::Left(_) => misses += 1,
                    Either::Right(item) => items.push(item?),
                },
            }
        }
        Ok((items, misses))
    }
    let world = World::new();
    let engine = world.open(with!(polls)).await;
    let run = engine.start("a", polls, ()).await?;
    for item in 0..200 {
        run.signal("item", item).await?;
        tokio::time::sleep(MOMENT * (item % 4) / 20).await;
    }
    let (items, misses) = run.result().await?;
    assert_eq!(items, Vec::from_iter(0..200));
    assert!(misses > 0);
    Ok(())
}

#[tokio::test]
async fn signal_with_start_starts_once_and_delivers_each_request_once() -> Result<()> {
    let world = World::new();
    let engine = world.open(with!(collects)).await;
    let send = |count, item: u32| {
        engine.start("a", collects, count).signal("item", item).request_id(item.to_string())
    };
    let runs = try_join_all([0, 0, 1, 0].map(|item| send(3, item))).await?;
    let other = engine.start("a", one_note, "other".into()).signal("item", 9).await;
    assert_error(other, ErrorKind::Conflict, &["collects"]);
    send(4, 2).await?;
    world.open_gate();
    assert_eq!(runs[0].result().await?, [0, 1, 2]);
    assert_error(send(3, 3).await, ErrorKind::Conflict, &["finished"]);
    assert_eq!(world.notes(), ["at the gate"]);
    Ok(())
}

#[tokio::test]
async fn runs_signal_their_children_and_strangers() -> Result<()> {
    #[perdure::function]
    async fn tells(cx: Context) -> Result<Vec<u32>> {
        let child = cx.call(collects, 3);
        for id in ["teller#0", "a"] {
            cx.try_join_all((0..3).map(|item| cx.signal_run(id, "item", item))).await?;
        }
        child.await
    }
    let world = World::new();
    let engine = world.open(with!(collects, tells)).await;
    world.open_gate();
    let run = engine.start("a", collects, 3).await?;
    waits_for_client(&engine, "a").await;
    assert_eq!(engine.run("teller", tells, ()).await?, [0, 1, 2]);
    assert_eq!(run.result().await?, [0, 1, 2]);
    Ok(())
}

#[tokio::test]
async fn a_finished_or_unknown_run_refuses_signals_and_values() -> Result<()> {
    #[perdure::function]
    async fn tells(cx: Context) -> Result<()> {
        assert_error(cx.signal_run("done", "x", 1).await, ErrorKind::Conflict, &["finished"]);
        assert_error(cx.signal_run("nobody", "x", 1).await, ErrorKind::NotFound, &["nobody"]);
        Ok(())
    }
    let world = World::new();
    let engine = world.open(with!(tells)).await;
    engine.run("done", one_note, "done".into()).await?;
    for (id, kind) in [("done", ErrorKind::Conflict), ("nobody", ErrorKind::NotFound)] {
        assert_error(engine.signal(id, "x", 1).await, kind, &[id]);
        assert_error(engine.resolve(id, "x", 1).await, kind, &[id]);
    }
    engine.run("a", tells, ()).await
}

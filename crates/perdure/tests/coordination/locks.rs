//! Critical sections, and every way in which their holder can go away.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::try_join_all;
use perdure::{Client, Context, Either, EngineBuilder, ErrorKind, Result, Waiting};

use crate::accounts::{Account, AccountRef, transfer};
use crate::support::*;
use crate::waiting::{MOMENT, waits, waits_for_client};
use crate::with;

fn accounts() -> [AccountRef; 2] {
    ["0", "1"].map(Account::entity)
}

#[perdure::function]
async fn holds(cx: Context, keys: Vec<String>) -> Result<()> {
    let locks = cx.lock(keys.iter().map(Account::entity)).await?;
    match &*cx.signal::<String>("end").await? {
        "fail" => Err("failed".into()),
        "panic" => panic!("broken"),
        "forget" => {
            std::mem::forget(locks);
            Ok(())
        }
        "continue" => cx.continue_as_new(holds, Vec::new()).await,
        _ => Ok(()),
    }
}

fn bank() -> EngineBuilder {
    with!(holds, transfer).entity::<Account>()
}

async fn hold(engine: &Client, keys: &[&str]) {
    engine.start("holder", holds, keys.iter().map(|&key| key.into()).collect()).await.unwrap();
    waits_for_client(engine, "holder").await;
}

async fn queue_behind_holder(engine: &Client, id: &str) {
    engine.start(id, transfer, (0, 1, 5)).await.unwrap();
    let names_it =
        |on: &Waiting| matches!(on, Waiting::Lock { holder: Some(id), .. } if id == "holder");
    waits(engine, id, names_it).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_in_opposite_orders_exclude_each_other_and_never_deadlock() -> Result<()> {
    let world = World::new();
    let engine = world.open(bank()).await;
    let pairs = [(0, 1, 3), (1, 0, 1), (1, 2, 1), (2, 1, 1), (2, 0, 1), (0, 2, 1)];
    try_join_all((0..300).map(|n| engine.run(n.to_string(), transfer, pairs[n % 6]))).await?;
    for (key, balance) in [("0", -100), ("1", 100), ("2", 0)] {
        assert_eq!(engine.ask(Account::entity(key).get()).await?, balance);
    }
    Ok(())
}

#[tokio::test]
async fn other_operations_wait_for_the_holder_and_reads_do_not() -> Result<()> {
    #[perdure::function]
    async fn gives_up(cx: Context) -> Result<()> {
        cx.ask(accounts()[0].set(9)).timeout(MOMENT).await
    }
    let (world, [a, _]) = (World::new(), accounts());
    let engine = world.open(bank().register(gives_up)).await;
    hold(&engine, &["0", "0"]).await;
    engine.send(a.set(7)).await?;
    assert_error(engine.run("a", gives_up, ()).await, ErrorKind::Failed, &["timed out"]);
    let status = engine.entity_status(&a).await?;
    assert_eq!((status.holder.as_deref(), status.backlog), (Some("holder"), 1));
    assert!(status.state.is_none());
    engine.signal("holder", "end", "return").await?;
    assert_eq!(engine.ask(a.get()).await?, 7);
    Ok(())
}

#[tokio::test]
async fn a_lock_that_times_out_or_loses_a_race_keeps_nothing() -> Result<()> {
    #[perdure::function]
    async fn impatient(cx: Context) -> Result<()> {
        assert_error(cx.lock(accounts()).timeout(MOMENT).await, ErrorKind::TimedOut, &[]);
        assert!(matches!(cx.race(cx.lock(accounts()), cx.sleep(MOMENT)).await?, Either::Right(_)));
        cx.promise::<()>("again").await?;
        cx.lock(accounts()).timeout(DAY).await.map(drop)
    }
    for (held, free) in [("0", "1"), ("1", "0")] {
        let world = World::new();
        let engine = world.open(bank().register(impatient)).await;
        hold(&engine, &[held]).await;
        let run = engine.start("a", impatient, ()).await?;
        waits_for_client(&engine, "a").await;
        assert_eq!(engine.entity_status(&Account::entity(free)).await?.holder, None);
        engine.signal("holder", "end", "return").await?;
        engine.run("next", transfer, (0, 1, 5)).await?;
        run.resolve("again", ()).await?;
        run.result().await?;
    }
    Ok(())
}

#[tokio::test]
async fn calls_that_could_deadlock_are_refused_until_the_locks_are_released() -> Result<()> {
    #[perdure::function]
    async fn greedy(cx: Context) -> Result<i64> {
        let ([a, b], kind) = (accounts(), ErrorKind::Invalid);
        let locking = cx.lock([&a]);
        assert_error(cx.lock([&b]).await, kind, &["Account/0", "lock again"]);
        let locks = locking.await?;
        assert_error(cx.lock([&a]).await, kind, &["lock again"]);
        assert_error(cx.ask(b.get()).await, kind, &["Account/1", "not locked"]);
        assert_error(cx.call(one_note, "no".into()).await, kind, &["one_note", "deadlock"]);
        cx.spawn(one_note, "detached".into()).await?;
        cx.send(b.set(2))?;
        drop(locks);
        cx.call(one_note, "child".into()).await?;
        let _locks = cx.lock([&a, &b]).await?;
        cx.ask(b.get()).await
    }
    let world = World::new();
    assert_eq!(world.open(bank().register(greedy)).await.run("a", greedy, ()).await?, 2);
    assert!(!world.notes().contains(&"no".into()));
    Ok(())
}

#[tokio::test]
async fn the_next_waiter_proceeds_however_the_holder_ends() -> Result<()> {
    for ending in ["return", "fail", "forget", "continue", "cancel", "terminate", "purge"] {
        let world = World::new();
        let engine = world.open(bank()).await;
        hold(&engine, &["0", "1"]).await;
        for id in ["cancelled", "terminated", "next"] {
            queue_behind_holder(&engine, id).await;
        }
        engine.cancel("cancelled").await?;
        engine.terminate("terminated", "unwanted").await?;
        engine.purge("terminated").await?;
        match ending {
            "cancel" => engine.cancel("holder").await?,
            "terminate" | "purge" => engine.terminate("holder", "stuck").await?,
            _ => engine.signal("holder", "end", ending).await?,
        }
        if ending == "purge" {
            engine.purge("holder").await?;
        }
        drop(engine);
        let engine = world.open(bank()).await;
        engine.run("next", transfer, (0, 1, 5)).await?;
        assert_eq!(engine.ask(accounts()[1].get()).await?, 5, "{ending}");
    }
    Ok(())
}

#[tokio::test]
async fn a_parked_holder_keeps_its_locks_until_it_is_terminated() -> Result<()> {
    let world = World::new();
    let engine = world.open(bank()).await;
    hold(&engine, &["0", "1"]).await;
    engine.signal("holder", "end", "panic").await?;
    assert_mentions(&parked(&engine, "holder").await, &["broken"]);
    queue_behind_holder(&engine, "next").await;
    engine.shutdown().await?;
    let engine = world.open(bank()).await;
    queue_behind_holder(&engine, "next").await;
    engine.terminate("holder", "broken").await?;
    engine.run("next", transfer, (0, 1, 5)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn eviction_and_shutdown_release_no_lock() -> Result<()> {
    const RUNS: usize = 1000;
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            DROPS.fetch_add(1, Ordering::SeqCst);
        }
    }
    #[perdure::function]
    async fn guarded(cx: Context) -> Result<i64> {
        let (own, go) = (Account::entity(cx.id()), cx.standalone_promise::<()>("go"));
        let _held = (cx.lock([&own]).await?, Counted);
        cx.call(note, cx.id()).await?;
        go.await?;
        cx.ask(own.get()).await
    }
    let (world, builder) = (World::new(), || bank().register(guarded).memory(1 << 20));
    let ids = || (0..RUNS).map(|id| id.to_string());
    let engine = world.open(builder()).await;
    try_join_all(ids().map(|id| engine.start(id, guarded, ()))).await?;
    until("every lock", async || world.notes().len() == RUNS).await;
    try_join_all(ids().map(|id| engine.send(Account::entity(id).set(1)))).await?;
    until("evictions", async || DROPS.load(Ordering::SeqCst) > RUNS / 4).await;
    engine.shutdown().await?;

    let engine = world.open(builder()).await;
    engine.promise("go").await?.resolve(()).await?;
    assert_eq!(try_join_all(ids().map(|id| engine.run(id, guarded, ()))).await?, [0; RUNS]);
    let balances = ids().map(|id| engine.ask(Account::entity(id).get()));
    assert_eq!(try_join_all(balances).await?, [1; RUNS]);
    Ok(())
}

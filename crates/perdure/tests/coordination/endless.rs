//! Loops that save their rounds, and runs that continue as new.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::try_join_all;
use perdure::{Context, Either, ErrorKind, Filter, Result};

use crate::accounts::Account;
use crate::support::*;
use crate::waiting::{distinct, waits_for_client};
use crate::with;

/// Adds up signals, each through a step, until one is zero.
async fn add_up(cx: &Context) -> Result<u64> {
    cx.repeat(0, async |sum| {
        let item = cx.call(echo, cx.signal("item").await?).await?;
        cx.publish(sum + item);
        Ok(if item == 0 { Break(sum) } else { Continue(sum + item) })
    })
    .await
}

#[tokio::test]
async fn a_loop_keeps_its_journal_small_and_resumes_from_its_last_round() -> Result<()> {
    static ROUNDS: AtomicUsize = AtomicUsize::new(0);
    #[perdure::function]
    async fn counts(cx: Context) -> Result<u64> {
        let before = cx.call(echo, 7).await?;
        let rounds = cx.repeat(0, async |round| {
            ROUNDS.fetch_add(1, Ordering::SeqCst);
            cx.call(note, format!("random {}", cx.random())).await?;
            if round == 990 {
                cx.promise::<()>("go").await?;
            }
            Ok(if round == 999 { Break(round) } else { Continue(round + 1) })
        });
        let last = rounds.await?;
        cx.call(echo, before + last).await
    }
    for is_clean in [false, true] {
        let world = World::new();
        let engine = world.open(with!(counts).checkpoint_bytes(32 << 10)).await;
        engine.start("a", counts, ()).await?;
        waits_for_client(&engine, "a").await;
        let bytes = engine.status("a").await?.journal_bytes;
        assert!((1..2000).contains(&bytes), "{bytes} bytes");
        if is_clean {
            engine.shutdown().await?;
        }
        drop(engine);
        ROUNDS.store(0, Ordering::SeqCst);
        let engine = world.open(with!(counts)).await;
        engine.resolve("a", "go", ()).await?;
        assert_eq!(engine.run("a", counts, ()).await?, 1006);
        assert!(ROUNDS.load(Ordering::SeqCst) < 100, "{ROUNDS:?} rounds");
        assert_eq!((world.notes().len(), distinct(&world, "random")), (1000, 1000));
    }
    Ok(())
}

#[tokio::test]
async fn a_loop_in_a_race_and_a_join_replays_beside_the_other_promises() -> Result<()> {
    #[perdure::function]
    async fn beside(cx: Context) -> Result<(u64, u64, u64)> {
        let side = async {
            let first = cx.call(echo, cx.promise("first").await?).await?;
            Ok(first + cx.promise::<u64>("second").await?)
        };
        let (sum, side) = futures_util::future::try_join(add_up(&cx), side).await?;
        match cx.race(add_up(&cx), cx.promise::<u64>("stop")).await? {
            Either::Left(_) => Err("the loop won".into()),
            Either::Right(stop) => Ok((sum, side, stop? + cx.signal::<u64>("item").await?)),
        }
    }
    let world = World::new();
    let stages = [("first", 100), ("second", 200), ("item", 100), ("unused", 200), ("stop", 100)];
    let sums = [100, 200, 300, 100, 200];
    for ((name, value), sum) in stages.into_iter().zip(sums) {
        let engine = world.open(with!(beside)).await;
        let run = engine.start("a", beside, ()).await?;
        try_join_all((0..100).map(|_| run.signal("item", 1))).await?;
        let mut follow = run.follow::<u64>();
        while follow.next().await?.unwrap() != sum {}
        let bytes = run.status().await?.journal_bytes;
        assert!(bytes < 2000, "{bytes} bytes before {name}");
        if name == "item" { run.signal(name, 0) } else { run.resolve(name, value) }.await?;
    }
    let engine = world.open(with!(beside)).await;
    engine.signal("a", "item", 1).await?;
    assert_eq!(engine.run("a", beside, ()).await?, (300, 300, 101));
    Ok(())
}

#[tokio::test]
async fn a_loop_does_not_reopen_a_promise_from_before_it() -> Result<()> {
    #[perdure::function]
    async fn approved(cx: Context) -> Result<u64> {
        cx.promise::<u64>("answer").await?;
        Ok(add_up(&cx).await? + cx.promise::<u64>("answer").await?)
    }
    let world = World::new();
    let engine = world.open(with!(approved)).await;
    let run = engine.start("a", approved, ()).await?;
    run.resolve("answer", 7).await?;
    try_join_all((0..3).map(|_| run.signal("item", 1))).await?;
    let mut follow = run.follow::<u64>();
    while follow.next().await?.unwrap() != 3 {}
    assert_error(run.resolve("answer", 8).await, ErrorKind::Conflict, &["already"]);
    run.signal("item", 0).await?;
    assert_eq!(run.result().await?, 10);
    Ok(())
}

#[tokio::test]
async fn rounds_with_locks_races_and_stragglers_replay_at_every_turn() -> Result<()> {
    #[perdure::function]
    async fn busy(cx: Context) -> Result<Vec<u32>> {
        let account = Account::entity("a");
        let outer = cx.call(echo, 1);
        let rounds = cx.repeat(Vec::new(), async |mut items: Vec<u32>| {
            let _straggler = cx.call(one_note, items.len().to_string());
            let _locks = cx.lock([&account]).await?;
            cx.send(account.set(cx.ask(account.get()).await? + 1))?;
            let (next, _unread) = (cx.signal("item"), cx.signal::<u32>("item"));
            if let Either::Left(item) = cx.race(next, cx.sleep(DAY)).await? {
                items.push(item?);
            }
            Ok(if items.len() == 20 { Break(items) } else { Continue(items) })
        });
        Ok(futures_util::future::try_join(rounds, outer).await?.0)
    }
    let engine = TestEngine::open_checking(
        with!(busy, echo, one_note, note).entity::<Account>().replace(note, Ok),
    )?;
    let run = engine.start("a", busy, ()).await?;
    try_join_all((0..20).map(|item| run.signal("item", item))).await?;
    assert_eq!(run.result().await?, Vec::from_iter(0..20));
    assert_eq!(engine.ask(Account::entity("a").get()).await?, 20);
    Ok(())
}

#[tokio::test]
async fn a_promise_is_new_in_each_round_whether_or_not_it_has_an_undo() -> Result<()> {
    #[perdure::function]
    async fn asks(cx: Context, has_undo: bool) -> Result<Vec<u32>> {
        cx.repeat(Vec::new(), async |mut answers: Vec<u32>| {
            cx.publish(answers.len());
            answers.push(cx.promise("answer").await?);
            if has_undo {
                cx.undo(echo, 0)?;
            }
            Ok(if answers.len() == 3 { Break(answers) } else { Continue(answers) })
        })
        .await
    }
    for has_undo in [false, true] {
        let world = World::new();
        let engine = world.open(with!(asks)).await;
        let run = engine.start("a", asks, has_undo).await?;
        let mut follow = run.follow::<u32>();
        while let Some(round) = follow.next().await? {
            let _ = run.resolve("answer", round).await;
        }
        assert_eq!(run.result().await?, [0, 1, 2], "with an undo: {has_undo}");
    }
    Ok(())
}

#[tokio::test]
async fn undos_of_early_rounds_survive_a_restart() -> Result<()> {
    #[perdure::function]
    async fn books(cx: Context) -> Result<()> {
        cx.repeat(0, async |round| {
            let call = cx.call(echo, round);
            match round {
                20 => return cx.promise("never").await.map(Break),
                0 | 5 | 6 => call.undo(note, round.to_string()).await?,
                _ => call.await?,
            };
            Ok(Continue(round + 1))
        })
        .await
    }
    let world = World::new();
    let engine = world.open(with!(books)).await;
    engine.start("a", books, ()).await?;
    waits_for_client(&engine, "a").await;
    engine.shutdown().await?;
    let engine = world.open(with!(books)).await;
    engine.cancel("a").await?;
    assert_error(engine.run("a", books, ()).await, ErrorKind::Cancelled, &[]);
    assert_eq!(world.notes(), ["6", "5", "0"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn signals_arrive_once_and_in_order_while_a_run_continues_as_new() -> Result<()> {
    #[perdure::function]
    async fn gathers(cx: Context, mut items: Vec<u32>) -> Result<Vec<u32>> {
        let (next, _unread) = (cx.signal("item"), cx.signal::<u32>("item"));
        items.push(next.await?);
        let _unawaited = cx.call(echo, 0);
        if items.len() == 400 { Ok(items) } else { cx.continue_as_new(gathers, items).await }
    }
    let world = World::new();
    for half in [0..50, 50..100] {
        let engine = world.open(with!(gathers)).await;
        let run = engine.start("a", gathers, Vec::new()).await?;
        let send = async |sender: u32| {
            for item in half.clone() {
                run.signal("item", sender * 100 + item).await?;
            }
            Ok::<_, perdure::Error>(())
        };
        try_join_all((0..4).map(send)).await?;
    }
    let mut items = world.open(with!(gathers)).await.run("a", gathers, Vec::new()).await?;
    items.sort_by_key(|item| item / 100);
    assert_eq!(items, Vec::from_iter(0..400));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_goes_on_without_waiting_can_be_cancelled() -> Result<()> {
    #[perdure::function]
    async fn spins(cx: Context, is_loop: bool) -> Result<()> {
        match is_loop {
            true => cx.repeat((), async |()| Ok(Continue(()))).await,
            false => cx.continue_as_new(spins, false).await,
        }
    }
    let world = World::new();
    let engine = world.open(with!(spins)).await;
    for is_loop in [false, true] {
        let run = engine.start(is_loop.to_string(), spins, is_loop).await?;
        run.cancel().await?;
        assert_error(run.result().await, ErrorKind::Cancelled, &[]);
    }
    Ok(())
}

#[tokio::test]
async fn a_run_that_waits_for_its_calls_before_it_continues_can_be_cancelled() -> Result<()> {
    #[perdure::function]
    async fn lingers(cx: Context) -> Result<()> {
        let _unawaited = cx.call(gate, ());
        cx.call(echo, 0).await?;
        cx.continue_as_new(lingers, ()).await
    }
    let world = World::new();
    let engine = world.open(with!(lingers)).await;
    let run = engine.start("a", lingers, ()).await?;
    until("only the gate", async || run.status().await.unwrap().pending_count == 1).await;
    run.cancel().await?;
    assert_error(run.result().await, ErrorKind::Cancelled, &[]);
    Ok(())
}

#[tokio::test]
async fn a_purge_removes_the_children_of_every_generation() -> Result<()> {
    #[perdure::function]
    async fn breeds(cx: Context, left: u32) -> Result<()> {
        cx.call(one_note, left.to_string()).await?;
        if left == 1 { Ok(()) } else { cx.continue_as_new(breeds, left - 1).await }
    }
    let world = World::new();
    let engine = world.open(with!(breeds)).await;
    engine.run("a", breeds, 50).await?;
    assert_eq!((distinct(&world, ""), engine.count(&Filter::new()).await?), (50, 51));
    engine.purge("a").await?;
    assert_eq!(engine.count(&Filter::new()).await?, 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_disk_levels_off_under_a_run_that_never_ends() -> Result<()> {
    #[perdure::step]
    async fn bulk(seed: u64) -> Result<String> {
        Ok(noise(seed, 100_000))
    }
    async fn round(cx: &Context, number: u64) -> Result<u64> {
        cx.call(bulk, number).await?;
        cx.signal::<()>("go").await.map(|()| number + 1)
    }
    #[perdure::function]
    async fn endless(cx: Context, is_loop: bool, first: u64) -> Result<()> {
        match is_loop {
            true => cx.repeat(first, async |number| round(&cx, number).await.map(Continue)).await,
            false => cx.continue_as_new(endless, (false, round(&cx, first).await?)).await,
        }
    }
    for is_loop in [false, true] {
        let world = World::new();
        let engine = world.open(with!(endless, bulk)).await;
        let run = engine.start("a", endless, (is_loop, 0)).await?;
        for _ in 0..60 {
            waits_for_client(&engine, "a").await;
            engine.checkpoint().await?;
            run.signal("go", ()).await?;
        }
        assert!(run.status().await?.journal_bytes < 250_000);
        let size = || bytes_under(&world.directory.path().join("checkpoints"));
        until("6 MB of old rounds to leave the disk", async || size() < 2_000_000).await;
    }
    Ok(())
}

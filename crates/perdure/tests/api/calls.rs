//! Steps, children, sleeps and what they are given.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use perdure::{Context, Either, ErrorKind, Pipelining, Result, RunState, StepContext};

use crate::support::*;
use crate::with;

#[perdure::function]
async fn fibonacci(cx: Context, n: u64, shared: bool) -> Result<u64> {
    if n < 2 {
        return cx.call(echo, n).await;
    }
    let [a, b] = [n - 1, n - 2].map(|n| match shared {
        true => cx.call(fibonacci, (n, shared)).id(format!("fibonacci-{n}")),
        false => cx.call(fibonacci, (n, shared)),
    });
    Ok(a.await? + b.await?)
}

#[tokio::test]
async fn functions_recurse_within_and_across_partitions() {
    for pipelining in [Pipelining::Declared, Pipelining::All, Pipelining::Off] {
        let world = World::new();
        let engine = world.open(with!(fibonacci).pipelining(pipelining)).await;
        assert_eq!(engine.run("tree", fibonacci, (15, false)).await.unwrap(), 610);
        // Without sharing by id, this would take 10^18 runs.
        let shared = engine.run("shared", fibonacci, (90, true)).await;
        assert_eq!(shared.unwrap(), 2_880_067_194_370_816_120);
    }
}

#[tokio::test]
async fn recursion_has_no_depth_limit() {
    #[perdure::function]
    async fn depth(cx: Context, n: u64) -> Result<u64> {
        if n == 0 { Ok(0) } else { Ok(cx.call(depth, n - 1).await? + 1) }
    }
    let world = World::new();
    let engine = world.open(with!(depth)).await;
    assert_eq!(engine.run("x".repeat(1024), depth, 20_000).await.unwrap(), 20_000);
}

#[tokio::test]
async fn a_child_under_a_taken_id_gets_a_conflict() {
    #[perdure::function]
    async fn calls(cx: Context, id: String) -> Result<(bool, String)> {
        let error = cx.call(one_note, "new".into()).id(id).await.unwrap_err();
        Ok((error.kind() == ErrorKind::Conflict, error.to_string()))
    }
    #[perdure::function]
    async fn own_caller(cx: Context) -> Result<()> {
        cx.call(own_caller, ()).id(cx.id()).await
    }
    let world = World::new();
    let engine = world.open(with!(calls, own_caller)).await;
    engine.run("taken", one_note, "old".into()).await.unwrap();
    let (is_conflict, message) = engine.run("a", calls, "taken".into()).await.unwrap();
    assert!(is_conflict && message.contains("another input"), "{message}");
    assert_error(engine.run("b", own_caller, ()).await, ErrorKind::Failed, &["its own result"]);
}

#[tokio::test]
async fn a_run_ends_after_its_unawaited_calls_but_not_its_sleeps() {
    #[perdure::function]
    async fn forgets(cx: Context) -> Result<u8> {
        let _unawaited = (cx.call(gate, ()), cx.sleep(DAY));
        Ok(1)
    }
    let world = World::new();
    let engine = world.open(with!(forgets)).await;
    let run = engine.start("a", forgets, ()).await.unwrap();
    world.noted("at the gate").await;
    assert_eq!(run.status().await.unwrap().state, RunState::Running);
    world.open_gate();
    assert_eq!(run.result().await.unwrap(), 1);
}

#[tokio::test]
async fn a_sleep_is_never_short_and_outlasts_a_restart() {
    #[perdure::function]
    async fn naps(cx: Context) -> Result<Duration> {
        let before = cx.now();
        let nap = cx.sleep(Duration::from_millis(300));
        cx.call(note, "asleep".into()).await?;
        nap.await?;
        cx.sleep(Duration::ZERO).await?;
        let forever = cx.race(cx.sleep(Duration::MAX), cx.sleep(Duration::from_nanos(1))).await?;
        assert!(matches!(forever, Either::Right(Ok(()))));
        Ok(cx.now().duration_since(before)?)
    }
    let world = World::new();
    let began = SystemTime::now();
    let engine = world.open(with!(naps)).await;
    engine.start("a", naps, ()).await.unwrap();
    world.noted("asleep").await;
    engine.shutdown().await.unwrap();
    let engine = world.open(with!(naps)).await;
    assert!(engine.run("a", naps, ()).await.unwrap() >= Duration::from_millis(300));
    assert!(began.elapsed().unwrap() >= Duration::from_millis(300));
}

#[tokio::test]
async fn an_idempotency_key_belongs_to_one_call_through_retries_and_restarts() {
    #[perdure::step]
    async fn keyed(cx: StepContext, flaky: bool) -> Result<String> {
        Outside::of(&cx).note(cx.idempotency_key());
        if flaky && cx.attempt() == 1 {
            return Err("not yet".into());
        } else if flaky {
            Outside::of(&cx).pass_gate().await;
        }
        Ok(cx.idempotency_key())
    }
    #[perdure::function]
    async fn keys(cx: Context) -> Result<[String; 2]> {
        Ok([cx.call(keyed, true).await?, cx.call(keyed, false).await?])
    }
    let mut all = BTreeSet::new();
    for _another_store in 0..2 {
        let world = World::new();
        let engine = world.open(with!(keyed, keys)).await;
        engine.start("a", keys, ()).await.unwrap();
        until("two attempts", async || world.notes().len() == 2).await;
        drop(engine);
        world.open_gate();
        let engine = world.open(with!(keyed, keys)).await;
        let [first, second] = engine.run("a", keys, ()).await.unwrap();
        assert_eq!(world.notes(), [&*first, &first, &first, &second]);
        assert_eq!(first.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        all.extend([first, second]);
    }
    assert_eq!(all.len(), 4);
}

/// On this single-threaded runtime, a step that blocked the runtime could never be released.
#[tokio::test]
async fn a_plain_fn_step_blocks_off_the_async_threads() {
    #[perdure::step]
    fn blocks(cx: StepContext) -> Result<()> {
        Outside::of(&cx).note("blocking");
        tokio::runtime::Handle::current().block_on(Outside::of(&cx).pass_gate());
        Ok(())
    }
    #[perdure::function]
    async fn blocked(cx: Context) -> Result<()> {
        cx.call(blocks, ()).await
    }
    let world = World::new();
    let engine = world.open(with!(blocks, blocked)).await;
    let run = engine.start("a", blocked, ()).await.unwrap();
    world.noted("blocking").await;
    assert_eq!(engine.run("b", one_note, "b".into()).await.unwrap(), "b");
    world.open_gate();
    run.result().await.unwrap();
}

#[tokio::test]
async fn one_wide_run_takes_only_half_of_the_steps() {
    static MOST: AtomicUsize = AtomicUsize::new(0);
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    #[perdure::step]
    async fn counted(cx: StepContext) -> Result<()> {
        MOST.fetch_max(RUNNING.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        Outside::of(&cx).pass_gate().await;
        RUNNING.fetch_sub(1, Ordering::SeqCst);
        Ok(())
    }
    #[perdure::function]
    async fn wide(cx: Context) -> Result<usize> {
        Ok(cx.try_join_all((0..100).map(|_| cx.call(counted, ()))).await?.len())
    }
    let world = World::new();
    let engine = world.open(with!(counted, wide).max_steps(8)).await;
    let run = engine.start("a", wide, ()).await.unwrap();
    until("four steps", async || RUNNING.load(Ordering::SeqCst) == 4).await;
    assert_eq!(engine.run("b", one_note, "b".into()).await.unwrap(), "b");
    world.open_gate();
    assert_eq!(run.result().await.unwrap(), 100);
    assert_eq!(MOST.load(Ordering::SeqCst), 4);
}

#[tokio::test]
async fn signatures_may_be_written_in_the_usual_ways() {
    #[perdure::step(name = "sum.v1")]
    async fn sum((a, b): (u8, u8), mut c: u8, _: ()) -> std::io::Result<u8> {
        c += a + b;
        Ok(c)
    }
    #[perdure::step]
    fn r#type(context: perdure::StepContext) -> anyhow::Result<String> {
        Ok(context.run_id())
    }
    #[perdure::function]
    async fn both(given: perdure::Context, input0: u8) -> Result<(u8, String), perdure::Error> {
        let sum = given.call(sum, ((1, 2), input0, ())).await?;
        Ok((sum, given.call(r#type, ()).await?))
    }
    let world = World::new();
    let engine = world.open(with!(sum, r#type, both)).await;
    let spawned = tokio::spawn(async move { engine.run(String::from("a"), both, 3).await });
    assert_eq!(spawned.await.unwrap().unwrap(), (6, "a".into()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn steps_that_hold_threads_hold_up_no_other_run_and_do_not_begin_during_shutdown() {
    #[perdure::step]
    fn holds(cx: StepContext, is_brief: bool) -> Result<()> {
        Outside::of(&cx).note("holding");
        while !is_brief && !cx.should_stop() {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
    #[perdure::step]
    async fn holds_in_place(cx: StepContext) -> Result<()> {
        let wait = || tokio::runtime::Handle::current().block_on(Outside::of(&cx).pass_gate());
        tokio::task::block_in_place(wait);
        Ok(())
    }
    #[perdure::function]
    async fn many(cx: Context, count: usize) -> Result<()> {
        let _in_place: Vec<_> = (0..count / 100).map(|_| cx.call(holds_in_place, ())).collect();
        cx.try_join_all((0..count).map(|_| cx.call(holds, count == 1))).await.map(drop)
    }
    let world = World::new();
    let engine = world.open(with!(holds, holds_in_place, many)).await;
    engine.start("a", many, 500).await.unwrap();
    until("half of the slots", async || world.notes().len() == 64).await;
    engine.run("b", many, 1).await.unwrap();
    world.open_gate();
    engine.shutdown().await.unwrap();
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(world.notes().len(), 65);
}

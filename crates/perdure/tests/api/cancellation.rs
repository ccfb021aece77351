//! A race cancels its losers, and whatever they have started.

use std::time::Duration;

use perdure::{Context, Either, ErrorKind, Result, RunState, StepContext};

use crate::support::*;
use crate::with;

#[perdure::step]
async fn watchful(cx: StepContext) -> Result<()> {
    let outside = Outside::of(&cx);
    let told = cx.cancelled();
    assert!(!cx.is_cancelled());
    outside.note("running");
    told.await;
    outside.note("told");
    Err("stopped".into())
}

#[perdure::step]
async fn oblivious(cx: StepContext) -> Result<()> {
    Outside::of(&cx).note("running");
    std::future::pending().await
}

#[perdure::function]
async fn tree(cx: Context, depth: u8) -> Result<()> {
    let result = match depth {
        0 => cx.try_join_all((0..250).map(|_| cx.call(watchful, ()))).await,
        _ => {
            let elsewhere = cx.call(tree, depth - 1).id(format!("{}/far", cx.id()));
            cx.try_join_all([cx.call(tree, depth - 1), elsewhere]).await
        }
    };
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled) {
        cx.call(note, format!("compensated {}", cx.id())).await?;
    }
    result.map(drop)
}

#[perdure::function]
async fn gives_up(cx: Context) -> Result<bool> {
    Ok(matches!(cx.race(cx.call(tree, 2), cx.call(gate, ())).await?, Either::Right(Ok(()))))
}

fn count(world: &World, prefix: &str) -> usize {
    world.notes().iter().filter(|text| text.starts_with(prefix)).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_a_tree_tells_running_steps_and_never_starts_queued_ones() {
    let world = World::new();
    let engine = world.open(with!(gives_up, tree, watchful).max_steps(100)).await;
    let run = engine.start("a", gives_up, ()).await.unwrap();
    until("every slot taken", async || count(&world, "running") == 99).await;
    world.open_gate();
    assert!(run.result().await.unwrap());
    // The gate's slot, and those freed in one leaf before another has heard, are used meanwhile.
    assert!(count(&world, "running") < 400);
    assert_eq!(count(&world, "compensated"), 7);
    assert_eq!(engine.status("a#0/far/far").await.unwrap().state, RunState::Cancelled);
    assert!(count(&world, "told") >= 99);
}

#[tokio::test(flavor = "multi_thread")]
async fn cancellation_goes_on_after_a_restart_at_any_point() {
    for commits in 0..8 {
        let world = World::new();
        let builder = || with!(gives_up, tree, watchful);
        let engine = world.open(builder().commit_delay(Duration::from_millis(5))).await;
        engine.start("a", gives_up, ()).await.unwrap();
        until("every step", async || count(&world, "running") == 1000).await;
        world.open_gate();
        tokio::time::sleep(Duration::from_millis(3 * commits)).await;
        drop(engine);
        assert!(world.open(builder()).await.run("a", gives_up, ()).await.unwrap());
        let mut compensated = world.notes();
        compensated.retain(|text| text.starts_with("compensated"));
        compensated.sort();
        compensated.dedup();
        assert_eq!(compensated.len(), 7);
    }
}

#[tokio::test]
async fn a_losing_block_is_cancelled_and_a_borrowed_promise_is_not() {
    #[perdure::function]
    async fn races(cx: Context) -> Result<()> {
        let loser = async {
            cx.call(oblivious, ()).await?;
            cx.call(note, "never".into()).await
        };
        let mut kept = cx.call(gate, ());
        cx.race(loser, cx.sleep(Duration::from_millis(20))).await?;
        cx.race(&mut kept, cx.call(note, "first".into())).await?;
        kept.await?;
        cx.race(cx.call(note, "never".into()), async {}).await?;
        cx.race_all(Vec::<perdure::Promise<()>>::new()).await.map(drop)
    }
    let world = World::new();
    let engine = world.open(with!(races, oblivious)).await;
    let run = engine.start("a", races, ()).await.unwrap();
    until("only the gate", async || {
        let status = run.status().await.unwrap();
        (status.calls, status.pending_count) == (4, 1)
    })
    .await;
    world.open_gate();
    assert_error(run.result().await, ErrorKind::Failed, &["no futures"]);
    assert_eq!(count(&world, "never"), 0);
}

#[tokio::test]
async fn a_cancelled_function_learns_that_its_step_completed() {
    #[perdure::step]
    async fn charge(cx: StepContext) -> Result<String> {
        assert!(!cx.is_cancelled());
        Outside::of(&cx).note("charging");
        cx.cancelled().await;
        Ok("receipt".into())
    }
    #[perdure::function]
    async fn order(cx: Context) -> Result<()> {
        let receipt = cx.call(charge, ()).await?;
        if let Err(error) = cx.call(note, "shipped".into()).await {
            cx.call(note, format!("refunded {receipt}")).await?;
            return Err(error);
        }
        Ok(())
    }
    #[perdure::function]
    async fn impatient(cx: Context) -> Result<()> {
        cx.race(cx.call(order, ()), cx.call(gate, ())).await?;
        Ok(())
    }
    let world = World::new();
    let engine = world.open(with!(charge, order, impatient)).await;
    let run = engine.start("a", impatient, ()).await.unwrap();
    world.noted("charging").await;
    world.open_gate();
    run.result().await.unwrap();
    assert_eq!((count(&world, "shipped"), count(&world, "refunded receipt")), (0, 1));
}

#[tokio::test]
async fn losing_a_race_does_not_cancel_a_run_that_someone_else_started() {
    #[perdure::function]
    async fn slow(cx: Context) -> Result<()> {
        cx.call(gate, ()).await
    }
    #[perdure::function]
    async fn peeks(cx: Context) -> Result<()> {
        cx.race(cx.call(slow, ()).id("slow"), cx.call(echo, 1)).await?;
        Ok(())
    }
    let world = World::new();
    let engine = world.open(with!(slow, peeks)).await;
    let run = engine.start("slow", slow, ()).await.unwrap();
    engine.run("a", peeks, ()).await.unwrap();
    world.open_gate();
    run.result().await.unwrap();
}

#[tokio::test]
async fn a_cancellation_is_not_taken_for_a_timeout_nor_passed_to_a_stranger() {
    #[perdure::function]
    async fn persistent(cx: Context) -> Result<()> {
        while let Either::Right(_) = cx.race(cx.call(oblivious, ()), cx.sleep(DAY)).await? {}
        Ok(())
    }
    #[perdure::function]
    async fn waits(cx: Context, gives_up_at_gate: bool) -> Result<()> {
        let child = cx.call(persistent, ()).id("child");
        if gives_up_at_gate {
            cx.race(child, cx.call(gate, ())).await.map(drop)
        } else {
            child.await
        }
    }
    let world = World::new();
    let engine = world.open(with!(persistent, waits, oblivious)).await;
    let run = engine.start("a", waits, true).await.unwrap();
    world.noted("running").await;
    world.open_gate();
    run.result().await.unwrap();
    assert_eq!(engine.status("child").await.unwrap().state, RunState::Cancelled);
    assert_error(engine.run("b", waits, false).await, ErrorKind::Failed, &["was cancelled"]);
}

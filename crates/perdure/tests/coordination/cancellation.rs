//! A client cancels, terminates and suspends.

use perdure::{Context, ErrorKind, Filter, Result, RunState, Stage, StepContext};

use crate::support::*;
use crate::waiting::{MOMENT, distinct, waits_for_client};
use crate::with;

#[perdure::step]
async fn watchful(cx: StepContext) -> Result<()> {
    let (outside, told) = (Outside::of(&cx), cx.cancelled());
    outside.note(format!("running {}", cx.idempotency_key()));
    told.await;
    outside.note(format!("told {}", cx.idempotency_key()));
    Err("stopped".into())
}

#[perdure::function]
async fn bystander(cx: Context) -> Result<u32> {
    cx.signal("go").await
}

/// At depth 2 it has seven runs, three detached ones and a thousand steps.
#[perdure::function]
async fn tree(cx: Context, depth: u8) -> Result<()> {
    cx.undo(note, format!("undone {}", cx.id()))?;
    let calls = match depth {
        0 => (0..250).map(|_| cx.call(watchful, ())).collect(),
        _ => {
            cx.spawn(bystander, ()).await?;
            vec![cx.call(tree, depth - 1), cx.call(tree, depth - 1).id(cx.id() + "/far")]
        }
    };
    cx.try_join_all(calls).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn cancellation_tells_running_steps_and_starts_few_queued_ones() -> Result<()> {
    let world = World::new();
    let engine = world.open(with!(tree, watchful, bystander).max_steps(100)).await;
    let run = engine.start("a", tree, 2).await?;
    until("every slot taken", async || world.notes().len() == 100).await;
    run.cancel().await?;
    assert_error(run.result().await, ErrorKind::Cancelled, &[]);
    // Slots that are freed in one leaf are used by another until it has heard.
    assert!(distinct(&world, "running") < 400);
    assert!(distinct(&world, "told") >= 100);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn cancel_and_terminate_reach_all_attached_descendants_through_a_restart() -> Result<()> {
    for (is_gentle, delay) in [(true, 0), (true, 1), (true, 2), (false, 0)] {
        let (world, builder) = (World::new(), || with!(tree, watchful, bystander));
        let engine = world.open(builder().commit_delay(MOMENT / 4)).await;
        engine.start("a", tree, 2).await?;
        until("every step", async || world.notes().len() == 1000).await;
        match is_gentle {
            true => engine.cancel("a").await?,
            false => engine.terminate("a", "enough").await?,
        }
        tokio::time::sleep(MOMENT * delay / 4).await;
        drop(engine);

        let engine = world.open(builder()).await;
        let (kind, stage, word, undone) = match is_gentle {
            true => (ErrorKind::Cancelled, Stage::Cancelled, "cancelled", 7),
            false => (ErrorKind::Terminated, Stage::Terminated, "enough", 0),
        };
        assert_error(engine.run("a", tree, 2).await, kind, &[word]);
        assert_eq!(engine.count(&Filter::new().stage(stage)).await?, 7);
        assert_eq!(engine.count(&Filter::new().stage(Stage::Running)).await?, 3);
        assert_eq!(distinct(&world, "undone"), undone);
    }
    Ok(())
}

#[tokio::test]
async fn a_spawned_run_outlives_its_parent_and_its_purge() -> Result<()> {
    #[perdure::function]
    async fn spawns(cx: Context) -> Result<Vec<String>> {
        cx.try_join_all([cx.spawn(bystander, ()), cx.spawn(bystander, ()).id("named")]).await
    }
    let world = World::new();
    let engine = world.open(with!(spawns, bystander)).await;
    let ids = engine.run("a", spawns, ()).await?;
    assert_eq!(ids[1], "named");
    engine.purge("a").await?;
    assert_ne!(engine.run("a", spawns, ()).await?[0], ids[0]);
    for id in ids {
        engine.signal(&id, "go", 7).await?;
        assert_eq!(engine.attach::<u32>(id).await?.result().await?, 7);
    }
    Ok(())
}

#[tokio::test]
async fn a_suspended_run_keeps_what_arrives_and_acts_on_it_when_resumed() -> Result<()> {
    #[perdure::function]
    async fn job(cx: Context) -> Result<u32> {
        cx.call(gate, ()).await?;
        cx.call(note, "went on".into()).await?;
        cx.signal("go").await
    }
    let world = World::new();
    let engine = world.open(with!(job)).await;
    engine.start("a", job, ()).await?;
    world.noted("at the gate").await;
    engine.suspend("a").await?;
    engine.signal("a", "go", 7).await?;
    world.open_gate();
    until("the step", async || engine.status("a").await.unwrap().pending_count == 0).await;
    drop(engine);

    let engine = world.open(with!(job)).await;
    engine.run("b", one_note, "meanwhile".into()).await?;
    assert_eq!(engine.status("a").await?.state, RunState::Suspended);
    engine.resume("a").await?;
    assert_eq!(engine.run("a", job, ()).await?, 7);
    assert_eq!(world.notes(), ["at the gate", "meanwhile", "went on"]);
    Ok(())
}

#[tokio::test]
async fn stopping_works_on_a_held_or_unbegun_run_and_spares_a_finished_one() -> Result<()> {
    let world = World::new();
    let engine = world.open(with!(bystander)).await;
    let unbegun = engine.start("unbegun", one_note, "never".into()).after(DAY).await?;
    unbegun.cancel().await?;
    assert_error(unbegun.result().await, ErrorKind::Cancelled, &[]);
    let held = engine.start("held", bystander, ()).await?;
    waits_for_client(&engine, "held").await;
    engine.suspend("held").await?;
    engine.terminate("held", "enough").await?;
    assert_error(held.result().await, ErrorKind::Terminated, &["enough"]);

    engine.run("done", one_note, "done".into()).await?;
    engine.cancel("done").await?;
    engine.terminate("done", "late").await?;
    assert_error(engine.suspend("done").await, ErrorKind::Conflict, &["finished"]);
    assert_eq!(engine.status("done").await?.state, RunState::Completed);
    assert_error(engine.cancel("nobody").await, ErrorKind::NotFound, &["nobody"]);
    assert_eq!(world.notes(), ["done"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_of_a_stopped_and_purged_run_reaches_the_next_with_its_id() -> Result<()> {
    #[perdure::step]
    async fn keyed(cx: StepContext, life: u32) -> Result<u32> {
        Outside::of(&cx).note(format!("key {}", cx.idempotency_key()));
        Outside::of(&cx).pass_gate().await;
        Ok(life)
    }
    #[perdure::function]
    async fn child(cx: Context, life: u32) -> Result<u32> {
        cx.call(keyed, life).await
    }
    #[perdure::function]
    async fn lives(cx: Context, life: u32) -> Result<Vec<u32>> {
        let sleep = cx.sleep(if life == 2 { DAY } else { 5 * MOMENT });
        let mut values = cx.try_join_all([cx.call(keyed, life), cx.call(child, life)]).await?;
        values.push(cx.signal("item").await?);
        values.push(cx.race_all([sleep, cx.sleep(10 * MOMENT)]).await?.0 as u32);
        Ok(values)
    }
    let world = World::new();
    let engine = world.open(with!(keyed, child, lives)).await;
    for life in 0..3 {
        let run = engine.start("a", lives, life).await?;
        run.signal("item", life).request_id("same").await?;
        until("new keys", async || distinct(&world, "key") == 2 * (life as usize + 1)).await;
        match life {
            0 => run.cancel().await?,
            1 => engine.terminate("a", "enough").await?,
            _ => break,
        }
        run.result().await.unwrap_err();
        engine.purge("a").await?;
    }
    world.open_gate();
    assert_eq!(engine.run("a", lives, 2).await?, [2, 2, 2, 1]);
    Ok(())
}

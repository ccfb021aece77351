//! Starting, attaching, status and shutdown.

use std::collections::BTreeMap;
use std::time::Duration;

use perdure::{Context, ErrorKind, Pipelining, Result, RunState, StepContext, Waiting};
use serde_json::json;

use crate::support::*;
use crate::with;

#[perdure::function]
async fn behind_gate(cx: Context, number: u64) -> Result<u64> {
    cx.call(gate, ()).await?;
    Ok(number)
}

#[tokio::test]
async fn starting_an_id_again_attaches_even_after_a_restart() {
    let world = World::new();
    let engine = world.open(with!()).await;
    let starts = (0..50).map(|_| engine.run("a", one_note, "once".into()));
    for result in futures_util::future::join_all(starts).await {
        assert_eq!(result.unwrap(), "once");
    }
    engine.shutdown().await.unwrap();

    let engine = world.open(with!()).await;
    assert_eq!(engine.run("a", one_note, "once".into()).await.unwrap(), "once");
    assert_eq!(engine.attach::<String>("a").await.unwrap().result().await.unwrap(), "once");
    assert_eq!(world.notes(), ["once"]);
}

#[tokio::test]
async fn another_input_or_function_under_an_id_is_a_conflict() {
    let world = World::new();
    let engine = world.open(with!(behind_gate)).await;
    let run = engine.start("a", behind_gate, 1).await.unwrap();
    for _running_then_finished in 0..2 {
        let other_input = engine.start("a", behind_gate, 2).await;
        assert_error(other_input, ErrorKind::Conflict, &["\"a\"", "input: 1, not 2"]);
        let other_function = engine.run("a", one_note, "1".into()).await;
        assert_error(other_function, ErrorKind::Conflict, &["`behind_gate`", "`one_note`"]);
        world.open_gate();
        assert_eq!(run.result().await.unwrap(), 1);
    }
}

#[tokio::test]
async fn inputs_are_compared_as_json() {
    #[perdure::function]
    async fn count(_: Context, map: BTreeMap<String, u8>) -> Result<usize> {
        Ok(map.len())
    }
    let world = World::new();
    let engine = world.open(with!(count)).await;
    let raw = |text: &str| serde_json::value::RawValue::from_string(text.into()).unwrap();
    engine.start_by_name::<usize>("a", "count", raw(r#"{"y": 2, "x": 1}"#)).await.unwrap();
    let same = BTreeMap::from([("x".into(), 1), ("y".into(), 2)]);
    assert_eq!(engine.run("a", count, same).await.unwrap(), 2);
    let fewer = engine.start_by_name::<usize>("a", "count", json!({"x": 1})).await;
    assert_error(fewer, ErrorKind::Conflict, &["another input"]);
}

#[tokio::test]
async fn status_shows_what_a_run_waits_for() {
    #[perdure::function]
    async fn waits(cx: Context) -> Result<()> {
        let all = (cx.call(gate, ()), cx.call(behind_gate, 7), cx.sleep(DAY));
        all.0.await?;
        all.1.await.map(drop)
    }
    let world = World::new();
    let engine = world.open(with!(waits, behind_gate)).await;
    let run = engine.start("a", waits, ()).await.unwrap();
    world.noted("at the gate").await;
    let status = run.status().await.unwrap();
    assert_eq!((&*status.function, &status.state, status.calls), ("waits", &RunState::Running, 3));
    let waiting: Vec<_> = status.pending.iter().map(|call| &call.waiting).collect();
    let [Waiting::Step { name, .. }, Waiting::Run { id, .. }, Waiting::Sleep { until, .. }] =
        waiting[..]
    else {
        panic!("{status:?}")
    };
    assert_eq!((&**name, &**id), ("gate", "a#1"));
    assert!(*until >= status.started + DAY);

    world.open_gate();
    assert_eq!(engine.attach::<u64>(id).await.unwrap().result().await.unwrap(), 7);
    run.result().await.unwrap();
    assert_eq!(engine.status("a").await.unwrap().state, RunState::Completed);
}

#[tokio::test]
async fn an_unknown_id_is_not_found() {
    let world = World::new();
    let engine = world.open(with!()).await;
    for id in ["nobody", "nobody#1"] {
        assert_error(engine.status(id).await, ErrorKind::NotFound, &[id]);
        assert_error(engine.attach::<()>(id).await, ErrorKind::NotFound, &[id]);
        assert_error(engine.resume(id).await, ErrorKind::NotFound, &[id]);
    }
}

#[tokio::test]
async fn shutdown_lets_a_running_step_finish_and_then_refuses() {
    #[perdure::step]
    async fn slow(cx: StepContext) -> Result<()> {
        Outside::of(&cx).note("began");
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }
    #[perdure::function]
    async fn two_steps(cx: Context) -> Result<()> {
        cx.call(slow, ()).await?;
        cx.call(gate, ()).await
    }
    let world = World::new();
    let engine = world.open(with!(slow, two_steps)).await;
    let run = engine.start("a", two_steps, ()).await.unwrap();
    world.noted("began").await;
    let (result, shutdown) = tokio::join!(run.result(), engine.shutdown());
    shutdown.unwrap();
    // A server's client waits for it to come back, for as long as it has patience.
    let (kind, part) = if IS_REMOTE {
        (ErrorKind::Unavailable, "127.0.0.1")
    } else {
        (ErrorKind::Closed, "shut down")
    };
    assert_error(result, kind, &[part]);
    assert_error(engine.start("b", two_steps, ()).await, kind, &[part]);
    engine.shutdown().await.unwrap();

    world.open_gate();
    let engine = world.open(with!(slow, two_steps)).await;
    engine.run("a", two_steps, ()).await.unwrap();
    assert_eq!(world.notes().iter().filter(|text| *text == "began").count(), 1);
}

/// Counts syncs, which do not depend on how fast the machine is.
#[tokio::test]
async fn each_pipelining_value_waits_for_the_log_as_it_says() {
    #[perdure::step(speculative)]
    async fn pure(number: u64) -> Result<u64> {
        Ok(number)
    }
    #[perdure::function]
    async fn sequence(cx: Context, speculative: bool) -> Result<()> {
        for number in 0..20 {
            if speculative { cx.call(pure, number) } else { cx.call(echo, number) }.await?;
        }
        Ok(())
    }
    for (pipelining, speculative, commits) in [
        (Pipelining::All, false, 1..15),
        (Pipelining::Declared, true, 1..15),
        (Pipelining::Declared, false, 21..30),
        (Pipelining::Off, true, 42..60),
    ] {
        let world = World::new();
        let builder = with!(pure, sequence).pipelining(pipelining);
        let engine = world.open(builder.commit_delay(Duration::from_millis(25))).await;
        engine.run("a", sequence, speculative).await.unwrap();
        let count = engine.metrics().await.unwrap().commits;
        assert!(commits.contains(&count), "{pipelining:?}, {speculative}: {count} commits");
    }
}

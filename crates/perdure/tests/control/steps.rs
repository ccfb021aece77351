//! Retries, timeouts, heartbeats, and steps that run at most once.

use std::collections::BTreeSet;
use std::future::pending;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use perdure::{Client, Context, Error, ErrorKind, Limit, Result, Retry, StepContext, Waiting};
use serde_json::{Value, json};

use crate::clock::*;
use crate::support::*;
use crate::with;

const BRIEF: Duration = Duration::from_millis(50);

/// Shows the kind of a call's error, which a failed run would not pass on.
fn told<T: std::fmt::Debug>(result: Result<T>) -> Result<String> {
    Ok(result.map_or_else(|error| format!("{:?}: {error}", error.kind()), |ok| format!("{ok:?}")))
}

#[perdure::function]
async fn by_name(cx: Context, name: String, input: Value) -> Result<String> {
    told(cx.call_by_name::<Value>(&name, input).await)
}

async fn call(engine: &Client, name: &str, input: Value) -> String {
    engine.run(format!("{name} {input}"), by_name, (name.into(), input)).await.unwrap()
}

async fn waiting(engine: &Client, id: &str) -> Option<Waiting> {
    engine.status(id).await.unwrap().pending.pop().map(|call| call.waiting)
}

#[perdure::step(retry = Retry::attempts(2))]
async fn failing(cx: StepContext, asks_for: Option<Duration>) -> Result<()> {
    let error = Error::new(format_args!("attempt {} failed", cx.attempt()));
    Err(asks_for.into_iter().fold(error, Error::retry_after))
}

#[perdure::function]
async fn retrying(cx: Context, jitter: f32, asks_for: Option<Duration>) -> Result<()> {
    let policy = Retry::attempts(5).first_delay(2 * HOUR).backoff(3.0).max_delay(DAY);
    cx.call(failing, asks_for).retry(policy.jitter(jitter)).await
}

async fn retry_at(engine: &Client, id: &str) -> Option<SystemTime> {
    let Waiting::Step { retry_at, .. } = waiting(engine, id).await? else { return None };
    retry_at
}

async fn hours_between_attempts(asks_for: Option<Duration>) -> Vec<u64> {
    let (mut engine, mut waits) = (skipping(with!(failing, retrying)), Vec::new());
    engine.start("a", retrying, (0.0, asks_for)).await.unwrap();
    settle(&engine).await;
    while let Some(due) = retry_at(&engine, "a").await {
        waits.push(hours(engine.now(), due));
        engine.restart(Duration::ZERO).unwrap();
        engine.advance(due.duration_since(engine.now()).unwrap()).await.unwrap();
    }
    let result = engine.run("a", retrying, (0.0, asks_for)).await;
    assert_error(result, ErrorKind::Failed, &["attempt 5 failed"]);
    waits
}

#[tokio::test]
async fn waits_grow_to_the_longest_and_attempts_end_at_the_limit_through_restarts() {
    assert_eq!(hours_between_attempts(None).await, [2, 6, 18, 24]);
}

#[tokio::test]
async fn an_error_sets_the_wait_but_not_the_limit() {
    assert_eq!(hours_between_attempts(Some(30 * HOUR)).await, [30; 4]);
}

#[tokio::test]
async fn jitter_spreads_waits_within_its_share() {
    let (engine, mut minutes) = (skipping(with!(failing, retrying)), BTreeSet::new());
    for id in (0..40).map(|number| number.to_string()) {
        let began = engine.now();
        engine.start(&id, retrying, (0.5, None)).await.unwrap();
        settle(&engine).await;
        let wait = retry_at(&engine, &id).await.unwrap().duration_since(began).unwrap();
        minutes.insert(wait.as_secs() / 60);
    }
    assert!(minutes.len() > 10 && minutes.iter().all(|m| (60..=120).contains(m)), "{minutes:?}");
}

#[tokio::test]
async fn a_timeout_counts_the_waits_between_attempts() {
    #[perdure::function]
    async fn impatient(cx: Context) -> Result<(String, u64)> {
        let (began, call) = (cx.now(), cx.call(failing, Some(DAY)).timeout(3 * HOUR));
        Ok((told(call.await)?, hours(began, cx.now())))
    }
    let (error, waited) =
        skipping(with!(failing, impatient)).run("a", impatient, ()).await.unwrap();
    assert_mentions(&error, &["TimedOut", "`failing`"]);
    assert_eq!(waited, 3);
}

#[tokio::test]
async fn a_hung_step_shows_its_age_and_is_dropped_at_its_timeout() {
    struct Witness(Outside);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.note("dropped");
        }
    }
    #[perdure::step(timeout = DAY)]
    async fn hang(cx: StepContext) -> Result<()> {
        let _witness = Witness(Outside::of(&cx).clone());
        Outside::of(&cx).note("began");
        pending().await
    }
    let world = World::new();
    let engine = skipping(with!(by_name, hang).state(world.outside.clone()));
    let run = engine.start("a", by_name, ("hang".into(), json!(null))).await.unwrap();
    world.noted("began").await;
    tokio::time::sleep(2 * BRIEF).await;
    let Some(Waiting::Step { name, running_for, .. }) = waiting(&engine, "a").await else {
        panic!()
    };
    assert!(name == "hang" && running_for >= Some(BRIEF), "{name} for {running_for:?}");
    engine.set_clock(engine.now() + 2 * DAY).await.unwrap();
    assert_mentions(&run.result().await.unwrap(), &["TimedOut", "`hang`"]);
    world.noted("dropped").await;
}

#[tokio::test]
async fn attempts_that_hang_or_fall_silent_count_as_failures() {
    #[perdure::step(attempt_timeout = BRIEF, retry = Retry::attempts(2))]
    async fn slow(cx: StepContext) -> Result<()> {
        loop {
            cx.heartbeat(())?;
            tokio::time::sleep(BRIEF / 10).await;
        }
    }
    #[perdure::step(heartbeat_timeout = BRIEF, retry = Retry::attempts(2))]
    fn silent(cx: StepContext) -> Result<()> {
        while !cx.should_stop() {
            std::thread::sleep(BRIEF / 10);
        }
        Outside::of(&cx).note(format!("{} stopped", cx.attempt()));
        Ok(())
    }
    let world = World::new();
    let engine = world.open(with!(by_name, slow, silent)).await;
    assert_mentions(&call(&engine, "slow", json!(null)).await, &["TimedOut", "`slow`", "50ms"]);
    assert_mentions(&call(&engine, "silent", json!(null)).await, &["TimedOut", "no heartbeat"]);
    world.noted("1 stopped").await;
    world.noted("2 stopped").await;
}

#[tokio::test]
async fn the_late_answer_of_an_attempt_that_timed_out_does_not_count() {
    /// The first attempt answers while a later one is under way.
    #[perdure::step]
    fn late(cx: StepContext) -> Result<u32> {
        if cx.attempt() == 1 {
            tokio::runtime::Builder::new_current_thread()
                .build()?
                .block_on(Outside::of(&cx).pass_gate());
        } else {
            cx.state::<std::sync::Arc<World>>()?.open_gate();
            std::thread::sleep(BRIEF);
        }
        Ok(cx.attempt())
    }
    #[perdure::function]
    async fn caller(cx: Context) -> Result<u32> {
        cx.call(late, ()).attempt_timeout(6 * BRIEF).await
    }
    let world = std::sync::Arc::new(World::new());
    let engine = world.open(with!(late, caller).state(world.clone())).await;
    assert!(engine.run("a", caller, ()).await.unwrap() > 1);
}

#[tokio::test]
async fn heartbeats_keep_an_attempt_alive_and_carry_progress_to_the_next() {
    /// Falls silent at 3, fails at 6, and then takes longer than its timeout.
    #[perdure::step]
    async fn copy(cx: StepContext) -> Result<()> {
        let from = cx.last_progress::<u32>()?.unwrap_or(0);
        Outside::of(&cx).note(format!("from {from}"));
        for done in from + 1..=60 {
            cx.heartbeat(done)?;
            match done {
                3 => pending().await,
                6 => return Err("the line broke".into()),
                _ => tokio::time::sleep(BRIEF).await,
            }
        }
        Ok(())
    }
    #[perdure::function]
    async fn caller(cx: Context) -> Result<()> {
        cx.call(copy, ()).heartbeat_timeout(Duration::from_secs(2)).await
    }
    let world = World::new();
    world.open(with!(copy, caller)).await.run("a", caller, ()).await.unwrap();
    assert_eq!(world.notes(), ["from 0", "from 3", "from 6"]);
}

#[tokio::test]
async fn progress_outlives_a_restart() {
    #[perdure::step]
    async fn copy(cx: StepContext) -> Result<u32> {
        if let Some(progress) = cx.last_progress()? {
            return Ok(progress);
        }
        cx.heartbeat(7)?;
        Outside::of(&cx).note("beat");
        Outside::of(&cx).pass_gate().await;
        Ok(0)
    }
    for has_checkpoint in [false, true] {
        let world = World::new();
        let engine = world.open(with!(copy, by_name)).await;
        engine.start("copy null", by_name, ("copy".into(), json!(null))).await.unwrap();
        world.noted("beat").await;
        engine.run("a later commit", one_note, "later".into()).await.unwrap();
        if has_checkpoint {
            engine.checkpoint().await.unwrap();
        }
        drop(engine);
        world.open_gate();
        let engine = world.open(with!(copy, by_name)).await;
        assert_eq!(call(&engine, "copy", json!(null)).await, "Number(7)");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_only_the_step_that_had_begun_has_an_unknown_outcome() {
    #[perdure::step(at_most_once, limit = Limit::new().concurrency(1))]
    async fn launch(cx: StepContext, name: String) -> Result<bool> {
        std::fs::write(cx.state::<PathBuf>()?.join(name), "")?;
        if as_child().is_some() { pending().await } else { Ok(true) }
    }
    let open = |directory: PathBuf| {
        with!(launch, by_name).state(directory.clone()).open(directory.join("store"))
    };
    if let Some(directory) = as_child() {
        let engine = open(directory.clone()).await.unwrap();
        let start = |name| {
            engine.start(format!("launch {name:?}"), by_name, ("launch".into(), json!(name)))
        };
        start("first").await.unwrap();
        until("the launch", async || directory.join("first").exists()).await;
        let id = start("second").await.unwrap().id();
        until("the limit", async || {
            matches!(waiting(&engine, &id).await, Some(Waiting::Limit { .. }))
        })
        .await;
        std::fs::write(directory.join("ready"), "").unwrap();
        return tokio::time::sleep(PATIENCE).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let (child, file) = (spawn_child(directory.path()), |name| directory.path().join(name));
    until("the child", async || file("ready").exists()).await;
    drop(child);
    std::fs::remove_file(file("first")).unwrap();

    let engine = open(directory.path().into()).await.unwrap();
    assert_mentions(
        &call(&engine, "launch", json!("first")).await,
        &["OutcomeUnknown", "`launch`"],
    );
    assert_eq!(call(&engine, "launch", json!("second")).await, "Bool(true)");
    assert!(!file("first").exists());
}

#[tokio::test]
async fn steps_that_only_waited_for_a_slot_have_no_unknown_outcome() {
    #[perdure::function]
    async fn caller(cx: Context) -> Result<usize> {
        let results = cx.join_all((0..10).map(|_| cx.call(gate, ()).at_most_once())).await;
        Ok(results.iter().filter(|result| result.is_err()).count())
    }
    let world = World::new();
    let engine = world.open(with!(caller).max_steps(1)).await;
    engine.start("a", caller, ()).await.unwrap();
    world.noted("at the gate").await;
    drop(engine);
    world.open_gate();
    assert_eq!(world.open(with!(caller)).await.run("a", caller, ()).await.unwrap(), 1);
}

#[tokio::test]
async fn a_step_that_runs_at_most_once_is_retried_only_under_a_policy() {
    #[perdure::step]
    async fn once(cx: StepContext, hangs: bool) -> Result<()> {
        if hangs { pending().await } else { Err(format!("attempt {}", cx.attempt()).into()) }
    }
    #[perdure::function]
    async fn caller(cx: Context) -> Result<[String; 3]> {
        let call = |hangs| cx.call(once, hangs).at_most_once();
        Ok([
            told(call(false).await)?,
            told(call(false).retry(Retry::attempts(3)).await)?,
            told(call(true).retry(Retry::attempts(3)).attempt_timeout(BRIEF).await)?,
        ])
    }
    let [plain, retried, hung] = skipping(with!(once, caller)).run("a", caller, ()).await.unwrap();
    assert_eq!([plain, retried], ["Failed: attempt 1", "Failed: attempt 3"]);
    assert_mentions(&hung, &["OutcomeUnknown", "`once`"]);
}

#[tokio::test]
async fn a_call_by_name_reaches_steps_and_functions_with_their_defaults_or_is_refused() {
    let world = World::new();
    let engine = world.open(with!(by_name, failing)).await;
    assert_eq!(call(&engine, "echo", json!(3)).await, "Number(3)");
    assert_eq!(call(&engine, "one_note", json!("a")).await, r#"String("a")"#);
    assert_eq!(call(&engine, "failing", json!(null)).await, "Failed: attempt 2 failed");
    if IS_REMOTE {
        engine.start("a", by_name, ("ecko".into(), json!(3))).await.unwrap();
        until("the child", async || engine.status("a#0").await.is_ok()).await;
        assert_eq!(lacking(&engine, "a#0").await, "no worker has function `ecko`");
    } else {
        assert_mentions(
            &call(&engine, "ecko", json!(3)).await,
            &["Invalid", "`ecko`", "not registered"],
        );
    }
    assert_mentions(&call(&engine, "echo", json!("three")).await, &["Invalid", "`echo`", "three"]);
}

#[tokio::test]
async fn an_option_of_steps_on_a_child_parks_the_run() {
    #[perdure::function]
    async fn caller(cx: Context) -> Result<SystemTime> {
        cx.call(nap, HOUR).retry(Retry::never()).await
    }
    let result = skipping(with!(caller)).run("a", caller, ()).await;
    assert_error(result, ErrorKind::Parked, &["`.retry`", "a call to a step"]);
}

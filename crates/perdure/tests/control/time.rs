//! Delayed starts, and timers under a clock that jumps.

use std::time::{Duration, SystemTime};

use perdure::{Context, ErrorKind, Limit, Result, RunState};

use crate::clock::*;
use crate::support::*;
use crate::with;

#[tokio::test]
async fn a_delayed_run_exists_at_once_and_begins_on_time_through_a_restart() {
    let mut engine = skipping(with!());
    let began = engine.now();
    engine.start("after", nap, MINUTE).after(DAY).await.unwrap();
    engine.start("at", nap, MINUTE).at(began + 2 * DAY).await.unwrap();
    engine.start("past", nap, MINUTE).at(began - DAY).await.unwrap();
    settle(&engine).await;
    engine.restart(5 * HOUR).unwrap();
    let RunState::Pending { until: Some(until) } = state(&engine, "at").await else { panic!() };
    assert_eq!(hours(began, until), 48);
    for (id, delay) in [("past", 0), ("after", 24), ("at", 48)] {
        assert_eq!(hours(began, engine.run(id, nap, MINUTE).await.unwrap()), delay, "{id}");
    }
}

#[tokio::test]
async fn a_delayed_run_that_is_cancelled_ends_at_once_and_never_begins() {
    let world = World::new();
    let engine = world.open(with!()).await;
    let run = engine.start("a", one_note, "began".into()).after(DAY).await.unwrap();
    run.cancel().await.unwrap();
    assert_error(run.result().await, ErrorKind::Cancelled, &[]);
    assert!(world.notes().is_empty());
}

#[tokio::test]
async fn a_timer_is_neither_lost_nor_early_when_the_clock_steps_back() {
    let engine = skipping(with!());
    let began = engine.now();
    let run = engine.start("a", nap, 3 * HOUR).await.unwrap();
    engine.advance(2 * HOUR).await.unwrap();
    engine.set_clock(engine.now() - HOUR).await.unwrap();
    run.result().await.unwrap();
    assert_eq!(hours(began, engine.now()), 3);
}

/// Wakes during the leap, and waits for an hour once the clock is right again.
async fn waits_an_hour_after_a_leap(way: &str) {
    #[perdure::function]
    async fn leaper(cx: Context, way: String) -> Result<bool> {
        cx.sleep(DAY).await?;
        let ahead = cx.now();
        let right = cx.promise::<SystemTime>("corrected").await?;
        match &*way {
            "sleep" => cx.sleep(HOUR).await?,
            "until" => cx.sleep_until(right + HOUR).await?,
            "timeout" => drop(cx.promise::<()>("never").timeout(HOUR).await),
            _ => drop(cx.call(nap, Duration::ZERO).after(HOUR).await?),
        }
        Ok(cx.now() >= ahead)
    }
    for restarts in [false, true] {
        let mut engine = skipping(with!(leaper));
        let began = engine.now();
        engine.start("a", leaper, way.into()).await.unwrap();
        settle(&engine).await;
        engine.set_clock(began + YEAR).await.unwrap();
        engine.set_clock(began).await.unwrap();
        if restarts {
            engine.restart(Duration::ZERO).unwrap();
        }
        engine.resolve("a", "corrected", began).await.unwrap();
        assert!(engine.run("a", leaper, way.into()).await.unwrap(), "`now` went back");
        assert_eq!(hours(began, engine.now()), 1);
    }
}

#[tokio::test]
async fn a_new_sleep_does_not_wait_for_the_clock_to_catch_up() {
    waits_an_hour_after_a_leap("sleep").await;
    waits_an_hour_after_a_leap("until").await;
}

#[tokio::test]
async fn a_new_timeout_does_not_wait_for_the_clock_to_catch_up() {
    waits_an_hour_after_a_leap("timeout").await;
}

#[tokio::test]
async fn a_delayed_child_does_not_wait_for_the_clock_to_catch_up() {
    waits_an_hour_after_a_leap("child").await;
}

#[tokio::test]
async fn a_rate_limit_does_not_wait_for_the_clock_to_catch_up() {
    let limits = [Limit::new().rate(1, HOUR), Limit::new().tenant_rate(1, HOUR)];
    for (limit, restarts) in limits.into_iter().flat_map(|limit| [(limit, false), (limit, true)]) {
        let mut engine = skipping(with!().limit(nap, limit));
        let began = engine.now();
        engine.set_clock(began + YEAR).await.unwrap();
        engine.run("ahead", nap, Duration::ZERO).await.unwrap();
        engine.start("waiting", nap, Duration::ZERO).await.unwrap();
        if restarts {
            engine.checkpoint().await.unwrap();
            engine.restart(Duration::ZERO).unwrap();
        }
        engine.set_clock(began).await.unwrap();
        engine.run("new", nap, Duration::ZERO).await.unwrap();
        assert_eq!(hours(began, engine.now()), 2, "{limit:?}, restarts: {restarts}");
    }
}

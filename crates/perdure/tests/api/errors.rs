//! Retries, final errors and failed runs.

use std::time::Duration;

use perdure::{Context, Error, ErrorKind, Result, Retry, RunState, StepContext, Waiting};
use serde::{Deserialize, Serialize};

use crate::support::*;
use crate::with;

fn quickly(retry: Retry) -> Retry {
    retry.max_delay(Duration::from_millis(1))
}

#[perdure::step(retry = quickly(Retry::default()))]
async fn flaky(cx: StepContext, failures: u32) -> Result<u32> {
    match cx.attempt() {
        attempt if attempt > failures => Ok(attempt),
        2 => panic!("on purpose"),
        attempt => Err(format!("attempt {attempt} failed").into()),
    }
}

#[tokio::test]
async fn errors_and_panics_are_retried_and_a_limit_gives_the_last_error() {
    #[perdure::function]
    async fn tries(cx: Context, limit: Option<u32>) -> Result<u32> {
        let call = cx.call(flaky, 5);
        match limit {
            Some(limit) => call.retry(quickly(Retry::attempts(limit))).await,
            None => call.await,
        }
    }
    let world = World::new();
    let engine = world.open(with!(flaky, tries)).await;
    assert_eq!(engine.run("a", tries, None).await.unwrap(), 6);
    assert_error(engine.run("b", tries, Some(3)).await, ErrorKind::Failed, &["attempt 3 failed"]);
    assert_error(
        engine.run("c", tries, Some(2)).await,
        ErrorKind::Failed,
        &["panicked: on purpose"],
    );
    let error = "attempt 3 failed".into();
    assert_eq!(engine.status("b").await.unwrap().state, RunState::Failed { error });
}

#[tokio::test]
async fn a_failing_step_shows_in_the_status_through_a_restart() {
    #[perdure::function]
    async fn patient(cx: Context) -> Result<u32> {
        cx.call(flaky, 1).retry(Retry::default().first_delay(DAY)).await
    }
    let world = World::new();
    for _restart in 0..2 {
        let engine = world.open(with!(flaky, patient)).await;
        let run = engine.start("a", patient, ()).await.unwrap();
        let is_shown = async || {
            matches!(
                run.status().await.unwrap().pending.first().map(|call| &call.waiting),
                Some(Waiting::Step { failures: 1, last_error: Some(error), retry_at: Some(_), .. })
                    if error == "attempt 1 failed"
            )
        };
        until("the failure", is_shown).await;
    }
}

#[tokio::test]
async fn a_final_error_is_not_retried_and_its_value_reaches_the_client() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Declined {
        Funds { short: u32 },
    }
    #[perdure::step]
    async fn charge(cx: StepContext) -> Result<()> {
        Outside::of(&cx).note("charged");
        Err(Error::new_final(Declined::Funds { short: 5 }))
    }
    #[perdure::function]
    async fn pay(cx: Context, depth: u8) -> Result<()> {
        if depth == 0 { cx.call(charge, ()).await } else { cx.call(pay, depth - 1).await }
    }
    let world = World::new();
    let engine = world.open(with!(charge, pay)).await;
    let error = assert_error(engine.run("a", pay, 2).await, ErrorKind::Failed, &["Funds"]);
    assert_eq!(error.value(), Some(Declined::Funds { short: 5 }));
    assert_eq!(error.value::<u8>(), None);
    assert_eq!(world.notes(), ["charged"]);
}

#[tokio::test]
async fn missing_state_is_named() {
    #[perdure::step(retry = Retry::never())]
    async fn needs(cx: StepContext) -> Result<u8> {
        cx.state::<u8>().copied()
    }
    #[perdure::function]
    async fn calls(cx: Context) -> Result<u8> {
        cx.call(needs, ()).await
    }
    let world = World::new();
    let engine = world.open(with!(needs, calls)).await;
    assert_error(engine.run("a", calls, ()).await, ErrorKind::Failed, &["`u8`", ".state("]);
}

#[test]
fn the_question_mark_converts_both_ways_and_keeps_causes() {
    let io = std::io::Error::other("no route");
    let error = Error::from(anyhow::Error::new(io).context("cannot charge"));
    assert_eq!(error.to_string(), "cannot charge: no route");
    assert_eq!(anyhow::Error::from(error.clone()).to_string(), error.to_string());
    assert_eq!(Box::<dyn std::error::Error>::from(error.clone()).to_string(), error.to_string());

    let back = Error::from(Error::new_final(7).into_std());
    assert_eq!((back.is_final(), back.value()), (true, Some(7)));
    let through_anyhow =
        Error::from(anyhow::Error::from(Error::new_final(7)).context("while paying"));
    assert_eq!((through_anyhow.is_final(), through_anyhow.value()), (true, Some(7)));
}

//! What users get for their own tests.

use std::collections::HashMap;
use std::time::SystemTime;

use perdure::testing::check_determinism;
use perdure::{Context, Error, ErrorKind, Result, RunState};

use crate::clock::*;
use crate::support::*;
use crate::with;

#[tokio::test]
async fn time_is_skipped_only_as_far_as_a_test_asks_or_waits() {
    let engine = skipping(with!());
    let began = engine.now();
    let run = engine.start("a", nap, 30 * DAY).await.unwrap();
    engine.start("later", nap, YEAR).await.unwrap();
    engine.advance(29 * DAY).await.unwrap();
    assert_eq!(state(&engine, "a").await, RunState::Running);
    run.result().await.unwrap();
    settle(&engine).await;
    assert_eq!(hours(began, engine.now()), 30 * 24);
}

#[tokio::test]
async fn a_replaced_step_gives_results_and_errors_in_place_of_its_body() {
    let engine = skipping(with!(one_note).replace(note, |text| match &*text {
        "final" => Err(Error::new_final(51)),
        "passing" => Err("the line is down".into()),
        _ => Ok(text.to_uppercase()),
    }));
    assert_eq!(engine.run("a", one_note, "quiet".into()).await.unwrap(), "QUIET");
    assert_eq!(engine.run("b", one_note, "final".into()).await.unwrap_err().value(), Some(51));
    let result = engine.run("c", one_note, "passing".into()).await;
    assert_error(result, ErrorKind::Parked, &["in a day", "the line is down"]);
}

#[perdure::function]
async fn suspect(cx: Context, flaw: String) -> Result<u64> {
    let clock = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    cx.call(echo, cx.random()).await?;
    cx.call(nap, DAY).await?;
    match &*flaw {
        "order" => {
            let items: HashMap<_, _> = (0..50).map(|item| (item, ())).collect();
            cx.try_join_all(items.keys().map(|item| cx.call(echo, *item))).await.map(|_| 0)
        }
        "clock in a call" => cx.call(echo, clock()).await,
        "clock in the result" => Ok(clock()),
        _ => cx.call(echo, cx.patched("a patch").into()).await,
    }
}

#[tokio::test]
async fn the_check_passes_sound_code_and_says_where_other_code_strays() {
    let check = |flaw: &str| check_determinism(with!(suspect, echo, nap), suspect, flaw.into());
    assert_eq!(check("none").await.unwrap(), 1);
    for (flaw, place) in
        [("order", "`echo`"), ("clock in a call", "`echo`"), ("clock in the result", "the result")]
    {
        assert_error(check(flaw).await, ErrorKind::Parked, &["not deterministic", place]);
    }
}

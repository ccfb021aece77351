//! Each refusal names its cause, and loses nothing.

use perdure::{Context, Engine, ErrorKind, Result, Retry, StepContext};
use serde_json::{Value, json};

use crate::support::*;
use crate::with;

const LIMIT: usize = 64 << 20;

#[perdure::function]
async fn same(_: Context, value: Value) -> Result<Value> {
    Ok(value)
}

#[tokio::test]
async fn a_bad_start_is_refused_and_leaves_the_id_free() {
    let world = World::new();
    let engine = world.open(with!()).await;
    let invalid =
        |result: Result<_>, parts: &[&str]| assert_error(result, ErrorKind::Invalid, parts);
    invalid(engine.start("", one_note, "x".into()).await, &["id is empty"]);
    invalid(engine.start("é".repeat(513), one_note, "x".into()).await, &["1026 bytes", "1 KiB"]);
    invalid(
        engine.start("a", one_note, "x".repeat(LIMIT - 1)).await,
        &["67108865 bytes", "64 MiB"],
    );
    if IS_REMOTE {
        // A server cannot know what code is yet to come.
        for name in ["nope", "note"] {
            engine.start_by_name::<()>(name, name, "x").await.unwrap();
            assert_eq!(lacking(&engine, name).await, format!("no worker has function `{name}`"));
        }
        let misfit = engine.run_by_name::<String>("misfit", "one_note", 5).await;
        assert_error(misfit, ErrorKind::Parked, &["`one_note`", "expected a string"]);
    } else {
        invalid(engine.start_by_name("a", "nope", 1).await, &["function `nope` is not registered"]);
        invalid(
            engine.start_by_name("a", "note", "x").await,
            &["function `note` is not registered"],
        );
        invalid(
            engine.start_by_name("a", "one_note", 5).await,
            &["`one_note`", "expected a string"],
        );
        assert_error(
            engine.run("a", same, json!(1)).await,
            ErrorKind::Invalid,
            &[".register(same)"],
        );
    }

    assert_error(engine.status("a").await, ErrorKind::NotFound, &[]);
    assert_eq!(engine.run("a", one_note, "x".into()).await.unwrap(), "x");
    let wrong_type = engine.attach::<u8>("a").await.unwrap().result().await;
    assert_error(wrong_type, ErrorKind::Invalid, &["\"x\"", "`u8`"]);
}

#[tokio::test]
async fn any_text_is_an_id_of_its_own() {
    let ids = ["a", "A", "a ", "a\0", "\0a", "a#0", "a#0.0", "../a", "a\n", "é", "e\u{301}", "#"];
    let world = World::new();
    for _restart in 0..2 {
        let engine = world.open(with!(same)).await;
        for id in ids {
            assert_eq!(engine.run(id, same, id.into()).await.unwrap(), id);
            assert_eq!(engine.status(id).await.unwrap().id, id);
        }
    }
}

#[tokio::test]
async fn nesting_below_the_limit_comes_back_and_at_it_is_refused() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let world = World::new();
    let engine = world.open(with!(same)).await;
    assert_eq!(engine.run("a", same, nested(127)).await.unwrap(), nested(127));
    assert_error(engine.run("b", same, nested(128)).await, ErrorKind::Invalid, &["128 levels"]);
}

#[tokio::test]
async fn a_value_that_would_not_come_back_is_an_error_at_the_call() {
    #[perdure::step]
    async fn takes(number: Option<f64>, nested: Option<Option<u8>>) -> Result<Option<f64>> {
        Ok(number.map(|number| number / f64::from(nested.flatten().unwrap_or(1))))
    }
    #[perdure::function]
    async fn tries(cx: Context) -> Result<Vec<String>> {
        let inputs = [(Some(f64::NAN), None), (None, Some(None)), (Some(1.0), Some(Some(0)))];
        let results = cx.join_all(inputs.map(|input| cx.call(takes, input))).await;
        let awkward = 0.1 + 0.2;
        assert_eq!(cx.call(takes, (Some(awkward), None)).await?, Some(awkward));
        Ok(results.into_iter().map(|result| result.unwrap_err().to_string()).collect())
    }
    let world = World::new();
    let engine = world.open(with!(takes, tries)).await;
    let errors = engine.run("a", tries, ()).await.unwrap();
    assert_mentions(&errors[0], &["input of step `takes`", "NaN"]);
    assert_mentions(&errors[1], &["input of step `takes`", "would come back as `None`"]);
    assert_mentions(&errors[2], &["result of step `takes`", "inf"]);
}

#[tokio::test]
async fn an_oversized_result_fails_once_and_one_at_the_limit_is_kept() {
    #[perdure::step]
    fn text(cx: StepContext, length: usize) -> Result<String> {
        Outside::of(&cx).note("made");
        Ok("x".repeat(length))
    }
    #[perdure::function]
    async fn measures(cx: Context, length: usize) -> Result<usize> {
        let made = cx.call(text, length).await?;
        cx.call(gate, ()).await?;
        Ok(made.len())
    }
    let world = World::new();
    let engine = world.open(with!(text, measures)).await;
    let too_large = engine.run("a", measures, LIMIT).await;
    assert_error(too_large, ErrorKind::Failed, &["step `text`", "67108866 bytes", "64 MiB"]);
    engine.start("b", measures, LIMIT - 2).await.unwrap();
    world.noted("at the gate").await;
    drop(engine);
    world.open_gate();
    let engine = world.open(with!(text, measures)).await;
    assert_eq!(engine.run("b", measures, LIMIT - 2).await.unwrap(), LIMIT - 2);
    assert_eq!(world.notes().iter().filter(|made| *made == "made").count(), 2);
}

#[tokio::test]
async fn a_bad_child_id_is_an_error_and_starts_nothing() {
    #[perdure::function]
    async fn calls(cx: Context) -> Result<String> {
        cx.call(one_note, "never".into()).id("").await
    }
    let world = World::new();
    let engine = world.open(with!(calls)).await;
    assert_error(engine.run("a", calls, ()).await, ErrorKind::Failed, &["id is empty"]);
    assert!(world.notes().is_empty());
}

#[tokio::test]
async fn an_option_that_cannot_apply_parks_the_run_before_the_call_leaves() {
    #[perdure::function]
    async fn misuses(cx: Context, way: u8) -> Result<String> {
        match way {
            0 => cx.call(note, "never".into()).id("x").await,
            1 => cx.call(one_note, "never".into()).retry(Retry::never()).await,
            _ => {
                let early = cx.call(note, "left".into());
                cx.call(echo, 1).await?;
                early.retry(Retry::never()).await
            }
        }
    }
    let world = World::new();
    let engine = world.open(with!(misuses)).await;
    for (way, part) in ["`.id` is for", "`.retry` is for", "already left"].into_iter().enumerate() {
        let result = engine.run(way.to_string(), misuses, way as u8).await;
        assert_error(result, ErrorKind::Parked, &["call 0", part]);
    }
    assert_eq!(world.notes(), ["left"]);
}

#[tokio::test]
async fn two_items_of_one_name_are_never_mistaken_for_each_other() {
    #[perdure::step]
    async fn echo(number: u64) -> Result<u64> {
        Ok(number + 1)
    }
    #[perdure::function]
    async fn calls(cx: Context) -> Result<u64> {
        cx.call(echo, 1).await
    }
    let world = World::new();
    let both = with!(echo, crate::support::echo).open(&world.directory).await;
    assert_error(both, ErrorKind::Invalid, &["bad_input.rs", "support.rs", "same name"]);
    let engine = world.open(with!(calls, calls)).await;
    assert_error(engine.run("a", calls, ()).await, ErrorKind::Parked, &["same name"]);
}

#[tokio::test]
async fn a_bad_setting_is_refused_before_anything_is_created() {
    let world = World::new();
    let path = world.directory.path().join("new");
    for (builder, part) in [
        (Engine::builder().memory(256), "1 MiB"),
        (Engine::builder().partitions(0), "from 1 to 1024"),
        (Engine::builder().max_steps(0), "at least 1"),
    ] {
        assert_error(builder.open(&path).await, ErrorKind::Invalid, &[part]);
    }
    assert!(!path.exists());
    assert_error(with!().open("").await, ErrorKind::Invalid, &["empty"]);
    let url = with!().open("postgres://user:secret@localhost/db").await;
    assert!(!assert_error(url, ErrorKind::Invalid, &["URL"]).to_string().contains("secret"));
}

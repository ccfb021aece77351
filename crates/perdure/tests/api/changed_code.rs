//! A deploy changes a function under a run.

use perdure::{Context, EngineBuilder, ErrorKind, Result, StepContext};
use serde::{Deserialize, Serialize};

use crate::support::*;
use crate::with;

#[perdure::function(name = "order")]
async fn original(cx: Context) -> Result<String> {
    let (a, b) = (cx.call(note, "a".into()).await?, cx.call(note, "b".into()).await?);
    cx.call(gate, ()).await?;
    Ok(a + &b)
}

#[perdure::step]
async fn remark(text: String) -> Result<String> {
    Ok(text)
}

#[perdure::function(name = "order")]
async fn renamed(cx: Context) -> Result<String> {
    let (a, b) = (cx.call(note, "a".into()).await?, cx.call(remark, "b".into()).await?);
    cx.call(gate, ()).await?;
    Ok(a + &b)
}

/// Leaves a run of the original code at its gate, and opens the gate.
async fn interrupted() -> World {
    let world = World::new();
    let engine = world.open(with!(original)).await;
    engine.start("a", original, ()).await.unwrap();
    world.noted("at the gate").await;
    drop(engine);
    world.open_gate();
    world
}

async fn assert_parks_until_the_old_code_is_back(changed: EngineBuilder, parts: &[&str]) {
    let world = interrupted().await;
    let engine = world.open(changed).await;
    let run = engine.attach::<String>("a").await.unwrap();
    assert_error(run.result().await, ErrorKind::Parked, parts);
    assert_eq!(engine.run("b", one_note, "others".into()).await.unwrap(), "others");
    engine.resume("a").await.unwrap();
    assert_error(run.result().await, ErrorKind::Parked, parts);
    engine.shutdown().await.unwrap();

    let engine = world.open(with!(original)).await;
    assert_eq!(engine.run("a", original, ()).await.unwrap(), "ab");
    assert_eq!(world.notes(), ["a", "b", "at the gate", "at the gate", "others"]);
}

#[tokio::test]
async fn a_renamed_step_parks() {
    let parts = ["call 1", "recorded step `note`", "found step `remark`"];
    assert_parks_until_the_old_code_is_back(with!(renamed, remark), &parts).await;
}

#[tokio::test]
async fn swapped_inputs_park() {
    #[perdure::function(name = "order")]
    async fn swapped(cx: Context) -> Result<String> {
        Ok(cx.call(note, "b".into()).await? + &cx.call(note, "a".into()).await?)
    }
    let parts = ["call 0", r#"recorded step `note` with input "a""#, r#"with input "b""#];
    assert_parks_until_the_old_code_is_back(with!(swapped), &parts).await;
}

#[tokio::test]
async fn a_changed_result_type_parks() {
    #[perdure::step(name = "note")]
    async fn numeric(text: String) -> Result<usize> {
        Ok(text.len())
    }
    #[perdure::function(name = "order")]
    async fn retyped(cx: Context) -> Result<usize> {
        cx.call(numeric, "a".into()).await.or(Ok(0))
    }
    let parts = ["call 0", r#"recorded the result "a""#, "`usize`"];
    assert_parks_until_the_old_code_is_back(with!(retyped), &parts).await;
}

#[tokio::test]
async fn returning_before_the_journal_ends_parks() {
    #[perdure::function(name = "order")]
    async fn shorter(cx: Context) -> Result<String> {
        cx.call(note, "a".into()).await
    }
    assert_parks_until_the_old_code_is_back(with!(shorter), &["call 1", "returns first"]).await;
}

#[tokio::test]
async fn a_changed_input_type_parks() {
    #[perdure::function(name = "order")]
    async fn with_input(_: Context, text: String) -> Result<String> {
        Ok(text)
    }
    assert_parks_until_the_old_code_is_back(with!(with_input), &["recorded input null"]).await;
}

#[tokio::test]
async fn a_missing_function_holds_its_run_until_it_is_back() {
    if !IS_REMOTE {
        return assert_parks_until_the_old_code_is_back(with!(), &["`order` is not registered"])
            .await;
    }
    let world = interrupted().await;
    let engine = world.open(with!()).await;
    assert_eq!(lacking(&engine, "a").await, "no worker has function `order`");
    drop(engine);
    assert_eq!(world.open(with!(original)).await.run("a", original, ()).await.unwrap(), "ab");
}

#[tokio::test]
async fn an_operator_can_accept_the_difference_for_good() {
    for (parks_first, reopens) in [(true, false), (true, true), (false, false)] {
        let world = interrupted().await;
        let mut engine = world.open(with!(renamed, remark)).await;
        if parks_first {
            parked(&engine, "a").await;
        }
        if reopens {
            drop(engine);
            engine = world.open(with!(renamed, remark)).await;
        }
        engine.resume_accepting_changes("a").await.unwrap();
        assert_eq!(engine.run("a", renamed, ()).await.unwrap(), "ab");
    }
}

#[tokio::test]
async fn a_struct_may_gain_a_field_and_the_end_may_change() {
    #[derive(Serialize, Deserialize)]
    struct Old {
        id: u8,
    }
    #[derive(Serialize, Deserialize)]
    struct New {
        rush: Option<bool>,
        id: u8,
    }
    #[perdure::step(name = "ship")]
    async fn old_ship(cx: StepContext, order: Old) -> Result<u8> {
        Outside::of(&cx).note("shipped");
        Ok(order.id)
    }
    #[perdure::step(name = "ship")]
    async fn new_ship(order: New) -> Result<u8> {
        Ok(order.id + 100)
    }
    #[perdure::function(name = "order")]
    async fn old(cx: Context) -> Result<u8> {
        let id = cx.call(old_ship, Old { id: 7 }).await?;
        cx.call(gate, ()).await.map(|()| id)
    }
    #[perdure::function(name = "order")]
    async fn new(cx: Context) -> Result<u8> {
        let id = cx.call(new_ship, New { rush: Some(true), id: 7 }).await?;
        cx.call(gate, ()).await?;
        Ok(id + cx.call(new_ship, New { rush: None, id: 0 }).await?)
    }
    let world = World::new();
    let engine = world.open(with!(old, old_ship)).await;
    engine.start("a", old, ()).await.unwrap();
    world.noted("at the gate").await;
    drop(engine);
    world.open_gate();
    let engine = world.open(with!(new, new_ship)).await;
    assert_eq!(engine.run("a", new, ()).await.unwrap(), 107);
}

#[tokio::test]
async fn an_unregistered_step_or_child_holds_its_caller() {
    #[perdure::function]
    async fn parent(cx: Context) -> Result<String> {
        cx.call(renamed, ()).await
    }
    let world = World::new();
    world.open_gate();
    let engine = world.open(with!(parent)).await;
    let run = engine.start("a", parent, ()).await.unwrap();
    if IS_REMOTE {
        until("the child", async || engine.status("a#0").await.is_ok()).await;
        assert_eq!(lacking(&engine, "a#0").await, "no worker has function `order`");
    } else {
        assert_error(run.result().await, ErrorKind::Parked, &["call 0", "`order`"]);
    }
    drop((run, engine));
    let engine = world.open(with!(parent, renamed)).await;
    engine.start("b", renamed, ()).await.unwrap();
    let parts = if IS_REMOTE { ["no worker", "`remark`"] } else { ["call 1", ".register(remark)"] };
    assert_mentions(&lacking(&engine, "b").await, &parts);
    drop(engine);
    let engine = world.open(with!(parent, renamed, remark)).await;
    assert_eq!(engine.run("a", parent, ()).await.unwrap(), "ab");
}

//! Versions of a function, and patch markers.

use perdure::{Client, Context, ErrorKind, Result};

use crate::support::*;
use crate::with;

#[perdure::function(name = "order")]
async fn first(cx: Context) -> Result<String> {
    let said = cx.call(note, "old".into()).await?;
    cx.promise::<()>("go").await?;
    Ok(said)
}

#[perdure::function(name = "order", version = 2)]
async fn second(cx: Context) -> Result<String> {
    cx.promise::<()>("go").await?;
    cx.call(note, "new".into()).await
}

#[perdure::function(name = "order")]
async fn patched(cx: Context) -> Result<String> {
    let said = cx.call(note, if cx.patched("wording") { "new" } else { "old" }.into()).await?;
    cx.promise::<()>("go").await?;
    Ok(format!("{said}, again {}, later {}", cx.patched("wording"), cx.patched("later")))
}

async fn calls_made(engine: &Client, id: &str, calls: u64) {
    until("the calls", async || engine.status(id).await.unwrap().calls == calls).await;
}

async fn finish(engine: &Client, id: &str) -> String {
    engine.resolve(id, "go", ()).await.unwrap();
    engine.attach(id).await.unwrap().result().await.unwrap()
}

async fn with_an_old_run() -> World {
    let world = World::new();
    let engine = world.open(with!(first)).await;
    engine.start("old", first, ()).await.unwrap();
    calls_made(&engine, "old", 2).await;
    world
}

#[tokio::test]
async fn a_run_stays_on_its_version_and_a_name_starts_the_latest() {
    let world = with_an_old_run().await;
    let engine = world.open(with!(first, second)).await;
    engine.start_by_name::<String>("named", "order", ()).await.unwrap();
    engine.start("chosen", first, ()).await.unwrap();
    engine.start("old", second, ()).await.expect("a start can be repeated after a deploy");
    engine.shutdown().await.unwrap();

    let engine = world.open(with!(second, first)).await;
    for (id, version, said) in [("old", 1, "old"), ("named", 2, "new"), ("chosen", 1, "old")] {
        assert_eq!(finish(&engine, id).await, said, "{id}");
        assert_eq!(engine.status(id).await.unwrap().version, version, "{id}");
    }
}

#[tokio::test]
async fn a_run_whose_version_is_missing_is_held_until_it_is_back() {
    let world = with_an_old_run().await;
    let engine = world.open(with!(second)).await;
    engine.start("new", second, ()).await.unwrap();
    let outdated = engine.start("x", first, ()).await.map(drop);
    if IS_REMOTE {
        outdated.unwrap();
        assert_mentions(&lacking(&engine, "x").await, &["version 1", "`order`"]);
    } else {
        assert_error(outdated, ErrorKind::Invalid, &["version 1", "`order`"]);
    }
    let lack = if IS_REMOTE { "no worker" } else { "not registered" };
    engine.resolve("old", "go", ()).await.unwrap();
    assert_mentions(&lacking(&engine, "old").await, &["version 1", "`order`", lack]);
    drop(engine);

    let engine = world.open(with!(first)).await;
    assert_eq!(engine.run("old", first, ()).await.unwrap(), "old");
    engine.resolve("new", "go", ()).await.unwrap();
    assert_mentions(&lacking(&engine, "new").await, &["version 2", "`order`", lack]);
}

#[tokio::test]
async fn one_version_cannot_be_registered_twice() {
    let opened = with!(first, patched).open(&World::new().directory).await;
    assert_error(opened, ErrorKind::Invalid, &["`order`", "same name"]);
}

#[tokio::test]
async fn a_patch_is_false_only_in_runs_that_had_passed_it_through_restarts() {
    for has_checkpoint in [false, true] {
        let world = with_an_old_run().await;
        let engine = world.open(with!(patched)).await;
        engine.start("new", patched, ()).await.unwrap();
        calls_made(&engine, "new", 2).await;
        if has_checkpoint {
            engine.checkpoint().await.unwrap();
        }
        drop(engine);

        let engine = world.open(with!(patched)).await;
        assert_eq!(finish(&engine, "old").await, "old, again false, later true");
        assert_eq!(finish(&engine, "new").await, "new, again true, later true");
        assert_eq!(world.notes(), ["old", "new"]);
    }
}

#[tokio::test]
async fn a_test_engine_can_deploy_new_code_under_a_waiting_run() {
    let builder = |code: perdure::EngineBuilder| code.replace(note, Ok);
    let mut engine = TestEngine::open(builder(with!(first))).unwrap();
    engine.start("old", first, ()).await.unwrap();
    calls_made(&engine, "old", 2).await;
    engine.deploy(builder(with!(patched))).unwrap();
    assert_eq!(finish(&engine, "old").await, "old, again false, later true");
}

//! Named and standalone promises, and a run's progress.

use perdure::{Context, Error, ErrorKind, Result};

use crate::support::*;
use crate::waiting::{MOMENT, waits_for_client};
use crate::with;

#[perdure::function]
async fn approval(cx: Context, is_late: bool) -> Result<u32> {
    if is_late {
        cx.call(gate, ()).await?;
    }
    cx.promise("answer").await
}

#[tokio::test]
async fn a_promise_settles_once_whether_the_answer_or_the_wait_comes_first() -> Result<()> {
    for is_late in [false, true] {
        let world = World::new();
        let engine = world.open(with!(approval)).await;
        for id in ["yes", "no"] {
            engine.start(id, approval, is_late).await?;
        }
        engine.resolve("yes", "answer", 7).await?;
        engine.reject("no", "answer", Error::new_final(51)).await?;
        drop(engine);
        let engine = world.open(with!(approval)).await;
        let conflict = ErrorKind::Conflict;
        assert_error(engine.resolve("yes", "answer", 8).await, conflict, &["yes", "answer"]);
        assert_error(engine.reject("yes", "answer", "no").await, conflict, &["yes", "answer"]);
        assert_error(engine.resolve("no", "answer", 8).await, conflict, &["no", "answer"]);
        world.open_gate();
        assert_eq!(engine.run("yes", approval, is_late).await?, 7);
        assert_eq!(engine.run("no", approval, is_late).await.unwrap_err().value(), Some(51));
    }
    Ok(())
}

#[tokio::test]
async fn a_value_of_the_wrong_type_leaves_the_promise_open() -> Result<()> {
    let world = World::new();
    let engine = world.open(with!(approval)).await;
    let run = engine.start("a", approval, true).await?;
    run.resolve("answer", "early").await?;
    world.open_gate();
    let refusal = async || run.status().await.unwrap().last_refusal;
    until("the refusal", async || refusal().await.is_some()).await;
    assert_mentions(&refusal().await.unwrap(), &["early", "u32"]);
    let wrong = run.resolve("answer", "late").request_id("1").await;
    assert_error(wrong, ErrorKind::Invalid, &["answer", "late", "u32"]);
    drop((run, engine));

    let engine = world.open(with!(approval)).await;
    for _ in 0..2 {
        engine.resolve("a", "answer", 7).request_id("1").await?;
        assert_eq!(engine.run("a", approval, true).await?, 7);
    }
    Ok(())
}

#[tokio::test]
async fn a_timeout_ends_a_promise_and_a_lost_race_does_not() -> Result<()> {
    #[perdure::function]
    async fn reminds(cx: Context) -> Result<(u32, u32)> {
        let brief = cx.promise::<u32>("brief").timeout(MOMENT).await;
        assert_error(brief, ErrorKind::TimedOut, &["brief"]);
        cx.race(cx.promise::<u32>("answer"), cx.sleep(MOMENT)).await?;
        cx.call(note, "reminded".into()).await?;
        Ok((cx.promise("answer").await?, cx.promise("answer").await?))
    }
    let world = World::new();
    let engine = world.open(with!(reminds)).await;
    let run = engine.start("a", reminds, ()).await?;
    world.noted("reminded").await;
    assert_error(run.resolve("brief", 7).await, ErrorKind::Conflict, &["timed out"]);
    run.resolve("answer", 7).await?;
    assert_eq!(run.result().await?, (7, 7));
    Ok(())
}

#[perdure::function]
async fn awaits(cx: Context, id: String) -> Result<u32> {
    cx.standalone_promise(&id).await
}

#[tokio::test]
async fn a_standalone_promise_reaches_every_waiter_and_outlives_a_cancelled_one() -> Result<()> {
    let world = World::new();
    let engine = world.open(with!(awaits)).await;
    for id in ["creator", "early"] {
        engine.start(id, awaits, "p".into()).await?;
    }
    engine.cancel("creator").await?;
    assert_error(engine.run("creator", awaits, "p".into()).await, ErrorKind::Cancelled, &[]);
    engine.shutdown().await?;

    let engine = world.open(with!(awaits)).await;
    let promise = engine.promise::<u32>("p").await?;
    promise.resolve(7).await?;
    assert_error(promise.resolve(8).await, ErrorKind::Conflict, &["already", "7"]);
    assert_error(promise.reject("no").await, ErrorKind::Conflict, &["already", "7"]);
    assert_eq!(engine.promise::<u32>("p").await?.result().await?, 7);
    for id in ["early", "late"] {
        assert_eq!(engine.run(id, awaits, "p".into()).await?, 7);
    }
    assert_error(engine.promise::<u32>("late").await, ErrorKind::Conflict, &["awaits"]);
    Ok(())
}

#[tokio::test]
async fn a_standalone_promise_can_be_rejected_or_time_out() -> Result<()> {
    let world = World::new();
    let engine = world.open(with!(awaits)).await;
    engine.promise::<u32>("no").timeout(DAY).await?.reject("declined").await?;
    assert_error(engine.run("a", awaits, "no".into()).await, ErrorKind::Failed, &["declined"]);
    let brief = engine.promise::<u32>("brief").timeout(MOMENT).await?;
    assert_error(brief.result().await, ErrorKind::TimedOut, &[]);
    assert_error(brief.resolve(1).await, ErrorKind::Conflict, &["brief", "already"]);
    Ok(())
}

#[tokio::test]
async fn a_follower_sees_progress_until_the_run_ends_and_a_restart_keeps_it() -> Result<()> {
    #[perdure::function]
    async fn reports(cx: Context) -> Result<()> {
        for stage in 1..=3 {
            cx.signal::<()>("go").await?;
            cx.publish(stage);
        }
        Ok(())
    }
    let world = World::new();
    let engine = world.open(with!(reports)).await;
    engine.start("a", reports, ()).await?;
    waits_for_client(&engine, "a").await;
    assert_eq!(engine.progress::<u32>("a").await?, None);
    assert_error(engine.follow::<u32>("b").next().await, ErrorKind::NotFound, &["b"]);
    engine.signal("a", "go", ()).await?;
    drop(engine);

    let engine = world.open(with!(reports)).await;
    let mut follow = engine.follow::<u32>("a");
    assert_eq!(follow.next().await?, Some(1));
    for stage in [2, 3] {
        let (seen, ()) = tokio::try_join!(follow.next(), engine.signal("a", "go", ()))?;
        assert_eq!(seen, Some(stage));
    }
    assert_eq!(follow.next().await?, None);
    engine.shutdown().await?;
    assert_eq!(world.open(with!()).await.progress("a").await?, Some(3));
    Ok(())
}

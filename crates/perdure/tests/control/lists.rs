//! Lists and counts.

use std::collections::BTreeSet;
use std::time::Duration;

use perdure::{Client, Context, ErrorKind, Filter, Result, Stage};

use crate::clock::*;
use crate::support::*;
use crate::with;

#[perdure::function]
async fn job(cx: Context, end: String) -> Result<()> {
    match &*end {
        "done" => Ok(()),
        "failed" => Err("it broke".into()),
        "parked" => panic!("a bug"),
        "parent" => cx.call(job, "done".into()).tag("red").await,
        _ => cx.promise("go").await,
    }
}

/// Checks the pages' sizes and the count on the way.
async fn ids(engine: &Client, filter: &Filter, limit: usize) -> Vec<String> {
    let (mut filter, mut ids) = (filter.clone().limit(limit), Vec::new());
    let count = engine.count(&filter).await.unwrap();
    loop {
        let page = engine.list(&filter).await.unwrap();
        assert!(page.runs.len() == limit || page.next.is_none(), "a short page: {page:?}");
        ids.extend(page.runs.into_iter().map(|run| run.id));
        let Some(next) = page.next else { break };
        filter = filter.after(next);
    }
    assert_eq!(count, ids.len() as u64, "{ids:?} for {filter:?}");
    ids
}

#[tokio::test]
async fn each_filter_finds_its_runs_in_memory_after_a_checkpoint_and_after_a_restart() {
    let mut engine = skipping(with!(job));
    let (began, all) = (engine.now(), Filter::new);
    let ends = ["done", "failed", "parked", "running", "suspended", "cancelled", "terminated"];
    for (index, end) in ends.into_iter().enumerate() {
        let colour = ["red", "blue"][index % 2];
        engine.start(end, job, end.into()).tag(colour).tag("job").await.unwrap();
        engine.advance(HOUR).await.unwrap();
    }
    engine.start("pending", nap, HOUR).after(YEAR).tag("red").await.unwrap();
    engine.suspend("suspended").await.unwrap();
    engine.cancel("cancelled").await.unwrap();
    engine.terminate("terminated", "enough").await.unwrap();
    let at = |hours: u32| began + hours * HOUR - HOUR / 2;
    let mut cases = vec![
        (all(), "pending terminated cancelled suspended running parked failed done"),
        (all().stage(Stage::Completed), "done"),
        (all().stage(Stage::Running).stage(Stage::Failed).stage(Stage::Running), "running failed"),
        (all().function("nap"), "pending"),
        (all().function("jo"), ""),
        (all().function("job").stage(Stage::Pending), ""),
        (all().id_prefix("pa"), "parked"),
        (all().id_prefix("p").function("nap"), "pending"),
        (all().tag("blue"), "cancelled running failed"),
        (all().tag("re"), ""),
        (all().tag("red").tag("job"), "terminated suspended parked done"),
        (all().tag("red").stage(Stage::Completed), "done"),
        (all().started_since(at(6)), "pending terminated"),
        (all().started_since(at(1)).started_before(at(4)).tag("blue"), "running failed"),
        (all().started_since(at(4)).started_before(at(1)), ""),
    ];
    use Stage::{Cancelled, Parked, Suspended, Terminated};
    let stages = [Parked, Suspended, Cancelled, Terminated].map(|stage| all().stage(stage));
    cases.extend(stages.into_iter().zip(["parked", "suspended", "cancelled", "terminated"]));
    for place in ["memory", "a replayed log", "a checkpoint", "the store"] {
        match place {
            "memory" => {}
            "a checkpoint" => engine.checkpoint().await.unwrap(),
            _ => engine.restart(Duration::ZERO).unwrap(),
        }
        settle(&engine).await;
        for (filter, expected) in &cases {
            assert_eq!(
                ids(&engine, filter, 2).await.join(" "),
                *expected,
                "in {place}: {filter:?}"
            );
        }
    }
}

#[tokio::test]
async fn lists_follow_stored_runs_that_finish_are_purged_and_start_afresh() {
    for has_checkpoints in [false, true] {
        let world = World::new();
        let expect = async |engine: &Client, running: &str, completed: &str| {
            if has_checkpoints {
                engine.checkpoint().await.unwrap();
            }
            for filter in [Filter::new(), Filter::new().tag("red"), Filter::new().id_prefix("a")] {
                for (stage, expected) in [(Stage::Running, running), (Stage::Completed, completed)]
                {
                    let mut found = ids(engine, &filter.clone().stage(stage), 1).await;
                    found.sort();
                    assert_eq!(found.join(" "), expected, "{stage:?} of {filter:?}");
                }
            }
        };
        let engine = world.open(with!(job)).await;
        engine.run("a", job, "parent".into()).tag("red").await.unwrap();
        engine.start("ab", job, "waits".into()).tag("red").await.unwrap();
        engine.shutdown().await.unwrap();

        let engine = world.open(with!(job)).await;
        expect(&engine, "ab", "a a#0").await;
        engine.resolve("ab", "go", ()).await.unwrap();
        engine.run("ab", job, "waits".into()).await.unwrap();
        expect(&engine, "", "a a#0 ab").await;
        engine.purge("a").await.unwrap();
        expect(&engine, "", "ab").await;
        engine.start("a", job, "waits".into()).tag("red").await.unwrap();
        expect(&engine, "a", "ab").await;
        drop(engine);
        let engine = world.open(with!(job)).await;
        expect(&engine, "a", "ab").await;
    }
}

#[tokio::test]
async fn runs_leave_lists_when_their_retention_is_over() {
    let world = World::new();
    let engine = world.open(with!(job).retention(Duration::from_millis(1))).await;
    engine.start("live", job, "waits".into()).tag("red").await.unwrap();
    engine
        .start_all((0..300).map(|id| engine.run(id.to_string(), job, "done".into()).tag("red")))
        .await;
    engine.checkpoint().await.unwrap();
    until("the runs to expire", async || engine.count(&Filter::new()).await.unwrap() == 1).await;
    for filter in [Filter::new(), Filter::new().tag("red"), Filter::new().function("job")] {
        assert_eq!(ids(&engine, &filter, 10).await, ["live"]);
    }
}

#[tokio::test]
async fn paging_yields_each_run_once_while_runs_start_and_finish() {
    for filter in [Filter::new(), Filter::new().tag("red"), Filter::new().id_prefix("run-")] {
        let world = World::new();
        let engine = world.open(with!(job)).await;
        let end = |number: u32| if number.is_multiple_of(60) { "parked" } else { "waits" }.into();
        let start = |number| engine.start(format!("run-{number}"), job, end(number)).tag("red");
        let runs = engine.start_all((0..600).map(start)).await;
        let mut unseen: BTreeSet<_> = runs.into_iter().map(|run| run.unwrap().id()).collect();
        let (mut seen, mut paged) = (BTreeSet::new(), filter.clone().limit(23));
        for round in 0..100 {
            let page = engine.list(&paged).await.unwrap();
            for run in page.runs {
                unseen.remove(&run.id);
                assert!(seen.insert(run.id.clone()), "{} came twice for {filter:?}", run.id);
            }
            let Some(next) = page.next else { break };
            paged = paged.after(next);
            let finishing =
                (round..600).step_by(30).map(|n| engine.resolve(format!("run-{n}"), "go", ()));
            futures_util::future::join_all(finishing).await;
            start(1000 + 2 * round + 1).await.unwrap();
            if round % 7 == 3 {
                engine.checkpoint().await.unwrap();
            }
        }
        assert!(unseen.is_empty(), "{unseen:?} never came for {filter:?}");
        let parked = filter.stage(Stage::Parked);
        until("ten to park", async || engine.count(&parked).await.unwrap() == 10).await;
        assert_eq!(engine.list(&parked).await.unwrap().runs.len(), 10);
    }
}

#[tokio::test]
async fn a_bad_cursor_limit_or_tag_is_refused() {
    let engine = skipping(with!());
    for cursor in ["", "page 2", "ff00"] {
        assert_error(
            engine.list(&Filter::new().after(cursor)).await,
            ErrorKind::Invalid,
            &[cursor, "`next`"],
        );
    }
    for limit in [0, 10_001] {
        assert_error(
            engine.list(&Filter::new().limit(limit)).await,
            ErrorKind::Invalid,
            &["limit"],
        );
    }
    assert_error(engine.start("a", nap, HOUR).tag("").await, ErrorKind::Invalid, &["tag"]);
    let tagged =
        (0..33).fold(engine.start("a", nap, HOUR), |start, tag| start.tag(tag.to_string()));
    assert_error(tagged.await, ErrorKind::Invalid, &["32 tags"]);
    assert_eq!(engine.count(&Filter::new()).await.unwrap(), 0);
}

#[tokio::test]
async fn a_prefix_or_a_cursor_beyond_any_id_is_refused_and_stops_nothing() {
    let world = World::new();
    let engine = world.open(with!()).await;
    engine.run("a", crate::support::one_note, "a".into()).await.unwrap();
    engine.checkpoint().await.unwrap();
    // The cursor of an id of 70,000 bytes.
    let cursor = format!("82015a0001117200{}00", "61".repeat(70_000));
    for (filter, words) in [
        (Filter::new().id_prefix("a".repeat(70_000)), "prefix"),
        (Filter::new().after(cursor), "`after`"),
    ] {
        crate::support::assert_error(
            engine.list(&filter).await,
            perdure::ErrorKind::Invalid,
            &[words],
        );
    }
    assert_eq!(engine.list(&Filter::new()).await.unwrap().runs.len(), 1);
}

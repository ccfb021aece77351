//! Limits, memory budgets and sizes, where the work is on workers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::try_join_all;
use perdure::server::Options;
use perdure::{
    Context, Engine, Error, ErrorKind, Filter, Limit, Result, Stage, StepContext, Waiting,
};
use serde::{Deserialize, Serialize};

use crate::having;
use crate::site::*;
use crate::support::*;
use crate::waiting::{waits, waits_for_client};

const LIMIT: usize = 64 << 20;

/// Returns once `count` of the runs wait for a step's limit.
async fn held_back(site: &Site, ids: &[String], count: usize) {
    until("the limit", async || {
        let statuses = try_join_all(ids.iter().map(|id| site.status(id))).await.unwrap();
        let calls = statuses.iter().flat_map(|status| &status.pending);
        calls.filter(|call| matches!(call.waiting, Waiting::Limit { .. })).count() == count
    })
    .await;
}

#[tokio::test]
async fn a_limit_that_only_the_workers_of_a_step_know_holds_across_them() -> Result<()> {
    let (site, ids) = (Site::new().await, Vec::from_iter((0..20).map(|id| id.to_string())));
    let _caller = site.join("caller", having!(lingers)).await;
    let start = |ids: &[String]| try_join_all(ids.iter().map(|id| site.start(id, lingers, false)));
    let early = start(&ids[..10]).await?;
    let limited = || having!(linger).limit(linger, Limit::new().concurrency(3));
    let _workers = [site.join("a", limited()).await, site.join("b", limited()).await];
    let late = start(&ids[10..]).await?;
    held_back(&site, &ids, 17).await;
    until("three steps", async || site.world.notes().len() >= 3).await;
    assert_eq!(site.world.notes().len(), 3);
    site.world.open_gate();
    try_join_all(early.iter().chain(&late).map(|run| run.result())).await?;
    let mut running = 0;
    for text in site.world.notes() {
        running += if text.starts_with("began") { 1 } else { -1 };
        assert!(running <= 3, "{:?}", site.world.notes());
    }
    Ok(())
}

#[tokio::test]
async fn a_limit_that_only_the_workers_of_a_function_know_holds_across_them() -> Result<()> {
    let site = Site::new().await;
    let start = |ids: std::ops::Range<u32>| {
        try_join_all(ids.map(|id| site.start(id.to_string(), lingers, false)))
    };
    let early = start(0..10).await?;
    let limited = || having!(lingers, linger).limit(lingers, Limit::new().concurrency(3));
    let _workers = [site.join("a", limited()).await, site.join("b", limited()).await];
    let late = start(10..20).await?;
    let pending = Filter::new().stage(Stage::Pending);
    until("the limit", async || site.count(&pending).await.unwrap() == 17).await;
    until("three steps", async || site.world.notes().len() >= 3).await;
    assert_eq!(site.world.notes().len(), 3);
    site.world.open_gate();
    try_join_all(early.iter().chain(&late).map(|run| run.result())).await.map(drop)
}

#[tokio::test]
async fn a_worker_gets_no_more_steps_than_it_asked_for_and_the_next_one_the_rest() -> Result<()> {
    let site = Site::new().await;
    let _small = site.join("small", having!(lingers, linger).max_steps(2)).await;
    let runs = try_join_all((0..10).map(|id| site.start(id.to_string(), lingers, false))).await?;
    for run in &runs {
        waits(&site, &run.id(), |on| matches!(on, Waiting::Step { .. })).await;
    }
    let _large = site.join("large", having!(linger)).await;
    until("every step", async || site.world.notes().len() == 10).await;
    let workers = site.workers().await?;
    assert_eq!([workers[0].running_steps, workers[1].running_steps], [2, 8]);
    site.world.open_gate();
    try_join_all(runs.iter().map(|run| run.result())).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn more_stranded_runs_than_fit_in_memory_block_nobody_and_finish_later() -> Result<()> {
    const RUNS: u64 = 3000;
    #[perdure::function]
    async fn bulky(cx: Context, text: String) -> Result<String> {
        cx.call(note, text).await.map(|text| text[..4].into())
    }
    let site = Site::of(Engine::builder().memory(1 << 20), Options::new()).await;
    let _other = site.join("other", having!(locate, whereabouts)).await;
    let starts = (0..RUNS).map(|id| site.start(id.to_string(), bulky, noise(id, 2000)));
    let runs: Vec<_> = site.start_all(starts).await.into_iter().collect::<Result<_>>()?;
    assert_eq!(site.run("while turns wait", locate, ()).await?, "other");

    let _functions = site.join("functions", having!(bulky)).await;
    for run in runs.iter().step_by(100) {
        waits(&site, &run.id(), |on| matches!(on, Waiting::Worker { .. })).await;
    }
    assert_eq!(site.run("while steps wait", locate, ()).await?, "other");

    let _steps = site.join("steps", having!(note)).await;
    // Asking for a result would load its run.
    until("every step", async || site.world.notes().len() as u64 >= RUNS).await;
    let results = try_join_all(runs.iter().map(|run| run.result())).await?;
    assert!(results.into_iter().eq((0..RUNS).map(|id| noise(id, 4))));
    assert_eq!(site.world.notes().len() as u64, RUNS);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_of_many_pages_replays_once_on_the_next_worker() -> Result<()> {
    static BEGINNINGS: AtomicUsize = AtomicUsize::new(0);
    #[perdure::step(speculative)]
    async fn filler(seed: u64) -> Result<String> {
        Ok(noise(seed, 1000))
    }
    #[perdure::function]
    async fn long(cx: Context) -> Result<String> {
        BEGINNINGS.fetch_add(1, SeqCst);
        for seed in 0..4000 {
            assert_eq!(cx.call(filler, seed).await?, noise(seed, 1000));
        }
        cx.promise::<()>("go").await?;
        cx.call(whereabouts, ()).await
    }
    let site = Site::of(Engine::builder().checkpoint_bytes(1 << 20), Options::new()).await;
    let first = site.join("first", having!(long, filler, whereabouts)).await;
    let run = site.start("a", long, ()).await?;
    waits_for_client(&site, "a").await;
    assert!(run.status().await?.journal_bytes > 4_000_000);
    first.shutdown().await?;
    let _second = site.join("second", having!(long, whereabouts)).await;
    run.resolve("go", ()).await?;
    assert_eq!((run.result().await?, BEGINNINGS.load(SeqCst)), ("second".into(), 2));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_with_little_memory_drops_futures_and_states_and_loses_nothing() -> Result<()> {
    const RUNS: usize = 1000;
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            DROPS.fetch_add(1, SeqCst);
        }
    }
    #[perdure::function]
    async fn roomy(cx: Context) -> Result<u64> {
        let (_counted, own) = (Counted, Tally::entity(cx.id()));
        cx.ask(own.add(1)).await?;
        cx.call(note, cx.id()).await?;
        cx.standalone_promise::<()>("go").await?;
        cx.ask(own.add(1)).await
    }
    let site = Site::new().await;
    let _worker = site.join("small", having!(roomy, note).entity::<Tally>().memory(64 << 10)).await;
    let runs = try_join_all((0..RUNS).map(|id| site.start(id.to_string(), roomy, ()))).await?;
    until("evictions", async || DROPS.load(SeqCst) > RUNS / 2).await;
    site.promise("go").await?.resolve(()).await?;
    assert_eq!(try_join_all(runs.iter().map(|run| run.result())).await?, [2; RUNS]);
    assert_eq!(site.world.notes().len(), RUNS);
    Ok(())
}

#[derive(Default, Serialize, Deserialize)]
struct Blob {
    text: String,
}

#[perdure::entity]
impl Blob {
    fn grow(&mut self, bytes: usize) -> usize {
        self.text.push_str(&"x".repeat(bytes));
        self.text.len()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_is_over_the_size_limit_fails_once_and_names_the_limit() -> Result<()> {
    #[perdure::step]
    async fn complains(cx: StepContext, has_value: bool) -> Result<()> {
        Outside::of(&cx).note("complained");
        let text = "x".repeat(LIMIT + 1);
        Err(if has_value { Error::new_final(text) } else { Error::new(text) })
    }
    #[perdure::function]
    async fn excessive(cx: Context, what: String) -> Result<String> {
        let large = || "x".repeat(LIMIT);
        match &*what {
            "input" => cx.call(note, large()).await,
            "result" => Ok(large()),
            "state" => cx.ask(Blob::entity("a").grow(LIMIT)).await.map(|size| size.to_string()),
            _ => cx.call(complains, what == "error").await.map(|()| what),
        }
    }
    let site = Site::new().await;
    let _worker = site.join("w", having!(excessive, complains, note).entity::<Blob>()).await;
    for what in ["input", "result", "state", "error"] {
        assert_error(site.run(what, excessive, what.into()).await, ErrorKind::Failed, &["64 MiB"]);
    }
    assert_eq!(site.world.notes(), ["complained"]);
    assert_eq!(site.ask(Blob::entity("a").grow(1)).await?, 1);

    let run = site.start("message", excessive, "message".into()).await?;
    waits(&site, "message", |on| matches!(on, Waiting::Step { failures: 1.., .. })).await;
    assert_error(run.signal("s", "x".repeat(LIMIT)).await, ErrorKind::Invalid, &["64 MiB"]);
    run.cancel().await?;
    assert_error(run.result().await, ErrorKind::Cancelled, &[]);
    Ok(())
}

/// One turn's calls are together larger than any one value may be, and so are their results.
#[tokio::test(flavor = "multi_thread")]
async fn values_that_each_fit_pass_whatever_their_sum() -> Result<()> {
    #[perdure::step]
    async fn same(text: String) -> Result<String> {
        Ok(text)
    }
    #[perdure::function]
    async fn wide(cx: Context, text: String) -> Result<String> {
        let copies = cx.try_join_all((0..24).map(|_| cx.call(same, text.clone()))).await?;
        assert!(copies.iter().all(|copy| *copy == text));
        Ok(text)
    }
    let (site, text) = (Site::new().await, noise(0, 3 << 20));
    let _worker = site.join("w", having!(wide, same, one_note, note)).await;
    assert!(site.run("wide", wide, text.clone()).await? == text);
    let texts = || (0..200).map(|seed| noise(seed, 20_000));
    let runs = texts().enumerate().map(|(id, text)| site.run(id.to_string(), one_note, text));
    assert!(try_join_all(runs).await?.into_iter().eq(texts()));
    Ok(())
}

//! What must not pile up, or stay held, while workers are away.

use std::time::Duration;

use futures_util::future::try_join_all;
use perdure::server::Options;
use perdure::{Context, Engine, ErrorKind, Limit, Result, RunState, StepContext, Waiting};

use crate::having;
use crate::site::{Site, Tally, linger, lingers, locate, whereabouts};
use crate::support::{Outside, noise, parked, until};
use crate::waiting::waits_for_client;

#[perdure::step]
async fn count(cx: StepContext) -> Result<()> {
    Outside::of(&cx).note("counted");
    Ok(())
}

#[perdure::function]
async fn counts(cx: Context, steps: usize) -> Result<()> {
    cx.try_join_all((0..steps).map(|_| cx.call(count, ()))).await.map(drop)
}

#[tokio::test]
async fn a_rate_saves_up_no_permits_while_no_worker_has_the_step() -> Result<()> {
    let site = Site::new().await;
    let code = |period| having!(count).limit(count, Limit::new().rate(1, period));
    let _caller = site.join("caller", having!(counts)).await;
    let first = site.join("first", code(Duration::from_millis(20))).await;
    site.start("a", counts, 1000).await?;
    site.world.noted("counted").await;
    first.shutdown().await?;
    let before = site.world.notes().len();
    tokio::time::sleep(Duration::from_millis(500)).await;
    let status = site.status("a").await?;
    assert_eq!(status.needs_worker.as_deref(), Some("no worker has step `count`"));
    assert!(matches!(status.pending[0].waiting, Waiting::Worker { .. }));

    let _second = site.join("second", code(Duration::from_secs(3600))).await;
    until("a step", async || site.world.notes().len() > before).await;
    site.checkpoint().await?;
    assert_eq!(site.world.notes().len(), before + 1);
    Ok(())
}

#[tokio::test]
async fn a_parked_run_gives_back_the_permit_of_a_step_that_is_lost() -> Result<()> {
    #[perdure::function]
    async fn parks_meanwhile(cx: Context) -> Result<()> {
        let _step = cx.call(linger, ());
        cx.signal::<()>("now").await?;
        std::future::pending().await
    }
    let site = Site::new().await;
    let code = || having!(linger).limit(linger, Limit::new().concurrency(1));
    let _caller = site.join("caller", having!(parks_meanwhile, lingers)).await;
    let (_first, line) = site.join_apart("first", code()).await;
    site.start("parks", parks_meanwhile, ()).await?;
    site.world.noted("began on first").await;
    let _second = site.join("second", code()).await;
    site.signal("parks", "now", ()).await?;
    parked(&site, "parks").await;
    site.start("next", lingers, false).await?;
    line.point_at(None);
    site.world.noted("began on second").await;
    assert!(matches!(site.status("parks").await?.state, RunState::Parked { .. }));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn stranded_runs_with_timers_leave_memory_and_still_time_out() -> Result<()> {
    #[perdure::function]
    async fn impatient(cx: Context, _padding: String, millis: u64) -> Result<bool> {
        let call = cx.call(count, ()).timeout(Duration::from_millis(millis));
        Ok(call.await.is_err_and(|error| error.kind() == ErrorKind::TimedOut))
    }
    let site = Site::of(Engine::builder().memory(1 << 20), Options::new()).await;
    let _worker = site.join("w", having!(impatient, locate, whereabouts)).await;
    let millis = |number: u64| if number < 50 { 2000 } else { 3_600_000 };
    let start = |number: u64| {
        site.start(number.to_string(), impatient, (noise(number, 2000), millis(number)))
    };
    let runs = try_join_all((0..1000).map(start)).await?;
    assert_eq!(site.run("other", locate, ()).await?, "w");
    // Asking about them would load them.
    let finished = perdure::Filter::new().function("impatient").stage(perdure::Stage::Completed);
    until("the timeouts", async || site.count(&finished).await.unwrap() == 50).await;
    assert!(runs[0].result().await?);
    Ok(())
}

#[tokio::test]
async fn a_signal_to_a_suspect_is_acknowledged_without_a_worker() -> Result<()> {
    #[perdure::function]
    async fn listens_meanwhile(cx: Context) -> Result<Vec<u32>> {
        let _step = cx.call(linger, ());
        Ok(vec![cx.signal("item").await?])
    }
    let site = Site::new().await;
    site.start("a", listens_meanwhile, ()).await?;
    for name in ["first", "second"] {
        let (_worker, line) = site.join_apart(name, having!(listens_meanwhile, linger)).await;
        site.world.noted(&format!("began on {name}")).await;
        waits_for_client(&site, "a").await;
        line.point_at(None);
        site.has_workers(&[]).await;
    }
    site.signal("a", "item", 1).await
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Press {
    printed: u64,
}

#[perdure::entity]
impl Press {
    fn print(&mut self, fails: bool) -> Result<(u64, String)> {
        self.printed += 1;
        if fails { Err("it jammed".into()) } else { Ok((self.printed, "x".repeat(1 << 20))) }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_with_large_results_takes_several_turns_and_runs_each_once() -> Result<()> {
    let (site, press) = (Site::new().await, Press::entity("a"));
    let results = futures_util::future::join_all(
        (0..60).map(|number| tokio::spawn(site.ask(press.print(number % 3 == 2)))),
    );
    until("the backlog", async || site.entity_status(&press).await.unwrap().backlog == 60).await;
    let _worker = site.join("w", having!().entity::<Press>()).await;
    let mut numbers: Vec<_> =
        results.await.into_iter().flatten().flatten().map(|(number, _)| number).collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(1..=40));
    assert_eq!(site.read(&press).await?.map(|press: Press| press.printed), Some(40));
    Ok(())
}

#[tokio::test]
async fn repeats_of_one_large_result_push_out_no_other() -> Result<()> {
    let site = Site::new().await;
    let _worker = site.join("w", having!().entity::<Press>().entity::<Tally>()).await;
    let add = || site.ask(Tally::entity("a").add(1)).request_id("once");
    assert_eq!(add().await?, 1);
    for _ in 0..40 {
        assert_eq!(site.ask(Press::entity("a").print(false)).request_id("same").await?.0, 1);
    }
    assert_eq!(add().await?, 1);
    Ok(())
}

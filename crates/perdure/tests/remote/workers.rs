//! Workers that come, go, freeze and are cut off.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use perdure::server::Options;
use perdure::{Context, Engine, ErrorKind, Limit, Result, RunState, StepContext, Worker};

use crate::having;
use crate::proxy::Proxy;
use crate::site::*;
use crate::support::*;
use crate::waiting::{MOMENT, waits_for_client};

async fn with_a_short_lease() -> Site {
    Site::of(Engine::builder(), Options::new().lease(Duration::from_secs(1))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_workers_step_shows_its_age_moves_on_and_its_late_answer_is_ignored() -> Result<()>
{
    #[perdure::function]
    async fn both(cx: Context) -> Result<[String; 2]> {
        let first = cx.call(linger, ()).await?;
        cx.promise::<()>("go").await?;
        Ok([first, cx.call(whereabouts, ()).await?])
    }
    let site = with_a_short_lease().await;
    let (_frozen, line) = site.join_apart("frozen", having!(both, linger, whereabouts)).await;
    let run = site.start("a", both, ()).await?;
    site.world.noted("began on frozen").await;
    let is_shown = |(age, worker): (Duration, String)| age > MOMENT && worker == "frozen";
    until("the step's age", async || site.attempt("a").await.is_some_and(is_shown)).await;

    let _other = site.join("other", having!(both, linger)).await;
    line.stall(true);
    site.world.noted("began on other").await;
    assert_eq!(site.attempt("a").await.unwrap().1, "other");
    assert_eq!(site.worker_names().await, ["other"]);
    site.world.open_gate();
    site.world.noted("ended on frozen").await;
    line.stall(false);
    site.has_workers(&["other", "frozen"]).await;
    run.resolve("go", ()).await?;
    assert_eq!(run.result().await?, ["other", "frozen"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_is_back_while_its_step_runs_elsewhere_drops_its_attempt() -> Result<()> {
    let site = with_a_short_lease().await;
    let (_frozen, line) = site.join_apart("frozen", having!(lingers, linger, whereabouts)).await;
    let run = site.start("a", lingers, false).await?;
    site.world.noted("began on frozen").await;
    let _other = site.join("other", having!(lingers, linger, locate)).await;
    line.stall(true);
    site.world.noted("began on other").await;
    line.stall(false);
    assert_eq!(site.run("b", locate, ()).await?, "frozen");
    site.world.open_gate();
    assert_eq!(run.result().await?, "other");
    assert_eq!(site.world.notes(), ["began on frozen", "began on other", "ended on other"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_workers_step_that_runs_at_most_once_has_an_unknown_outcome() -> Result<()> {
    let site = Site::new().await;
    let (_lost, line) = site.join_apart("lost", having!(lingers, linger)).await;
    let run = site.start("a", lingers, true).await?;
    site.world.noted("began on lost").await;
    let _other = site.join("other", having!(lingers, linger)).await;
    line.point_at(None);
    assert_eq!(run.result().await?, "OutcomeUnknown");
    assert_eq!(site.world.notes(), ["began on lost"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_step_on_a_live_worker_keeps_its_lease_and_moves_at_its_timeout() -> Result<()> {
    #[perdure::step]
    async fn hangs_once(cx: StepContext) -> Result<u32> {
        if cx.attempt() == 1 { std::future::pending().await } else { Ok(cx.attempt()) }
    }
    #[perdure::function]
    async fn caller(cx: Context) -> Result<u32> {
        cx.call(hangs_once, ()).attempt_timeout(Duration::from_millis(1500)).await
    }
    let site = with_a_short_lease().await;
    let _worker = site.join("live", having!(caller, hangs_once)).await;
    let since = site.workers().await?[0].since;
    assert_eq!(site.run("a", caller, ()).await?, 2);
    assert_eq!(site.workers().await?[0].since, since);
    Ok(())
}

#[tokio::test]
async fn a_draining_worker_finishes_its_steps_and_takes_no_new_work() -> Result<()> {
    let site = Site::new().await;
    let code = || having!(lingers, linger, locate, whereabouts);
    let old = site.join("old", code()).await;
    let run = site.start("a", lingers, true).await?;
    site.world.noted("began on old").await;
    let meanwhile = async {
        until("the drain", async || site.workers().await.unwrap()[0].is_draining).await;
        let next = site.start("b", locate, ()).await?;
        assert_eq!(lacking(&site, "b").await, "no worker has function `locate`");
        let new = site.join("new", code()).await;
        assert_eq!(next.result().await?, "new");
        site.world.open_gate();
        Result::<Worker>::Ok(new)
    };
    let ((), _new) = tokio::try_join!(old.shutdown(), meanwhile)?;
    assert_eq!(site.world.notes(), ["began on old", "ended on old"]);
    assert_eq!(run.result().await?, "old");
    site.has_workers(&["new"]).await;
    old.shutdown().await
}

#[tokio::test]
async fn steps_that_outlast_the_grace_run_again_and_their_run_is_not_blamed() -> Result<()> {
    let site = Site::new().await;
    let run = site.start("a", lingers, false).await?;
    for name in (0..8).map(|number| number.to_string()) {
        let worker = site.join(&name, having!(lingers, linger).grace(MOMENT)).await;
        site.world.noted(&format!("began on {name}")).await;
        worker.shutdown().await?;
    }
    site.has_workers(&[]).await;
    assert_eq!(run.status().await?.state, RunState::Running);
    let _last = site.join("last", having!(lingers, linger)).await;
    site.world.open_gate();
    assert_eq!(run.result().await?, "last");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_deploy_under_load_runs_each_step_and_operation_once() -> Result<()> {
    #[perdure::function]
    async fn busy(cx: Context) -> Result<()> {
        for round in 0..20 {
            cx.call(note, format!("{} {round}", cx.id())).at_most_once().await?;
            cx.ask(Tally::entity("all").add(1)).await?;
        }
        Ok(())
    }
    let (site, code) = (Site::new().await, || having!(busy, note).entity::<Tally>());
    let mut worker = site.join("0", code()).await;
    let runs = try_join_all((0..200).map(|id| site.start(id.to_string(), busy, ()))).await?;
    for number in 1..=8 {
        until("progress", async || site.world.notes().len() >= 400 * number).await;
        let next = site.join(&number.to_string(), code()).await;
        std::mem::replace(&mut worker, next).shutdown().await?;
    }
    try_join_all(runs.iter().map(|run| run.result())).await?;
    assert_eq!((site.world.notes().len(), sum_of(&site, "all").await), (4000, 4000));
    Ok(())
}

#[tokio::test]
async fn parked_runs_and_entities_are_tried_again_when_a_new_worker_joins() -> Result<()> {
    #[perdure::function(name = "job")]
    async fn buggy(cx: Context) -> Result<u64> {
        cx.promise::<()>("go").await.map(|()| panic!("a bug"))
    }
    #[perdure::function]
    async fn job(cx: Context) -> Result<u64> {
        cx.promise::<()>("go").await.map(|()| 7)
    }
    #[derive(Default, serde::Serialize, serde::Deserialize)]
    struct Outdated {}
    #[perdure::entity(name = "Tally")]
    impl Outdated {}

    for is_old_gone_first in [true, false] {
        let (site, tally) = (Site::new().await, Tally::entity("a"));
        let old = site.join("old", having!(buggy).entity::<Outdated>()).await;
        site.start("a", job, ()).await?;
        waits_for_client(&site, "a").await;
        site.resolve("a", "go", ()).await?;
        assert_mentions(&parked(&site, "a").await, &["a bug"]);
        site.send(tally.add(3)).await?;
        assert_mentions(&site.entity_status(&tally).await?.parked.unwrap(), &["`add`"]);
        if is_old_gone_first {
            old.shutdown().await?;
        }
        let _new = site.join("new", having!(job).entity::<Tally>()).await;
        old.shutdown().await?;
        let completed = Some(RunState::Completed);
        until("the run", async || site.status("a").await.ok().map(|s| s.state) == completed).await;
        until("the entity", async || sum_of(&site, "a").await == 3).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_function_that_blocks_for_a_while_on_an_idle_worker_is_answered() -> Result<()> {
    #[perdure::function]
    async fn ponders(cx: Context) -> Result<u64> {
        std::thread::sleep(3 * MOMENT);
        let number = cx.call(echo, 7).await;
        std::thread::sleep(3 * MOMENT);
        number
    }
    let site = Site::of(Engine::builder(), Options::new().lease(30 * PATIENCE)).await;
    let _worker = site.join("idle", having!(ponders, echo)).await;
    assert_eq!(tokio::time::timeout(PATIENCE, site.run("a", ponders, ())).await??, 7);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_function_that_blocks_for_longer_than_the_lease_costs_its_worker_nothing() -> Result<()> {
    static IS_FREE: AtomicBool = AtomicBool::new(false);
    #[perdure::function]
    async fn stuck(_: Context) -> Result<()> {
        while !IS_FREE.load(SeqCst) {
            std::thread::sleep(MOMENT);
        }
        Ok(())
    }
    let site = with_a_short_lease().await;
    let _worker = site.join("w", having!(stuck, locate, whereabouts)).await;
    let run = site.start("a", stuck, ()).await?;
    let busy_for = async || run.status().await.unwrap().busy_for;
    until("a long turn", async || busy_for().await > Some(Duration::from_millis(1500))).await;
    assert_eq!(site.run("b", locate, ()).await?, "w");
    IS_FREE.store(true, SeqCst);
    run.result().await
}

#[tokio::test]
async fn a_worker_waits_for_its_first_server_for_as_long_as_it_has_patience() -> Result<()> {
    let mut site = Site::new().await;
    site.stop();
    let connect =
        |site: &Site| site.equip("w", having!(locate, whereabouts)).connect(site.proxy.url());
    assert_error(connect(&site).patience(MOMENT).await, ErrorKind::Unavailable, &["127.0.0.1"]);
    let patient = tokio::spawn(connect(&site).into_future());
    tokio::time::sleep(MOMENT).await;
    site.reopen().await;
    let _worker = patient.await??;
    assert_eq!(site.run("a", locate, ()).await?, "w");
    Ok(())
}

#[tokio::test]
async fn a_worker_with_a_bad_setting_is_refused_before_it_dials() {
    #[perdure::step]
    async fn whereabouts() -> Result<()> {
        Ok(())
    }
    let nowhere = Proxy::new().await;
    for (builder, part) in [
        (having!(echo).max_steps(0), "max_steps"),
        (having!(echo).group(""), "group"),
        (having!(echo).name(""), "name"),
        (having!(echo).limit(echo, Limit::new().concurrency(0)), "zero"),
        (having!(whereabouts, crate::site::whereabouts), "same name"),
    ] {
        let refused = builder.connect(nowhere.url()).patience(Duration::ZERO).await;
        assert_error(refused, ErrorKind::Invalid, &[part]);
    }
}

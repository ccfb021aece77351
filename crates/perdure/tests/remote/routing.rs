//! Which worker gets a piece of work, and what happens while none can take it.

use std::time::Duration;

use futures_util::future::try_join_all;
use perdure::server::Options;
use perdure::{
    Client, Context, Engine, ErrorKind, Filter, Result, RunState, Schedule, Stage, Waiting,
};

use crate::site::*;
use crate::support::*;
use crate::waiting::waits_for_client;
use crate::{having, with};

#[perdure::function(name = "edition")]
async fn first(_: Context) -> Result<u32> {
    Ok(1)
}

#[perdure::function(name = "edition", version = 2)]
async fn second(_: Context) -> Result<u32> {
    Ok(2)
}

#[tokio::test]
async fn functions_steps_and_entities_each_go_to_the_worker_that_has_them() -> Result<()> {
    #[perdure::function]
    async fn outer(cx: Context) -> Result<(String, String, u64)> {
        let by_name = cx.call_by_name("locate", ()).await?;
        Ok((cx.call(locate, ()).await?, by_name, cx.ask(Tally::entity("a").add(1)).await?))
    }
    let site = Site::new().await;
    let _workers = [
        site.join("outer", having!(outer)).await,
        site.join("inner", having!(locate)).await,
        site.join("steps", having!(whereabouts)).await,
        site.join("entities", having!().entity::<Tally>()).await,
    ];
    for round in 1..=20 {
        let result = site.run(round.to_string(), outer, ()).await?;
        assert_eq!(result, ("steps".into(), "steps".into(), round));
    }
    Ok(())
}

#[tokio::test]
async fn a_run_goes_to_its_version_and_a_name_or_a_schedule_to_the_latest() -> Result<()> {
    let site = Site::new().await;
    let _old = site.join("old", having!(first)).await;
    assert_eq!(site.run_by_name::<u32>("before", "edition", ()).await?, 1);
    let early = site.start("early", second, ()).await?;
    assert_eq!(lacking(&site, "early").await, "no worker has version 2 of function `edition`");

    let _new = site.join("new", having!(second)).await;
    assert_eq!(early.result().await?, 2);
    for id in 0..10 {
        assert_eq!(site.run(format!("first {id}"), first, ()).await?, 1);
        assert_eq!(site.run(format!("second {id}"), second, ()).await?, 2);
        assert_eq!(site.run_by_name::<u32>(format!("named {id}"), "edition", ()).await?, 2);
    }
    assert_eq!(site.status("named 0").await?.version, 2);
    assert_eq!(site.run_by_name::<u32>("before", "edition", ()).await?, 1);

    site.schedule("s", Schedule::every(Duration::from_millis(20)), first, ()).await?;
    let done = Filter::new().tag("schedule:s").stage(Stage::Completed);
    until("a scheduled run", async || site.count(&done).await.unwrap() > 0).await;
    assert_eq!(site.result::<u32>(&site.list(&done).await?.runs[0].id).await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_name_that_nobody_has_yet_takes_its_version_from_the_first_worker() -> Result<()> {
    let mut site = Site::new().await;
    let run = site.start_by_name::<u32>("a", "edition", ()).await?;
    site.schedule_by_name("s", Schedule::every(Duration::from_millis(20)), "edition", ()).await?;
    let scheduled = async |site: &Site| site.schedule_status("s").await.unwrap().running;
    until("a scheduled run", async || scheduled(&site).await.is_some()).await;
    site.stop();
    site.reopen().await;
    assert_eq!(lacking(&site, "a").await, "no worker has function `edition`");
    let id = scheduled(&site).await.unwrap();
    let _worker = site.join("both", having!(first, second)).await;
    assert_eq!([run.result().await?, site.result(id).await?], [2, 2]);
    assert_eq!(run.status().await?.version, 2);
    Ok(())
}

#[tokio::test]
async fn a_name_of_the_servers_own_code_is_refused() {
    let refused = Site::new().await.start_by_name::<()>("a", "$webhook", ()).await;
    assert_error(refused, ErrorKind::Invalid, &["`$webhook`"]);
}

#[tokio::test]
async fn work_that_names_a_group_waits_for_a_member_and_stays_in_the_group() -> Result<()> {
    #[perdure::function]
    async fn grouped(cx: Context) -> Result<Vec<String>> {
        cx.try_join_all((0..20).map(|_| cx.call(whereabouts, ()).group("gpu"))).await
    }
    let site = Site::new().await;
    let _plain = site.join("plain", having!(grouped, locate, whereabouts).group("cpu")).await;
    let _unskilled = site.join("unskilled", having!(echo).group("gpu")).await;
    let steps = site.start("steps", grouped, ()).await?;
    let run = site.start("run", locate, ()).group("gpu").await?;
    assert_eq!(lacking(&site, "steps").await, "no worker in group `gpu` has step `whereabouts`");
    assert_eq!(lacking(&site, "run").await, "no worker in group `gpu` has function `locate`");
    let waiting = steps.status().await?.pending.remove(0).waiting;
    let Waiting::Worker { name, group, .. } = waiting else { panic!("{waiting:?}") };
    assert_eq!((&*name, group.as_deref()), ("whereabouts", Some("gpu")));

    let _steps = site.join("member", having!(whereabouts).group("gpu")).await;
    assert_eq!(steps.result().await?, ["member"; 20]);
    assert_eq!(run.status().await?.calls, 0);
    let _runs = site.join("runs", having!(locate).group("gpu")).await;
    run.result().await.map(drop)
}

#[tokio::test]
async fn work_says_which_worker_it_needs_until_that_comes() -> Result<()> {
    let (site, tally) = (Site::new().await, Tally::entity("a"));
    let run = site.start("a", locate, ()).await?;
    assert_eq!(lacking(&site, "a").await, "no worker has function `locate`");
    site.send(tally.add(2)).await?;
    assert!(site.entity_status(&tally).await?.needs_worker);

    let _functions = site.join("functions", having!(locate)).await;
    until("the call", async || run.status().await.unwrap().calls == 1).await;
    assert_eq!(lacking(&site, "a").await, "no worker has step `whereabouts`");
    assert!(matches!(run.status().await?.pending[0].waiting, Waiting::Worker { group: None, .. }));

    let join = site.join("rest", having!(whereabouts).entity::<Tally>());
    let (read, asked, _rest) = tokio::join!(sum_of(&site, "a"), site.ask(tally.add(3)), join);
    assert!(matches!((read, asked?), (2 | 5, 5)), "a read waits for what was sent before it");
    assert_eq!(run.result().await?, "rest");
    assert_eq!(run.status().await?.needs_worker, None);
    assert!(!site.entity_status(&tally).await?.needs_worker);
    Ok(())
}

#[tokio::test]
async fn with_no_worker_signals_are_acknowledged_and_runs_can_be_stopped() -> Result<()> {
    let site = Site::new().await;
    let worker = site.join("first", having!(gathers)).await;
    for id in ["waiting", "cancelled", "terminated"] {
        site.start(id, gathers, 2).await?;
        waits_for_client(&site, id).await;
    }
    worker.shutdown().await?;
    site.start("unbegun", gathers, 2).await?;
    for id in ["waiting", "unbegun"] {
        site.signal(id, "item", 1).await?;
        site.signal(id, "item", "only a worker could refuse this").await?;
        site.signal(id, "item", 2).await?;
    }
    site.cancel("cancelled").await?;
    site.terminate("terminated", "enough").await?;
    assert_error(site.result::<()>("terminated").await, ErrorKind::Terminated, &["enough"]);
    assert_eq!(lacking(&site, "cancelled").await, "no worker has function `gathers`");

    let _worker = site.join("second", having!(gathers)).await;
    for id in ["waiting", "unbegun"] {
        assert_eq!(site.run(id, gathers, 2).await?, [1, 2], "{id}");
    }
    assert_error(site.result::<()>("cancelled").await, ErrorKind::Cancelled, &[]);
    Ok(())
}

#[tokio::test]
async fn a_step_that_no_worker_has_can_time_out_or_be_cancelled() -> Result<()> {
    #[perdure::function]
    async fn impatient(cx: Context) -> Result<bool> {
        let result = cx.call(whereabouts, ()).timeout(Duration::from_millis(50)).await;
        Ok(result.is_err_and(|error| error.kind() == ErrorKind::TimedOut))
    }
    let site = Site::new().await;
    let _worker = site.join("functions", having!(impatient, locate)).await;
    assert!(site.run("a", impatient, ()).await?);
    let run = site.start("b", locate, ()).await?;
    lacking(&site, "b").await;
    run.cancel().await?;
    assert_error(run.result().await, ErrorKind::Cancelled, &[]);
    Ok(())
}

#[tokio::test]
async fn an_engine_runs_its_own_code_and_leaves_the_rest_and_groups_to_workers() -> Result<()> {
    #[perdure::function]
    async fn mixed(cx: Context) -> Result<[String; 4]> {
        let (own, grouped) = (cx.call(whereabouts, ()), cx.call(whereabouts, ()).group("far"));
        let (child, step) = (cx.call(locate, ()), cx.call(note, "noted".into()));
        cx.ask(Tally::entity("a").add(1)).await?;
        Ok([own.await?, grouped.await?, child.await?, step.await?])
    }
    let site = Site::of(with!(mixed, whereabouts).entity::<Tally>(), Options::new()).await;
    let _worker = site.join("worker", having!(whereabouts, locate, note).group("far")).await;
    for (id, client) in [("remote", &*site), ("embedded", &*site.engine)] {
        assert_eq!(client.run(id, mixed, ()).await?, ["server", "worker", "server", "noted"]);
    }
    assert_eq!(site.run_by_name::<Vec<String>>("named", "mixed", ()).await?.len(), 4);
    assert_eq!(sum_of(&site, "a").await, 3);
    Ok(())
}

#[tokio::test]
async fn an_engine_that_accepts_no_workers_refuses_them_and_still_serves_clients() -> Result<()> {
    let (world, proxy) = (World::new(), crate::proxy::Proxy::new().await);
    let builder = with!(one_note, note).state(world.outside.clone());
    let engine: Engine = builder.open(&world.directory).await?;
    let _server = proxy.serve(&engine, Options::new()).await;
    assert_mentions(
        &having!(locate).connect(proxy.url()).await.unwrap_err().to_string(),
        &["workers"],
    );
    let client = Client::connect(proxy.url()).await?;
    let runs = (0..10).map(|id| client.run(id.to_string(), one_note, "a".into()).group("ignored"));
    assert_eq!(try_join_all(runs).await?, ["a"; 10]);
    assert_error(client.run("a", locate, ()).await, ErrorKind::Parked, &["not registered"]);
    assert!(matches!(client.status("a").await?.state, RunState::Parked { .. }));
    Ok(())
}

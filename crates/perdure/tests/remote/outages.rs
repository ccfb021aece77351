//! Servers that restart, and replies that are lost.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use perdure::{Client, Context, ErrorKind, Result, RunState, StepContext};

use crate::having;
use crate::site::*;
use crate::support::*;
use crate::waiting::{MOMENT, waits_for_client};

/// Makes requests, and cuts the line once they have had their effect and their replies are lost.
async fn unanswered<T>(
    site: &Site,
    requests: impl AsyncFnOnce(&Client) -> T,
    has_acted: impl AsyncFnMut() -> bool,
) -> T {
    let line = site.proxy.branch().await;
    let client = Client::connect(line.url()).await.unwrap();
    line.lose_replies();
    let cut = async {
        until("the requests to act", has_acted).await;
        line.cut();
    };
    tokio::join!(requests(&client), cut).0
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_is_invisible_to_a_waiting_client_and_interrupts_no_step() -> Result<()> {
    for (is_once, ends_meanwhile) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut site = Site::new().await;
        let _worker = site.join("w", having!(lingers, linger)).await;
        let waiting = tokio::spawn(site.run("a", lingers, is_once));
        site.world.noted("began on w").await;
        for is_last in [false, true] {
            site.stop();
            if is_last && ends_meanwhile {
                site.world.open_gate();
                site.world.noted("ended on w").await;
            }
            site.reopen().await;
            if !(is_last && ends_meanwhile) {
                until("the adoption", async || site.attempt("a").await.is_some()).await;
            }
        }
        site.world.open_gate();
        assert_eq!(waiting.await??, "w", "at most once: {is_once}");
        assert_eq!(site.world.notes(), ["began on w", "ended on w"]);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_adopted_step_hears_of_its_cancellation() -> Result<()> {
    #[perdure::step]
    async fn watchful(cx: StepContext) -> Result<()> {
        let told = cx.cancelled();
        assert!(!cx.is_cancelled());
        Outside::of(&cx).note("running");
        told.await;
        Outside::of(&cx).note("told");
        Err("stopped".into())
    }
    #[perdure::function]
    async fn caller(cx: Context) -> Result<()> {
        cx.call(watchful, ()).await
    }
    let mut site = Site::new().await;
    let _worker = site.join("w", having!(caller, watchful)).await;
    let run = site.start("a", caller, ()).await?;
    site.world.noted("running").await;
    site.stop();
    site.reopen().await;
    until("the adoption", async || site.attempt("a").await.is_some()).await;
    run.cancel().await?;
    assert_error(run.result().await, ErrorKind::Cancelled, &[]);
    assert_eq!(site.world.notes(), ["running", "told"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn restarts_under_load_lose_and_repeat_no_request() -> Result<()> {
    const EACH: u32 = 300;
    let mut site = Site::new().await;
    let _worker = site.join("w", having!(gathers).entity::<Tally>()).await;
    let load = async |client: Client, key: String| {
        let run = client.start(&key, gathers, EACH as usize).await?;
        for item in 0..EACH {
            let tally = Tally::entity(&key);
            let sent = [run.signal("item", item), client.send(Tally::entity("all").add(1))];
            let (sum, _) = tokio::try_join!(client.ask(tally.add(1)), try_join_all(sent))?;
            assert_eq!(sum, u64::from(item) + 1);
        }
        assert_eq!(run.result().await?, Vec::from_iter(0..EACH));
        Result::<()>::Ok(())
    };
    let loads = Vec::from_iter((0..8).map(|key| tokio::spawn(load(site.clone(), key.to_string()))));
    for restart in 1..=5 {
        until("progress", async || sum_of(&site, "all").await >= 300 * restart).await;
        site.stop();
        site.reopen().await;
    }
    try_join_all(loads).await?.into_iter().collect::<Result<()>>()?;
    assert_eq!(sum_of(&site, "all").await, 8 * u64::from(EACH));
    Ok(())
}

/// An entity remembers only 1,000 request ids, which must not be what this rests on.
#[tokio::test(flavor = "multi_thread")]
async fn signals_sends_and_calls_whose_replies_are_lost_act_once_and_in_order() -> Result<()> {
    const COUNT: u32 = 2500;
    let site = Site::new().await;
    let _worker = site.join("w", having!(gathers).entity::<Tally>()).await;
    let run = site.start("a", gathers, COUNT as usize + 1).await?;
    let requests = async |client: &Client| {
        let add = |key| Tally::entity(key).add(1);
        tokio::try_join!(
            try_join_all((0..COUNT).map(|item| client.signal("a", "item", item))),
            try_join_all((0..COUNT).map(|_| client.send(add("sent")))),
            try_join_all((0..COUNT).map(|_| client.ask(add("asked")))),
        )
    };
    let sums = async || [sum_of(&site, "sent").await, sum_of(&site, "asked").await];
    let has_acted = async || {
        sums().await == [u64::from(COUNT); 2]
            && run.status().await.unwrap().calls > u64::from(COUNT)
    };
    let (_, _, results) = unanswered(&site, requests, has_acted).await?;
    assert!(results.into_iter().eq(1..=u64::from(COUNT)));
    assert_eq!(sums().await, [u64::from(COUNT); 2]);
    run.signal("item", COUNT).await?;
    assert!(run.result().await?.into_iter().eq(0..=COUNT));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_is_lost_with_its_server_comes_from_the_next() -> Result<()> {
    let mut site = Site::new().await;
    let _worker = site.join("w", having!().entity::<Tally>()).await;
    let line = site.proxy.branch().await;
    let client = Client::connect(line.url()).await?;
    line.lose_replies();
    let asked =
        tokio::spawn(try_join_all((0..1500).map(|_| client.ask(Tally::entity("a").add(1)))));
    until("the calls", async || sum_of(&site, "a").await == 1500).await;
    site.stop();
    line.cut();
    site.reopen().await;
    assert!(asked.await??.into_iter().eq(1..=1500));
    assert_eq!(sum_of(&site, "a").await, 1500);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_ended_its_run_or_promise_is_not_refused_when_it_is_resent() -> Result<()> {
    #[perdure::function]
    async fn approval(cx: Context) -> Result<u32> {
        cx.promise("answer").await
    }
    let site = Site::new().await;
    let _worker = site.join("w", having!(gathers, approval).entity::<Tally>()).await;
    site.start("signalled", gathers, 1).await?;
    site.start("resolved", approval, ()).await?;
    site.start("refusing", approval, ()).await?;
    waits_for_client(&site, "resolved").await;
    waits_for_client(&site, "refusing").await;
    site.ask(Tally::entity("a").add(5)).await?;
    let (promise, tally) = ("standalone", Tally::entity("a"));
    site.promise::<u32>(promise).await?;
    let requests = async |client: &Client| {
        let wrong = async { Ok(client.resolve("refusing", "answer", "text").await) };
        tokio::try_join!(
            biased;
            wrong,
            client.signal("signalled", "item", 1),
            client.resolve("resolved", "answer", 7),
            client.start("started", gathers, 1).signal("item", 2),
            client.delete(&tally),
            client.ask(tally.add(1)),
        )
    };
    let has_acted = async || {
        let ids = ["signalled", "resolved", "started"];
        let statuses = try_join_all(ids.map(|id| site.status(id))).await;
        statuses.is_ok_and(|all| all.iter().all(|status| status.state == RunState::Completed))
            && sum_of(&site, "a").await == 1
    };
    let (wrong, .., sum) = unanswered(&site, requests, has_acted).await?;
    assert_error(wrong, ErrorKind::Invalid, &["text", "u32"]);
    assert_eq!((sum, sum_of(&site, "a").await, site.result("resolved").await?), (1, 1, 7));
    Ok(())
}

#[tokio::test]
async fn a_purge_whose_reply_is_lost_succeeds_and_has_purged() -> Result<()> {
    #[perdure::function]
    async fn parent(cx: Context) -> Result<String> {
        cx.call(locate, ()).await
    }
    let site = Site::new().await;
    let _worker = site.join("w", having!(parent, locate, whereabouts)).await;
    site.run("a", parent, ()).await?;
    site.run("b", locate, ()).await?;
    let line = site.proxy.branch().await;
    let client = Client::connect(line.url()).await?;
    for (id, lookups) in [("a#0", 2), ("b", 1)] {
        // Its first requests only find the run. Each is answered before the one that follows it here.
        let mut purge = std::pin::pin!(client.purge(id));
        for _ in 0..lookups {
            assert!(futures_util::FutureExt::now_or_never(purge.as_mut()).is_none());
            client.status(id).await?;
        }
        line.lose_replies();
        let cut = async {
            until("the purge", async || site.status(id).await.is_err()).await;
            line.cut();
        };
        tokio::join!(purge, cut).0?;
    }
    Ok(())
}

#[tokio::test]
async fn a_call_with_a_request_id_gives_its_first_result_to_any_client() -> Result<()> {
    let (mut site, tally) = (Site::new().await, Tally::entity("a"));
    let _worker = site.join("w", having!().entity::<Tally>()).await;
    for _restart in 0..3 {
        let other = Client::connect(site.proxy.url()).await?;
        let asks = [(&*site, "1"), (&other, "1"), (&*site.engine, "1")];
        let asks = asks.map(|(client, id)| client.ask(tally.add(1)).request_id(id));
        assert_eq!(try_join_all(asks).await?, [1; 3]);
        assert_eq!(site.ask(tally.add(1)).request_id("2").await?, 2);
        assert_eq!(site.entity("Tally", "a").ask::<u64>("add", 1).request_id("1").await?, 1);
        site.stop();
        site.reopen().await;
    }
    assert_eq!(sum_of(&site, "a").await, 2);
    Ok(())
}

#[tokio::test]
async fn each_request_waits_out_the_clients_patience_and_the_client_recovers() -> Result<()> {
    let (mut site, patience) = (Site::new().await, 15 * MOMENT);
    let client = Client::connect(site.proxy.url()).patience(patience).await?;
    let run = client.start("a", locate, ()).await?;
    site.stop();
    assert_error(Client::connect(site.proxy.url()).await, ErrorKind::Unavailable, &["127.0.0.1"]);
    let fails_after = async |delay: Duration| {
        tokio::time::sleep(delay).await;
        let began = Instant::now();
        assert_error(run.result().await, ErrorKind::Unavailable, &["127.0.0.1"]);
        assert!(began.elapsed() >= patience, "it gave up after {:?}", began.elapsed());
    };
    futures_util::future::join_all((0..10).map(|fifths| fails_after(patience * fifths / 5))).await;
    site.reopen().await;
    assert_eq!(run.status().await?.state, RunState::Running);
    Ok(())
}

//! Applications that share a server, and nothing else.

use perdure::server::Options;
use perdure::{Client, ErrorKind, Filter, Limit, Result, Schedule, Worker, WorkerBuilder};

use crate::site::*;
use crate::support::*;
use crate::{having, with};

async fn enter(site: &Site, name: &str, code: WorkerBuilder) -> Result<(Client, Worker)> {
    let worker = site.equip(name, code).connect(site.proxy.url()).namespace(name).await?;
    Ok((Client::connect(site.proxy.url()).namespace(name).await?, worker))
}

#[tokio::test]
async fn runs_entities_schedules_and_workers_stay_in_their_namespace() -> Result<()> {
    let mut site = Site::new().await;
    let code = || having!(locate, whereabouts).entity::<Tally>();
    let mut spaces = Vec::new();
    for (name, amount) in [("default", 1), ("shop", 2), ("shop.eu", 3)] {
        let (client, worker) = enter(&site, name, code()).await?;
        assert_error(client.status("a").await, ErrorKind::NotFound, &["\"a\""]);
        assert_eq!(client.run("a", locate, ()).tag("red").await?, name);
        assert_eq!(client.ask(Tally::entity("a").add(amount)).await?, amount);
        client.send(Tally::entity(name).add(1)).await?;
        client.schedule(name, Schedule::every(DAY), locate, ()).await?;
        spaces.push((name, amount, client, worker));
    }
    for _restart in 0..2 {
        for (name, amount, client, _) in &spaces {
            for filter in [Filter::new(), Filter::new().tag("red"), Filter::new().id_prefix("a")] {
                assert_eq!(client.count(&filter).await?, 1, "{filter:?} in {name}");
            }
            assert_eq!(client.result::<String>("a").await?, *name);
            assert_eq!((sum_of(client, "a").await, sum_of(client, name).await), (*amount, 1));
            assert_eq!(client.entity_keys::<Tally>().await?, ["a", name]);
            assert_eq!(client.schedules().await?, [*name]);
            until("its worker", async || !client.workers().await.unwrap().is_empty()).await;
            assert!(client.workers().await?.iter().map(|worker| &worker.name).eq([name]));
        }
        site.stop();
        site.reopen().await;
    }
    spaces[1].2.purge("a").await?;
    assert_eq!(site.engine.namespace("shop.eu")?.result::<String>("a").await?, "shop.eu");
    Ok(())
}

#[tokio::test]
async fn neither_another_namespaces_workers_nor_the_servers_code_do_its_work() -> Result<()> {
    let site = Site::of(with!(locate, whereabouts), Options::new()).await;
    let _other = enter(&site, "other", having!(locate, whereabouts)).await?;
    let (client, _idle) = enter(&site, "shop", having!(echo)).await?;
    let run = client.start("a", locate, ()).await?;
    assert_eq!(lacking(&client, "a").await, "no worker has function `locate`");
    let _own = enter(&site, "shop", having!(locate, whereabouts)).await?;
    assert_eq!([run.result().await?, site.run("a", locate, ()).await?], ["shop", "server"]);
    Ok(())
}

#[tokio::test]
async fn each_namespace_has_its_own_limits() -> Result<()> {
    let (site, mut kept) = (Site::new().await, Vec::new());
    for (name, most) in [("one", 1), ("two", 2)] {
        let code = having!(lingers, linger).limit(linger, Limit::new().concurrency(most));
        let (client, worker) = enter(&site, name, code).await?;
        kept.push((
            client.start_all((0..4).map(|id| client.start(id.to_string(), lingers, false))).await,
            worker,
        ));
    }
    until("three steps", async || site.world.notes().len() >= 3).await;
    site.checkpoint().await?;
    let mut notes = site.world.notes();
    notes.sort();
    assert_eq!(notes, ["began on one", "began on two", "began on two"]);
    site.world.open_gate();
    for run in kept.iter().flat_map(|(runs, _)| runs) {
        run.clone()?.result().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_namespace_or_url_is_refused() {
    let site = Site::new().await;
    for name in ["", "a b", "é", &"x".repeat(65)] {
        let refused = Client::connect(site.proxy.url()).namespace(name).await;
        assert_error(refused, ErrorKind::Invalid, &["namespace"]);
    }
    for url in ["", "./data", "http://"] {
        assert_error(Client::connect(url).await, ErrorKind::Invalid, &["URL"]);
    }
}

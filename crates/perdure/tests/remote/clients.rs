//! What a client can learn and do without the code: journals, workers, entities by name, webhooks.

use perdure::{Client, Context, ErrorKind, JournalEntry, Result, offline};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::having;
use crate::site::*;
use crate::support::*;
use crate::waiting::waits_for_client;

#[tokio::test]
async fn a_journal_comes_in_pages_with_each_call_and_result_once() -> Result<()> {
    #[perdure::function]
    async fn wordy(cx: Context) -> Result<()> {
        for seed in 0..100 {
            cx.call(note, noise(seed, 10_000)).await?;
        }
        cx.promise("go").await
    }
    let site = Site::new().await;
    let _worker = site.join("w", having!(wordy, note)).await;
    site.start("a", wordy, ()).await?;
    waits_for_client(&site, "a").await;
    for place in ["memory", "the store", "a finished run"] {
        match place {
            "memory" => {}
            "the store" => site.checkpoint().await?,
            _ => site.resolve("a", "go", ()).await.and(site.result("a").await)?,
        }
        let (mut after, mut pages, mut calls, mut results) = (None, 0, Vec::new(), Vec::new());
        while pages == 0 || after.is_some() {
            let page = site.journal("a", after.as_deref()).await?;
            for entry in page.entries {
                match entry {
                    JournalEntry::Called { position, kind: "step", target, input } => {
                        assert_eq!(target, "note");
                        calls.push((position, input.unwrap()));
                    }
                    JournalEntry::Settled { position: position @ ..100, result } => {
                        results.push((position, result?))
                    }
                    _ => {}
                }
            }
            (after, pages) = (page.next, pages + 1);
        }
        let expected = Vec::from_iter((0..100).map(|n| (n, format!("{:?}", noise(n, 10_000)))));
        assert!(calls == expected && results == expected, "in {place}: {} calls", calls.len());
        assert!(pages > 2, "{pages} pages in {place}");
    }
    assert_error(site.journal("a", Some("page 2")).await, ErrorKind::Invalid, &["`next`"]);
    assert_error(site.journal("b", None).await, ErrorKind::NotFound, &["\"b\""]);
    Ok(())
}

#[tokio::test]
async fn workers_are_listed_with_what_they_have_and_do() -> Result<()> {
    let site = Site::new().await;
    let code = having!(lingers, linger).entity::<Tally>().group("b").group("a").max_steps(5);
    let busy = site.join("busy", code).await;
    let _unnamed = having!(echo).connect(site.proxy.url()).await?;
    site.start("a", lingers, false).await?;
    site.world.noted("began on busy").await;
    let [first, second] = &site.workers().await?[..] else { panic!() };
    assert_eq!((&*first.name, first.running_steps, first.max_steps), ("busy", 1, 5));
    assert_eq!(first.functions, [("lingers".into(), 1)]);
    assert_eq!(
        [&first.groups[..], &first.steps, &first.entities].concat(),
        ["a", "b", "linger", "Tally"]
    );
    assert!(second.name.ends_with(&format!(":{}", std::process::id())), "{}", second.name);
    drop(busy);
    site.has_workers(&[&second.name]).await;
    Ok(())
}

#[tokio::test]
async fn an_entity_by_name_fails_a_wrong_operation_or_input_and_does_not_park() -> Result<()> {
    let site = Site::new().await;
    let _worker = site.join("w", having!().entity::<Tally>()).await;
    let tally = site.entity("Tally", "a");
    assert_eq!(tally.ask::<u64>("add", 2).await?, 2);
    assert_error(tally.ask::<u64>("take", 1).await, ErrorKind::Invalid, &["no operation `take`"]);
    assert_error(tally.ask::<u64>("add", "one").await, ErrorKind::Invalid, &["`add`", "\"one\""]);
    assert_error(tally.ask::<()>("$delete", ()).await, ErrorKind::Invalid, &["not an operation"]);
    tokio::try_join!(biased; tally.send("add", "two"), tally.send("add", 3))?;
    let status = tally.status::<Value>().await?;
    assert_eq!((status.state, status.parked), (Some(json!({"sum": 5})), None));
    assert_mentions(&status.last_error.unwrap(), &["`add`", "\"two\""]);
    assert_eq!(site.entity_keys_by_name("Tally", None, 10).await?, ["a"]);
    tally.delete().await?;
    assert_eq!(tally.status::<Value>().await?.state, None);
    for name in ["", "a/b", "$schedule"] {
        assert_error(site.entity(name, "a").send("add", 1).await, ErrorKind::Invalid, &["type"]);
    }
    Ok(())
}

/// Returns the status code.
async fn post(url: &str, body: &str) -> Result<u16> {
    let (host, path) = url.strip_prefix("http://").and_then(|rest| rest.split_once('/')).unwrap();
    let head = format!(
        "POST /{path} HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let (mut stream, mut answer) = (TcpStream::connect(host).await?, String::new());
    stream.write_all((head + body).as_bytes()).await?;
    stream.read_to_string(&mut answer).await?;
    Ok(answer[9..12].parse()?)
}

#[tokio::test]
async fn a_webhook_of_a_run_on_a_worker_settles_its_own_promise_once() -> Result<()> {
    #[perdure::function]
    async fn hooked(cx: Context) -> Result<[u32; 2]> {
        let [a, b] = [cx.webhook::<u32>().await?, cx.webhook().await?];
        cx.publish([&a.url, &b.url]);
        Ok([a.promise.await?, b.promise.await?])
    }
    let site = Site::new().await;
    for namespace in ["default", "shop"] {
        let join = || having!(hooked).connect(site.proxy.url()).namespace(namespace);
        let client = Client::connect(site.proxy.url()).namespace(namespace).await?;
        let (first, run) = (join().await?, client.start("a", hooked, ()).await?);
        let [a, b] = run.follow::<[String; 2]>().next().await?.unwrap();
        assert_eq!(post(&a, "\"text\"").await?, 400);
        first.shutdown().await?;
        assert_eq!([post(&b, "2").await?, post(&b, "2").await?], [204, 204]);
        assert_eq!([post(&b, "3").await?, post(&a, "1").await?], [409, 204]);
        let _second = join().await?;
        assert_eq!(run.result().await?, [1, 2]);
    }
    Ok(())
}

#[tokio::test]
async fn a_servers_backup_has_every_namespace_and_opens_as_an_embedded_engine() -> Result<()> {
    let (site, copy) = (Site::new().await, World::new());
    let shop = Client::connect(site.proxy.url()).namespace("shop").await?;
    for client in [&*site, &shop] {
        client.start("a", one_note, noise(0, 1 << 20)).await?;
    }
    let (sender, pieces) = std::sync::mpsc::channel();
    site.backup_with_progress(&copy.directory, move |bytes| sender.send(bytes).unwrap()).await?;
    assert!(pieces.try_iter().sum::<u64>() > 2 << 20);
    offline::verify(&copy.directory, || {})?;
    let builder = crate::with!(one_note, note).state(copy.outside.clone());
    let engine = builder.open(&copy.directory).await?;
    for client in [engine.client(), engine.namespace("shop")?] {
        assert!(client.result::<String>("a").await? == noise(0, 1 << 20));
    }

    site.stop();
    let missed = World::new();
    assert_error(site.backup(&missed.directory).await, ErrorKind::Unavailable, &["127.0.0.1"]);
    assert!(files_of(missed.directory.path()).is_empty());
    Ok(())
}

//! URLs with which anyone can settle one promise, and do nothing else.

use perdure::Client;
use perdure::server::{Scope, Token};
use serde_json::json;

use crate::app::{self, hooked};
use crate::site::{Site, options};

/// With a token, which no request here shows.
async fn guarded() -> Site {
    Site::with(options().token(Token::new("a-secret-of-the-test", Scope::Admin))).await
}

async fn paths(base: &str, client: &Client, id: &str) -> [String; 2] {
    client.start(id, hooked, ()).await.unwrap();
    let urls: [String; 2] = client.follow(id).next().await.unwrap().unwrap();
    urls.map(|url| url.strip_prefix(base).unwrap().into())
}

#[tokio::test]
async fn a_url_settles_its_own_promise_once() {
    let site = guarded().await;
    let client = site.engine.namespace("shop").unwrap();
    let connect = app::builder().split().1.connect(site.url()).namespace("shop");
    let _worker = connect.token("a-secret-of-the-test").await.unwrap();
    let [first, second] = paths(site.url(), &client, "order").await;
    paths(site.url(), &site.engine, "order").await;

    let from_afar = [("origin", "https://pay.example"), ("host", "hooks.example")];
    site.ask_with(&from_afar, &format!("POST {second} 2")).await.expect_done();
    site.ask(&format!("POST {second} 2")).await.expect_done();
    site.ask(&format!("POST {second} 3")).await.expect_refusal(409, "already settled");
    site.ask(&format!("GET {first}")).await.expect_refusal(405, "GET");
    site.ask(&format!("POST {first}?source=test 1")).await.expect_done();
    assert_eq!(client.result::<(u64, u64)>("order").await.unwrap(), (1, 2));
    site.ask(&format!("POST {first} 1")).await.expect_done();
    assert_eq!(site.engine.status("order").await.unwrap().pending_count, 2);
}

#[tokio::test]
async fn a_wrong_value_leaves_the_promise_open_and_tells_nothing() {
    let site = guarded().await;
    let [first, second] = paths(site.url(), &site.engine, "order-77").await;
    let refused =
        site.ask(&format!("POST {first} \"one\"")).await.expect_refusal(400, "wrong type");
    site.ask(&format!("POST {first} one=1")).await.expect_refusal(400, "not JSON");
    site.ask(&format!("POST {first} 4242")).await.expect_done();
    let settled = site.ask(&format!("POST {first} 5")).await.expect_refusal(409, "settled");
    for private in ["order-77", "hooked", "4242"] {
        assert!(!format!("{refused}{settled}").contains(private), "{refused}{settled}");
    }
    let status = format!("{:?}", site.engine.status("order-77").await.unwrap());
    assert!([&first, &second].iter().all(|path| !status.contains(&path[7..39])), "{status}");
    site.ask(&format!("POST {second} 2")).await.expect_done();
    assert_eq!(site.engine.result::<(u64, u64)>("order-77").await.unwrap(), (4242, 2));
}

#[tokio::test]
async fn every_other_url_gets_the_same_answer_and_changes_nothing() {
    let site = guarded().await;
    let [real, _] = paths(site.url(), &site.engine, "a").await;
    paths(site.url(), &site.engine, "b").await;
    site.engine.run("c", app::twice, 1).await.unwrap();
    site.engine.start("d", app::collect, ()).await.unwrap();
    site.engine.promise::<u64>("e").await.unwrap();
    site.engine.start("f", hooked, ()).after(std::time::Duration::from_secs(9999)).await.unwrap();

    let mut guesses = vec!["/hooks/x".into(), format!("{real}00"), real[..real.len() - 2].into()];
    for at in "/hooks/".len()..real.len() {
        let digit = if &real[at..=at] == "1" { "2" } else { "1" };
        guesses.push([&real[..at], digit, &real[at + 1..]].concat());
    }
    // The right secret, at runs in every stage and at one that does not exist.
    guesses.extend(
        ["b", "c", "d", "e", "f", "z"].map(|id| format!("{}00{}00", &real[..39], hex::encode(id))),
    );
    let unknown =
        json!({ "error": { "kind": "not_found", "message": "no promise waits at this address" } });
    for guess in guesses {
        let reply = site.ask(&format!("POST {guess} 1")).await;
        assert_eq!((reply.status, &reply.body), (404, &unknown), "{guess}");
    }
    for id in ["a", "b"] {
        let status = site.engine.status(id).await.unwrap();
        assert_eq!(
            (status.pending_count, status.unread_signals, status.last_refusal),
            (2, 0, None)
        );
    }
}

#[tokio::test]
async fn urls_begin_with_the_public_url() {
    let site =
        Site::of(app::builder().public_url("https://shop.example/perdure/"), options()).await;
    let [path, _] = paths("https://shop.example/perdure", &site.engine, "a").await;
    site.ask(&format!("POST {path} 1")).await.expect_done();
}

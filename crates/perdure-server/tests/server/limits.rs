//! The stated limits on size, nesting, connections and slow senders.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use perdure::{Client, ErrorKind};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::native::open;
use crate::site::{Reply, Site, assert_error, options, rest_of, until};

const BRIEF: Duration = Duration::from_millis(500);

fn head(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n")
}

#[track_caller]
fn assert_answer(answer: String, status: u16, words: &str) {
    assert!(
        answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(words),
        "{answer}"
    );
}

async fn connect_http2(site: &Site) -> SendRequest<Full<Bytes>> {
    let io = TokioIo::new(site.connect().await);
    let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn get(site: &Site, sender: &mut SendRequest<Full<Bytes>>, path: &str) -> Reply {
    let request = Request::get(format!("{}{path}", site.url())).body(Full::default());
    Reply::read(sender.send_request(request.unwrap()).await.unwrap()).await
}

#[tokio::test]
async fn a_body_over_the_limit_is_refused_before_it_comes() {
    let site = Site::new().await;
    assert_answer(site.raw(head("/v1/runs", 65 << 20)).await, 413, "the limit is 67174400 bytes");
    assert_answer(
        site.raw(head("/hooks/x", (1 << 20) + 1)).await,
        413,
        "the limit is 1048576 bytes",
    );
    let chunked = "POST /hooks/x HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n";
    let chunk = "1".repeat((1 << 20) + 1);
    assert_answer(site.raw(format!("{chunked}fffffff\r\n{chunk}")).await, 413, "1048576");
    let huge_head = format!("GET /ready HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(200 << 10));
    assert!(!site.raw(huge_head).await.contains("200 OK"));
}

#[tokio::test]
async fn a_payload_may_be_as_large_as_its_limit() {
    let site = Site::new().await;
    let string = |length: usize| format!("\"{}\"", "x".repeat(length - 2));
    let send = async |length| {
        site.send("POST", "/v1/promises/p/resolve", &[], string(length).as_bytes()).await
    };
    send((64 << 20) + 1).await.expect_refusal(400, "64 MiB");
    send(64 << 20).await.expect_done();
}

#[tokio::test]
async fn deep_nesting_is_refused() {
    let site = Site::new().await;
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for depth in [128, 1_000_000] {
        let run = format!(r#"POST /v1/runs {{"function": "f", "input": {}}}"#, nested(depth));
        site.ask(&run).await.expect_refusal(400, "128");
        for verb in ["resolve", "reject"] {
            site.ask(&format!("POST /v1/promises/p/{verb} {}", nested(depth)))
                .await
                .expect_refusal(400, "128");
        }
    }
    site.ask(&format!("POST /v1/promises/p/resolve {}", nested(127))).await.expect_done();
    site.engine.result::<serde_json::Value>("p").await.unwrap();
}

#[tokio::test]
async fn a_refusal_does_not_repeat_a_large_body() {
    let site = Site::new().await;
    let run = json!({ "function": "twice", "after": "é".repeat(100_000) });
    let refused =
        site.ask(&format!("POST /v1/runs {run}")).await.expect_refusal(400, "with its unit");
    assert!(refused.to_string().len() < 4096);
}

#[tokio::test]
async fn stalled_webhooks_take_no_room_from_other_requests() {
    let site = Site::with(options().read_timeout(Duration::from_secs(600))).await;
    let (mut stalled, large) = (Vec::new(), "1".repeat(1 << 20));
    for _ in 0..33 {
        let mut stream = site.connect().await;
        let _ = stream.write_all((head("/hooks/x", 1 << 20) + &large[1..]).as_bytes()).await;
        stalled.push(Box::pin(rest_of(stream)));
    }
    // The one that finds no room is answered, or reset for what it has left unread.
    let (answer, _, stalled) = futures_util::future::select_all(stalled).await;
    assert!(answer.is_empty() || answer.contains("limit of 32 MiB"), "{answer}");
    site.ask(&format!("POST /v1/promises/p/resolve {large}{large}")).await.expect_done();
    site.ask("POST /hooks/x 1").await.expect_refusal(404, "no promise");
    drop(stalled);
}

#[tokio::test]
async fn connections_past_the_limit_are_told_so() {
    let site =
        Site::with(options().max_connections(2).read_timeout(Duration::from_secs(600))).await;
    let seated = (site.client().await, site.client().await);
    let refused = site.ask("GET /v1/runs").await;
    assert_eq!(refused.headers["retry-after"], "1");
    refused.expect_refusal(503, "limit of 2 connections");
    get(&site, &mut connect_http2(&site).await, "/v1/runs").await.expect_refusal(503, "limit of 2");
    assert_error(
        Client::connect(site.url()).await,
        ErrorKind::Unavailable,
        "limit of 2 connections",
    );
    seated.0.metrics().await.unwrap();
    drop(seated);
    until("a seat", async || site.ask("GET /ready").await.status == 200).await;
}

#[tokio::test]
async fn slow_and_idle_connections_are_closed() {
    let site = Site::with(options().read_timeout(BRIEF)).await;
    let drip = async |start: String| {
        let mut stream = site.connect().await;
        stream.write_all(start.as_bytes()).await.unwrap();
        until("a dripping sender to be dropped", async || stream.write_all(b" ").await.is_err())
            .await;
    };
    let (silent, idle, stalled, ..) = tokio::join!(
        site.raw(""),
        site.raw("GET /ready HTTP/1.1\r\nhost: localhost\r\n\r\n"),
        site.raw(head("/v1/runs", 100) + "{"),
        site.raw("GET /ready HTTP/1.1\r\nhost: loc"),
        site.raw("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
        drip("GET /ready HTTP/1.1\r\nx: x".into()),
        drip(head("/v1/runs", 1 << 20)),
        async { crate::native::until_closed(open(&site, "worker", &[]).await).await },
    );
    assert_eq!(silent, "");
    assert_answer(idle, 200, "ready");
    assert_answer(stalled, 408, "16 KiB a second");
}

#[tokio::test]
async fn http2_may_wait_for_long_but_not_be_idle() {
    let site = Site::with(options().read_timeout(BRIEF)).await;
    site.start("open", "collect").await;
    let (mut sender, path) = (connect_http2(&site).await, "/v1/runs/open/result?wait=1200ms");
    let line = format!("GET {path}");
    let replies = tokio::join!(get(&site, &mut sender, path), site.ask(&line));
    assert_eq!((replies.0.status, replies.1.status), (202, 202));
    until("the idle connection to end", async || sender.is_closed()).await;
}

#[tokio::test]
async fn half_a_surrogate_pair_is_refused_and_a_whole_one_kept() {
    let site = Site::new().await;
    site.ask(r#"POST /v1/promises/p/resolve ["\\", "[\ud83d"]"#).await.expect_refusal(400, "JSON");
    site.ask(r#"POST /v1/promises/p/resolve ["\\", "[\ud83d\ude00"]"#).await.expect_done();
    site.ask("GET /v1/runs/p").await.is(200, serde_json::json!({ "result": ["\\", "[😀"] }));
}

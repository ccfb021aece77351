//! Which stream gets which message, and when.

use super::*;
use crate::site::until;

#[tokio::test]
async fn messages_wait_for_a_stream() {
    let site = Site::new().await;
    site.create(targeted("tâche 🙂")).await;
    site.create(plain("é")).await;
    for _ in 0..2 {
        site.listen("é", "poll://uni@clients/à b").await.ok();
    }
    site.resolve("é", json!("ü")).await;
    site.poll("clients/other").await.expect_silence().await;
    let mut client = site.poll("clients/%C3%A0%20b").await;
    let news = json!({"kind": "unblock", "head": {}, "data": {"promise": site.promise("é").await}});
    assert_eq!(client.next().await, news);
    client.expect_silence().await;
    site.poll("workers/p").await.expect_offer("tâche 🙂", 0).await;
    // That stream has ended with the offer unanswered.
    site.poll("workers/q").await.expect_offer("tâche 🙂", 0).await;
}

#[tokio::test]
async fn an_address_prefers_or_requires_its_process() {
    let site = Site::new().await;
    let (mut old, mut p, mut q) =
        (site.poll("workers/p").await, site.poll("workers/p").await, site.poll("workers/q").await);
    site.create(call("only", "poll://uni@workers/r", "work", json!([]))).await;
    for id in ["1", "2", "3"] {
        site.create(call(id, "poll://any@workers/q", "work", json!([]))).await;
        q.expect_offer(id, 0).await;
    }
    // The process that has the fewest unanswered offers is next.
    site.create(call("any", "poll://any@workers/gone", "work", json!([]))).await;
    let is_on_p = p.within(Duration::from_secs(1)).await.is_some();
    assert!(is_on_p || q.next().await["data"]["task"]["id"] == "any");
    old.expect_silence().await;
    site.poll("workers/r").await.expect_offer("only", 0).await;
}

#[tokio::test]
async fn a_released_task_goes_to_another_process_and_then_waits() {
    let site = Site::new().await;
    let mut streams = [("p", site.poll("workers/p").await), ("q", site.poll("workers/q").await)];
    site.create(call("t", "poll://any@workers/p", "work", json!([]))).await;
    let began = std::time::Instant::now();
    for version in 0..8 {
        let (pid, stream) = &mut streams[version as usize % 2];
        stream.expect_offer("t", version).await;
        site.acquire("t", version, pid, 600_000).await.ok();
        site.op("task.release", json!({"id": "t", "version": version + 1})).await.ok();
    }
    assert!(began.elapsed() >= Duration::from_millis(600), "the pair spins");
}

#[tokio::test]
async fn a_delayed_task_is_offered_at_its_time() {
    let site = Site::new().await;
    let (mut stream, time) = (site.poll("workers/p").await, now() + 400);
    let tags = json!({"resonate:target": WORKERS, "resonate:delay": time.to_string()});
    site.create(json!({"id": "t", "timeoutAt": NEVER, "tags": tags})).await;
    stream.expect_offer("t", 0).await;
    assert!(now() >= time);
}

#[tokio::test]
async fn a_stream_outlasts_the_limit_on_idle_connections() {
    let site = Site::with(options().read_timeout(Duration::from_millis(100))).await;
    let mut stream = site.poll("workers/p").await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    site.create(targeted("t")).await;
    stream.expect_offer("t", 0).await;
    site.until("/v1/workers", json!({"workers": [{"name": "p", "groups": ["workers"]}]})).await;
    drop(stream);
    until("it to leave", async || site.engine.workers().await.unwrap().is_empty()).await;
}

#[tokio::test]
async fn an_sdk_is_left_to_close_its_idle_connection() {
    let site = Site::with(options().read_timeout(Duration::from_millis(100))).await;
    let io = hyper_util::rt::TokioIo::new(site.connect().await);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await.unwrap();
    tokio::spawn(connection);
    for _ in 0..2 {
        let body = envelope("promise.create", plain("a")).to_string();
        let request = http::Request::post("/").header("host", "localhost").body(body).unwrap();
        crate::site::Reply::read(sender.send_request(request).await.unwrap())
            .await
            .is(200, json!({}));
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

#[tokio::test]
async fn a_task_that_went_back_to_a_frozen_process_is_offered_to_a_newcomer() {
    let site = Site::new().await;
    let mut frozen = site.poll("workers/frozen").await;
    site.create(targeted("t")).await;
    frozen.expect_offer("t", 0).await;
    site.acquire("t", 0, "frozen", 1).await.ok();
    frozen.expect_offer("t", 1).await;
    site.poll("workers/new").await.expect_offer("t", 1).await;
}

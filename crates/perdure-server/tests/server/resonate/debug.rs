//! The operations that only a server for tests has.

use super::*;

#[tokio::test]
async fn a_server_with_a_store_refuses_them() {
    let site = Site::new().await;
    for kind in ["start", "stop", "reset", "tick", "snap"] {
        site.op(&format!("debug.{kind}"), json!({"time": 1})).await.refuses(403, "--testing");
    }
    let mut request = envelope("promise.create", plain("a"));
    request["head"]["resonate:debug_time"] = json!(1);
    site.post(&[], request).await.refuses(403, "--testing");
    site.op("promise.get", json!({"id": "a"})).await.refuses(404, "");
}

#[tokio::test]
async fn a_test_owns_the_clock_and_sees_everything() {
    let site = Site::for_tests().await;
    let at = async |time: u64, kind, data| {
        let mut request = envelope(kind, data);
        request["head"]["resonate:debug_time"] = json!(time);
        site.post(&[], request).await
    };
    let snap = async || site.op("debug.snap", json!({})).await;
    let mut stream = site.poll("workers/p").await;
    site.op("debug.start", json!({})).await.ok();
    at(10, "promise.create", json!({"id": "a", "timeoutAt": 100}))
        .await
        .is(200, json!({"promise": {"createdAt": 10}}));
    at(10, "promise.create", json!({"id": "b", "timeoutAt": 200})).await.ok();
    at(20, "promise.register_listener", json!({"awaited": "a", "address": "poll://uni@workers/p"}))
        .await
        .ok();
    at(
        20,
        "task.create",
        json!({"pid": "p", "ttl": 500, "action": envelope("promise.create", targeted("t"))}),
    )
    .await
    .ok();
    at(20, "promise.register_callback", json!({"awaited": "a", "awaiter": "t"})).await.ok();
    snap().await.is(
        200,
        json!({
            "promises": [{"id": "a", "state": "pending"}, {"id": "b"}, {"id": "t"}],
            "promiseTimeouts": [{"id": "a", "timeout": 100}, {"id": "b"}, {"id": "t"}],
            "callbacks": [{"awaiter": "t", "awaited": "a"}],
            "listeners": [{"id": "a", "address": "poll://uni@workers/p"}],
            "tasks": [{"id": "t", "state": "acquired"}],
            "taskTimeouts": [{"id": "t", "type": 1, "timeout": 520}],
            "messages": [],
        }),
    );
    // A deadline counts as soon as a request touches its promise, and stays when the clock goes back.
    at(200, "task.suspend", suspension("t", 1, &["b"])).await.is(300, json!({}));
    at(0, "promise.get", json!({"id": "b"}))
        .await
        .is(200, json!({"promise": {"state": "rejected_timedout"}}));
    at(30, "task.suspend", suspension("t", 1, &["a"])).await.ok();
    site.op("debug.tick", json!({"time": 100})).await.is(200, json!([]));
    let messages = json!([{"address": WORKERS, "message": {"kind": "execute"}}, {"message": {"kind": "unblock"}}]);
    snap().await.is(200, json!({"messages": messages, "callbacks": [], "listeners": []}));
    stream.expect_silence().await;
    site.op("debug.stop", json!({})).await.ok();
    assert_eq!(stream.next().await["kind"], "unblock");
    stream.expect_offer("t", 1).await;

    site.listen("t", "poll://uni@workers/p").await.ok();
    site.op(
        "schedule.create",
        json!({"id": "s", "cron": "@daily", "promiseId": "p", "promiseTimeout": 1}),
    )
    .await
    .ok();
    site.engine.run("a", app::twice, 1).await.unwrap();
    site.op("debug.reset", json!({})).await.ok();
    snap().await.is(200, json!({"promises": [], "tasks": [], "messages": []}));
    site.op("schedule.search", json!({})).await.is(200, json!({"schedules": []}));
    site.ask("GET /v1/runs").await.is(200, json!({"runs": []}));
    stream.expect_silence().await;
}

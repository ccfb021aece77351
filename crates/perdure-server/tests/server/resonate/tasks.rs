//! Tasks: versions, leases, fences and suspensions.

use futures_util::future::join_all;

use super::*;
use crate::site::until;

fn preloaded(data: &Value) -> Vec<(&str, Value)> {
    let promises = data["preload"].as_array().unwrap().iter();
    promises.map(|promise| (promise["id"].as_str().unwrap(), decoded(&promise["value"]))).collect()
}

#[tokio::test]
async fn one_of_many_acquires_a_task_and_the_others_are_fenced() {
    let site = Site::new().await;
    site.create(targeted("t")).await;
    let tries = join_all((0..20).map(|_| site.acquire("t", 0, "p", 600_000))).await;
    let mut statuses: Vec<u16> = tries.iter().map(|answer| answer.status).collect();
    statuses.sort();
    assert_eq!(statuses, [&[200][..], &[409; 19]].concat());
    site.op("task.release", json!({"id": "t", "version": 1})).await.ok();
    site.acquire("t", 1, "q", 7_000_000).await.ok();

    let stale = [
        ("task.fence", fenced("t", 1, "promise.create", local("t:1"))),
        ("task.fulfill", fenced("t", 1, "promise.settle", resolution("t", json!(1)))),
        ("task.suspend", suspension("t", 1, &["t:1"])),
        ("task.release", json!({"id": "t", "version": 1})),
    ];
    for (kind, data) in stale {
        site.op(kind, data.clone()).await.refuses(409, "acquired by \"q\", at version 2");
        let unknown = serde_json::from_str(&data.to_string().replace("\"t\"", "\"u\"")).unwrap();
        site.op(kind, unknown).await.refuses(404, "task");
    }
    site.op("promise.get", json!({"id": "t:1"})).await.refuses(404, "");
    site.expect_task("t", json!({"state": "acquired", "version": 2, "pid": "q", "ttl": 7_000_000}))
        .await;
    let missing = fenced("t", 2, "promise.settle", resolution("t:1", json!(1)));
    site.op("task.fence", missing).await.is(200, json!({"action": {"head": {"status": 404}}}));
    site.fulfil("t", 2, json!(1)).await.is(200, json!({"promise": {"state": "resolved"}}));
    site.fulfil("t", 2, json!(1)).await.refuses(409, "fulfilled");
}

#[tokio::test]
async fn creating_a_task_again_follows_its_state() {
    let site = Site::new().await;
    let again = async |id| {
        site.op(
            "task.create",
            json!({"pid": "q", "ttl": 600_000, "action": envelope("promise.create", targeted(id))}),
        )
        .await
    };
    site.create(plain("plain")).await;
    again("plain").await.refuses(422, "no target");
    site.create(targeted("t")).await;
    again("t").await.is(200, json!({"task": {"state": "acquired", "version": 1}}));
    again("t").await.refuses(409, "acquired");
    site.resolve("t", json!(1)).await;
    again("t")
        .await
        .is(200, json!({"task": {"state": "fulfilled"}, "promise": {"state": "resolved"}}));
}

#[tokio::test]
async fn a_suspended_task_is_offered_when_any_awaited_promise_settles() {
    let mut site = Site::new().await;
    site.begin("t").await;
    site.step("t", 1, "t:1", json!("one")).await;
    // The children with roots of their own are in other partitions.
    for child in ["t:2", "own", "never awaited"] {
        site.make("t", 1, plain(child)).await;
    }
    site.create(plain("foreign")).await;
    site.op("task.suspend", suspension("t", 1, &["t:1", "absent"])).await.refuses(422, "absent");
    let declined =
        site.op("task.suspend", suspension("t", 1, &["t:2", "t:1"])).await.is(300, json!({}));
    assert_eq!(preloaded(&declined), [("t:1", json!("one"))]);

    let mut awaited = vec!["t:2", "own", "foreign"];
    for version in 1..=3 {
        site.op("task.suspend", suspension("t", version, &[&awaited[..], &awaited[..]].concat()))
            .await
            .ok();
        site = site.restart(app::builder()).await;
        let mut stream = site.poll("workers/p").await;
        site.resolve("never awaited", json!(0)).await;
        site.expect_task("t", json!({"state": "suspended", "resumes": 0})).await;
        let id = awaited.pop().unwrap();
        site.resolve(id, json!(version)).await;
        stream.expect_offer("t", version).await;
        site.expect_task("t", json!({"state": "pending", "resumes": 1})).await;
        let acquired = site.acquire("t", version, "p", 600_000).await.ok();
        assert_eq!(preloaded(&acquired).last(), Some(&(id, json!(version))));
        assert_eq!(acquired["preload"][0], site.promise("t:1").await);
    }
}

#[tokio::test]
async fn a_callback_counts_a_resume() {
    let site = Site::new().await;
    let register = async |awaited, awaiter| {
        site.op("promise.register_callback", json!({"awaited": awaited, "awaiter": awaiter})).await
    };
    register("a", "t").await.refuses(404, "\"a\"");
    site.create(plain("a")).await;
    register("a", "t").await.refuses(422, "\"t\"");
    site.create(plain("b")).await;
    register("a", "b").await.refuses(422, "no target");
    site.begin("t").await;
    for _ in 0..2 {
        register("a", "t").await.is(200, json!({"promise": {"id": "a", "state": "pending"}}));
    }
    site.resolve("a", json!(1)).await;
    register("a", "t").await.is(200, json!({"promise": {"state": "resolved"}}));
    site.expect_task("t", json!({"state": "acquired", "resumes": 1})).await;
    site.op("task.suspend", suspension("t", 1, &["a"])).await.is(300, json!({}));
    site.expect_task("t", json!({"state": "acquired", "resumes": 0})).await;
}

#[tokio::test]
async fn a_lease_lasts_while_its_holder_beats_and_begins_anew_after_a_restart() {
    let site = Site::for_tests().await;
    let at = async |time: u64, kind, data| {
        let mut request = envelope(kind, data);
        request["head"]["resonate:debug_time"] = json!(time);
        site.post(&[], request).await.ok()
    };
    let tick =
        async |time: u64| site.op("debug.tick", json!({"time": time})).await.is(200, json!([]));
    let beat = |pid, version| json!({"pid": pid, "tasks": [{"id": "t", "version": version}, {"id": "u", "version": 1}]});
    site.op("debug.start", json!({})).await.ok();
    at(0, "promise.create", targeted("t")).await;
    at(0, "task.acquire", json!({"id": "t", "version": 0, "pid": "p", "ttl": 100})).await;
    at(90, "task.heartbeat", beat("p", 1)).await;
    at(150, "task.heartbeat", beat("q", 1)).await;
    at(150, "task.heartbeat", beat("p", 2)).await;
    tick(189).await;
    site.expect_task("t", json!({"state": "acquired"})).await;
    tick(190).await;
    site.expect_task("t", json!({"state": "pending", "version": 1})).await;

    let site = Site::new().await;
    site.create(targeted("leased")).await;
    site.acquire("leased", 0, "p", 1500).await.ok();
    site.create(targeted("pending")).await;
    let site = site.restart(app::builder()).await;
    let mut stream = site.poll("workers/p").await;
    let mut offers =
        [stream.next().await, stream.next().await].map(|offer| offer["data"]["task"].to_string());
    offers.sort();
    assert_eq!(offers, [r#"{"id":"leased","version":1}"#, r#"{"id":"pending","version":0}"#]);
}

#[tokio::test]
async fn a_halted_task_is_offered_to_nobody_until_it_continues() {
    let site = Site::new().await;
    let mut stream = site.poll("workers/p").await;
    let id = json!({"id": "t"});
    site.begin("t").await;
    site.op("task.continue", id.clone()).await.refuses(409, "acquired");
    site.make("t", 1, plain("t:1")).await;
    site.op("task.suspend", suspension("t", 1, &["t:1"])).await.ok();
    for _ in 0..2 {
        site.op("task.halt", id.clone()).await.ok();
    }
    site.resolve("t:1", json!(1)).await;
    site.expect_task("t", json!({"state": "halted", "resumes": 1})).await;
    site.acquire("t", 1, "p", 1000).await.refuses(409, "halted");
    stream.expect_silence().await;
    site.op("task.continue", id.clone()).await.ok();
    stream.expect_offer("t", 1).await;
    site.resolve("t", json!(1)).await;
    site.op("task.halt", id).await.refuses(409, "fulfilled");
}

#[tokio::test]
async fn a_task_replays_from_its_journal_after_retention_has_removed_its_steps() {
    let site =
        Site::of(app::builder().accept_workers().retention(Duration::from_millis(1)), options())
            .await;
    site.begin("t").await;
    // It is past what a task is usually given.
    let large = json!("x".repeat(17 << 20));
    site.step("t", 1, "t:0", large.clone()).await;
    site.step("t", 1, "t:1", json!("paid")).await;
    site.create(plain("made before")).await;
    site.resolve("made before", json!("yes")).await;
    site.make("t", 1, plain("made before")).await;
    site.engine.checkpoint().await.unwrap();
    until("its removal", async || site.op("promise.get", json!({"id": "t:1"})).await.status == 404)
        .await;
    site.op("task.release", json!({"id": "t", "version": 1})).await.ok();
    let acquired = site.acquire("t", 1, "p", 1000).await.ok();
    assert!(
        preloaded(&acquired)
            == [("t:0", large), ("t:1", json!("paid")), ("made before", json!("yes"))]
    );
}

#[tokio::test]
async fn a_large_input_is_not_copied_to_each_waiter() {
    let site = Site::new().await;
    site.create(
        json!({"id": "p", "timeoutAt": NEVER, "param": encoded(json!("x".repeat(500_000)))}),
    )
    .await;
    for task in ["a", "b", "c"] {
        site.begin(task).await;
        site.op("task.suspend", suspension(task, 1, &["p"])).await.ok();
    }
    let before = site.engine.metrics().await.unwrap().log_bytes;
    site.resolve("p", json!(1)).await;
    let acquired = site.acquire("c", 1, "p", 1000).await.ok();
    assert_eq!(
        (preloaded(&acquired), &acquired["preload"][0]["param"]),
        (vec![("p", json!(1))], &json!({}))
    );
    assert!(site.engine.metrics().await.unwrap().log_bytes < before + 500_000);
}

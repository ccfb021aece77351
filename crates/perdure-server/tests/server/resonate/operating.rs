//! The protocol's runs, as an operator sees and handles them.

use perdure::{ErrorKind, Filter, JournalEntry};

use super::*;
use crate::site::assert_error;

#[tokio::test]
async fn lists_and_statuses_show_a_tree_of_calls() {
    let site = Site::new().await;
    site.begin("order").await;
    site.step("order", 1, "order:1", json!({"paid": true})).await;
    site.make("order", 1, call("order:2", "poll://any@shipping", "ship", json!([1]))).await;
    site.make("order", 1, json!({"id": "order:3", "timeoutAt": NEVER, "tags": {"team": "red"}}))
        .await;
    for _ in 0..2 {
        let page = site.engine.list(&Filter::new()).await.unwrap();
        let mut rows: Vec<_> = page
            .runs
            .iter()
            .map(|run| format!("{} {} {:?}", run.id, run.function, run.stage))
            .collect();
        rows.sort();
        assert_eq!(rows, ["order work Running", "order:2 ship Running", "order:3  Pending"]);
        for (filter, count) in [
            (Filter::new(), 3),
            (Filter::new().id_prefix("order:"), 2),
            (Filter::new().tag("team=red"), 1),
        ] {
            assert_eq!(site.engine.count(&filter).await.unwrap(), count);
        }
        site.engine.checkpoint().await.unwrap();
    }
    site.ask("GET /v1/runs/order")
        .await
        .is(200, json!({"calls": 3, "pending": [{"name": "order:2"}, {"name": "order:3"}]}));
    site.until(
        "/v1/runs/order:2",
        json!({"needs_worker": "no worker is connected at poll://any@shipping"}),
    )
    .await;
    site.ask("GET /v1/runs/order:3").await.is(200, json!({"stage": "pending"}));
    let entries = site.client().await.journal("order", None).await.unwrap().entries.into_iter();
    let entries = entries.filter_map(|entry| match entry {
        JournalEntry::Called { kind, target, .. } => Some(format!("{kind} {target}")),
        JournalEntry::Settled { result, .. } => result.ok(),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(entries),
        ["step order:1", r#"{"paid":true}"#, "function ship as order:2", "promise order:3"]
    );
    site.fulfil("order", 1, json!([1, 2])).await.ok();
    assert_eq!(site.client().await.result::<Vec<u8>>("order").await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn an_operator_settles_holds_and_stops_them() {
    let site = Site::new().await;
    let mut stream = site.poll("workers/p").await;
    for id in ["yes", "no"] {
        site.create(plain(id)).await;
    }
    site.ask("POST /v1/promises/yes/resolve true").await.expect_done();
    site.ask("POST /v1/promises/yes/resolve false").await.expect_refusal(409, "already");
    site.ask("POST /v1/promises/no/reject \"too dear\"").await.expect_done();
    assert_eq!(decoded(&site.promise("yes").await["value"]), true);
    assert!(has(
        &decoded(&site.promise("no").await["value"]),
        &json!({"__type": "error", "message": "too dear"})
    ));

    site.begin("t").await;
    site.engine.suspend("t").await.unwrap();
    site.fulfil("t", 1, json!(1)).await.refuses(409, "halted");
    site.engine.resume("t").await.unwrap();
    stream.expect_offer("t", 1).await;
    site.begin("u").await;
    let before = now();
    site.engine.cancel("t").await.unwrap();
    site.engine.terminate("u", "enough").await.unwrap();
    for id in ["t", "u"] {
        let promise = site.promise(id).await;
        assert!(
            promise["state"] == "rejected_canceled"
                && promise["settledAt"].as_u64() >= Some(before),
            "{promise}"
        );
    }
}

#[tokio::test]
async fn a_purge_removes_a_finished_tree_and_nothing_else() {
    let site = Site::new().await;
    site.begin("r").await;
    site.step("r", 1, "r:1", json!(1)).await;
    site.step("r", 1, "own root", json!(1)).await;
    site.make("r", 1, targeted("r:2")).await;
    site.make("r", 1, targeted("r:detached")).await;
    site.acquire("r:2", 0, "p", 600_000).await.ok();
    site.step("r:2", 1, "r:2.1", json!(1)).await;
    site.fulfil("r:2", 1, json!(1)).await.ok();
    site.create(plain("r.unrelated")).await;
    site.resolve("r.unrelated", json!(1)).await;
    assert_error(site.engine.purge("r").await, ErrorKind::Conflict, "not finished");
    site.fulfil("r", 1, json!(1)).await.ok();
    site.client().await.purge("r").await.unwrap();
    let left =
        json!({"promises": [{"id": "own root"}, {"id": "r.unrelated"}, {"id": "r:detached"}]});
    site.op("promise.search", json!({})).await.is(200, left);
    // A child of the purged run must not be taken for one of the new run.
    site.begin("r").await;
    site.make("r", 1, plain("r:1")).await;
    site.resolve("r:detached", json!(1)).await;
    site.ask("GET /v1/runs/r").await.is(200, json!({"calls": 1, "pending_count": 1}));
    site.still_serves_and_verifies().await;
}

#[tokio::test]
async fn an_id_that_is_used_again_gets_none_of_the_old_results() {
    let site = Site::new().await;
    site.begin("r").await;
    site.make("r", 1, local("r:1")).await;
    site.make("r", 1, targeted("r:2")).await;
    site.step("r", 1, "own root", json!("kept")).await;
    site.ask("GET /v1/runs/r").await.is(200, json!({"task": "acquired by \"p\", at version 1"}));
    site.engine.terminate("r", "to begin again").await.unwrap();
    site.engine.purge("r").await.unwrap();

    site.begin("r").await;
    let again = async |id: &str| {
        site.op(
            "task.fence",
            fenced("r", 1, "promise.create", json!({"id": id, "timeoutAt": NEVER - 1})),
        )
        .await
    };
    let fresh =
        json!({"action": {"data": {"promise": {"state": "pending", "timeoutAt": NEVER - 1}}}});
    again("r:1").await.is(200, fresh.clone());
    again("r:2").await.refuses(409, "earlier run");
    site.resolve("r:2", json!("old")).await;
    again("r:2").await.is(200, fresh);
    again("own root")
        .await
        .is(200, json!({"action": {"data": {"promise": {"state": "resolved"}}}}));
    site.still_serves_and_verifies().await;
}

#[tokio::test]
async fn a_native_promise_does_not_hide_the_protocols_from_an_operator() {
    let site = Site::new().await;
    site.ask("POST /v1/promises/approval/resolve 1").await.expect_done();
    site.create(plain("approval")).await;
    site.ask("POST /v1/promises/approval/resolve 2").await.expect_done();
    assert_eq!(decoded(&site.promise("approval").await["value"]), 2);
}

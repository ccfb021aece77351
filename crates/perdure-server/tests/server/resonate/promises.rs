//! Promises: their records, deadlines and searches.

use super::*;

#[tokio::test]
async fn a_promise_is_created_once_and_settles_once() {
    let site = Site::new().await;
    site.op("promise.get", json!({"id": "a"})).await.refuses(404, "\"a\"");
    site.op("promise.settle", resolution("a", json!(1))).await.refuses(404, "\"a\"");
    let first = site
        .create(
            json!({"id": "a", "timeoutAt": NEVER, "param": null, "tags": {"a": null}, "more": 1}),
        )
        .await;
    let created = first["createdAt"].as_u64().unwrap();
    let record = json!({"id": "a", "state": "pending", "param": {}, "value": {}, "tags": {}, "timeoutAt": NEVER, "createdAt": created});
    assert!(first == record && created.abs_diff(now()) < 60_000, "{first}");
    assert_eq!(site.create(targeted("a")).await, record);
    site.op("task.get", json!({"id": "a"})).await.refuses(404, "task");

    for state in ["resolved", "rejected", "rejected_canceled"] {
        site.create(plain(state)).await;
        let settle =
            json!({"id": state, "state": state, "value": encoded(json!({"message": "m"}))});
        let first =
            site.op("promise.settle", settle.clone()).await.is(200, json!({"promise": settle}));
        assert!(first["promise"]["settledAt"].as_u64() >= Some(created));
        assert_eq!(site.op("promise.settle", resolution(state, json!(2))).await.ok(), first);
        assert_eq!(site.promise(state).await, first["promise"]);
    }
}

#[tokio::test]
async fn values_and_tags_come_back_as_they_came() {
    let values = [
        json!({}),
        json!({"data": ""}),
        json!({"headers": {}}),
        json!({"headers": {}, "data": "bnVsbA=="}),
        json!({"headers": {"key": "ключ\n"}, "data": "not \"base64\" \u{0} 🙂"}),
        json!({"data": STANDARD.encode(" {\"a\" :\n1.50e3 } ")}),
        json!({"data": STANDARD.encode([0xff, 0, 1])}),
        // These decode to JSON, but are not what the encoder would give.
        json!({"data": "MQ"}),
        json!({"data": "MR=="}),
        json!({"data": STANDARD.encode("[".repeat(1000) + &"]".repeat(1000))}),
        encoded(json!("x".repeat(3 << 20))),
    ];
    let tags = json!({"": "", "a=b": "c\"\n", "é": "x".repeat(5000), "resonate:other": "1"});
    let mut site = Site::new().await;
    for is_stored in [false, true] {
        for (number, value) in values.iter().enumerate() {
            for state in ["resolved", "rejected"] {
                let id = format!("é \"{state}\" {number}");
                if !is_stored {
                    site.create(
                        json!({"id": id, "timeoutAt": NEVER, "param": value, "tags": tags}),
                    )
                    .await;
                    site.op("promise.settle", json!({"id": id, "state": state, "value": value}))
                        .await
                        .ok();
                }
                let found = site.promise(&id).await;
                assert!(
                    [&found["param"], &found["value"], &found["tags"]] == [value, value, &tags],
                    "{id}"
                );
            }
        }
        site = site.restart(app::builder()).await;
    }
}

#[tokio::test]
async fn a_deadline_rejects_a_promise_and_resolves_a_timer() {
    let site = Site::new().await;
    let mut stream = site.poll("workers/p").await;
    let timer = json!({"resonate:timer": "true", "resonate:target": WORKERS});
    for (state, tags) in [("rejected_timedout", json!({})), ("resolved", timer)] {
        let deadline = now() + 500;
        site.create(json!({"id": state, "timeoutAt": deadline, "tags": tags})).await;
        let listened = site.listen(state, "poll://uni@workers/p").await.ok();
        let ended = json!({"state": state, "value": {}, "settledAt": deadline});
        // A timer is offered to nobody, so the news is the first message.
        if listened["promise"]["state"] == "pending" {
            assert!(has(
                &stream.next().await,
                &json!({"kind": "unblock", "data": {"promise": ended}})
            ));
        }
        site.op("promise.settle", resolution(state, json!(1)))
            .await
            .is(200, json!({"promise": ended}));
    }
    let born = site
        .create(json!({"id": "late", "timeoutAt": 5, "tags": {"resonate:target": WORKERS}}))
        .await;
    assert!(
        has(&born, &json!({"state": "rejected_timedout", "createdAt": 5, "settledAt": 5})),
        "{born}"
    );
    site.expect_task("late", json!({"state": "fulfilled", "version": 0})).await;
    stream.expect_silence().await;
}

async fn search(site: &Site, kind: &str, mut filter: Value) -> Vec<String> {
    let mut ids = Vec::new();
    loop {
        let page = site.op(&format!("{kind}.search"), filter.clone()).await.ok();
        let rows = page[format!("{kind}s")].as_array().unwrap();
        assert!(!rows.is_empty() || filter.get("cursor").is_none(), "a cursor led to nothing");
        ids.extend(rows.iter().map(|row| row["id"].as_str().unwrap().to_owned()));
        let Some(cursor) = page.get("cursor") else { return ids };
        filter["cursor"] = cursor.clone();
    }
}

#[tokio::test]
async fn a_search_gives_each_match_once_in_the_order_of_ids() {
    let site = Site::new().await;
    site.engine.run("native", app::twice, 1).await.unwrap();
    site.begin("a").await;
    site.step("a", 1, "a:1", json!(1)).await;
    site.create(
        json!({"id": "a b", "timeoutAt": NEVER, "tags": {"team": "red", "resonate:origin": "o"}}),
    )
    .await;
    site.create(json!({"id": "b", "timeoutAt": 1, "tags": {"team": "red"}})).await;
    site.engine.checkpoint().await.unwrap();
    site.create(json!({"id": "a.0", "timeoutAt": NEVER, "tags": {"team": "red", "team=red": ""}}))
        .await;
    site.create(targeted("c")).await;
    site.resolve("a b", json!(1)).await;
    for limit in [1, 2, 100] {
        let find = async |kind, mut filter: Value| {
            filter["limit"] = json!(limit);
            search(&site, kind, filter).await
        };
        assert_eq!(find("promise", json!({})).await, ["a", "a b", "a.0", "a:1", "b", "c"]);
        assert_eq!(find("promise", json!({"state": "pending"})).await, ["a", "a.0", "c"]);
        assert_eq!(find("promise", json!({"state": "resolved"})).await, ["a b", "a:1"]);
        assert_eq!(find("promise", json!({"state": "rejected_timedout"})).await, ["b"]);
        assert!(find("promise", json!({"state": "rejected"})).await.is_empty());
        assert_eq!(find("promise", json!({"tags": {"team": "red"}})).await, ["a b", "a.0", "b"]);
        assert!(find("promise", json!({"tags": {"team": "red="}})).await.is_empty());
        assert_eq!(
            find("promise", json!({"tags": {"team": "red", "resonate:origin": "o"}})).await,
            ["a b"]
        );
        assert_eq!(find("promise", json!({"tags": {"resonate:scope": "local"}})).await, ["a:1"]);
        assert_eq!(find("task", json!({})).await, ["a", "c"]);
        assert_eq!(find("task", json!({"state": "acquired"})).await, ["a"]);
    }
}

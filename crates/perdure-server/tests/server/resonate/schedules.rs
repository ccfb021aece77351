//! Schedules of promises.

use super::*;

fn schedule(id: &str, cron: &str) -> Value {
    json!({
        "id": id, "cron": cron, "promiseId": "{{.id}}-{{.timestamp}}", "promiseTimeout": 90_000,
        "promiseParam": {"headers": {}, "data": "secret"}, "promiseTags": {"resonate:target": WORKERS, "team": id},
    })
}

#[tokio::test]
async fn a_schedule_is_created_once_found_and_deleted() {
    let site = Site::new().await;
    site.engine
        .schedule("native", perdure::Schedule::cron("0 0 1 1 *", "UTC"), app::twice, 1)
        .await
        .unwrap();
    let created = site
        .op("schedule.create", schedule("a", "@daily"))
        .await
        .is(200, json!({"schedule": schedule("a", "@daily")}));
    let [made, next] =
        ["createdAt", "nextRunAt"].map(|name| created["schedule"][name].as_u64().unwrap());
    assert_eq!(next, (made / 86_400_000 + 1) * 86_400_000);
    assert_eq!(site.op("schedule.create", schedule("a", "* * * * *")).await.ok(), created);
    assert_eq!(site.op("schedule.get", json!({"id": "a"})).await.ok(), created);
    site.op("schedule.create", schedule("b", "0/5 9 * * MON")).await.ok();
    let replaced =
        site.engine.schedule("a", perdure::Schedule::cron("@daily", "UTC"), app::twice, 1).await;
    assert!(replaced.unwrap_err().to_string().contains("Resonate"));
    site.op("schedule.create", schedule("c", "61 * * * *")).await.refuses(400, "not a cron line");
    site.op("schedule.create", schedule("native", "@daily")).await.refuses(409, "Perdure function");

    let search = async |filter| site.op("schedule.search", filter).await;
    search(json!({"limit": 1})).await.is(200, json!({"schedules": [{"id": "a"}], "cursor": "a"}));
    search(json!({"limit": 1, "cursor": "a"}))
        .await
        .is(200, json!({"schedules": [{"id": "b"}], "cursor": null}));
    search(json!({"tags": {"team": "b"}})).await.is(200, json!({"schedules": [{"id": "b"}]}));
    site.op("schedule.delete", json!({"id": "a"})).await.ok();
    for (kind, id) in [
        ("schedule.get", "a"),
        ("schedule.delete", "a"),
        ("schedule.get", "native"),
        ("schedule.delete", "native"),
    ] {
        site.op(kind, json!({"id": id})).await.refuses(404, "schedule");
    }
    assert_eq!(site.engine.schedules().await.unwrap(), ["b", "native"]);
}

#[tokio::test]
async fn a_schedule_makes_up_for_every_time_that_it_missed() {
    let site = Site::for_tests().await;
    site.op("debug.start", json!({})).await.ok();
    let mut create = envelope("schedule.create", schedule("s\"", "* * * * *"));
    create["head"]["resonate:debug_time"] = json!(60_000);
    site.post(&[], create)
        .await
        .is(200, json!({"schedule": {"createdAt": 60_000, "nextRunAt": 120_000}}));
    let last = 1500 * 60_000;
    site.op("debug.tick", json!({"time": last + 5})).await.is(200, json!([]));

    let snap = site.op("debug.snap", json!({})).await.ok();
    let promises = snap["promises"].as_array().unwrap();
    assert_eq!(promises.len(), 1499);
    assert_eq!(promises.iter().filter(|promise| promise["state"] == "pending").count(), 2);
    let id = format!("s\"-{last}");
    let tags = json!({
        "resonate:target": WORKERS, "team": "s\"", "resonate:schedule": "s\"",
        "resonate:origin": id, "resonate:branch": id, "resonate:parent": id, "resonate:prefix": id,
    });
    let param = json!({"headers": {}, "data": "secret"});
    let latest = json!({"id": id, "state": "pending", "param": param, "value": {}, "tags": tags, "createdAt": last, "timeoutAt": last + 90_000});
    assert!(promises.contains(&latest));
    let moved = json!({"schedule": {"lastRunAt": last, "nextRunAt": last + 60_000}});
    site.op("schedule.get", json!({"id": "s\""})).await.is(200, moved);
}

#[tokio::test]
async fn a_schedule_goes_on_after_a_restart() {
    let site = Site::new().await;
    let created = site.op("schedule.create", schedule("s", "* * * * * *")).await.ok();
    let site = site.restart(app::builder()).await;
    let (mut stream, first) =
        (site.poll("workers/p").await, created["schedule"]["nextRunAt"].as_u64().unwrap());
    let mut missing = vec![format!("s-{first}"), format!("s-{}", first + 1000)];
    while !missing.is_empty() {
        let offer = stream.next().await;
        missing.retain(|id| offer["data"]["task"]["id"] != **id);
    }
}

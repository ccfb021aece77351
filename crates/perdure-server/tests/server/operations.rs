//! Every HTTP operation, with its successes and its errors.

use perdure::Worker;
use serde_json::{Value, json};

use crate::app;
use crate::site::Site;

/// Each part is a test. Together, on one server, they must reach all that the document describes.
macro_rules! parts {
    ($($part:ident)*) => {
        mod alone {
            $(#[tokio::test]
            async fn $part() {
                super::$part(&super::Site::new().await).await;
            })*
        }

        #[tokio::test]
        async fn every_documented_answer_is_exercised() {
            let site = Site::new().await;
            $($part(&site).await;)*
            let exercised = site.exercised.lock().unwrap();
            for operation in site.document.operations() {
                let statuses = operation.description["responses"].as_object().unwrap().keys();
                for status in statuses.filter_map(|status| status.parse().ok()) {
                    assert!(exercised.contains(&(operation.id.into(), status)), "{} {status}", operation.id);
                }
            }
        }
    };
}

parts!(starts bad_starts endings control signals promises standalone_promises lists entities schedules idempotency absent_workers webhook service);

async fn absent_workers(site: &Site) {
    for request in [
        "POST /v1/entities/Absent/a/ask/add?wait=200ms 1",
        "DELETE /v1/entities/Absent/a?wait=200ms",
    ] {
        site.ask(request).await.expect_refusal(504, "no worker has the entity's type");
    }
}

async fn webhook(site: &Site) {
    site.engine.start("hooked", crate::app::hooked, ()).await.unwrap();
    let urls: [String; 2] = site.engine.follow("hooked").next().await.unwrap().unwrap();
    site.ask(&format!("POST {} 1", urls[0].strip_prefix(site.url()).unwrap())).await.expect_done();
}

async fn starts(site: &Site) {
    let run = r#"{"function": "twice", "id": "a/b é", "input": 4, "tags": ["x"], "tenant": "t", "priority": -1}"#;
    let ended = json!({ "id": "a/b é", "stage": "completed", "result": 8 });
    site.ask(&format!("POST /v1/runs {run}")).await.is(202, json!({ "id": "a/b é" }));
    site.ask(&format!("POST /v1/runs?wait=1m {run}")).await.is(200, ended.clone());
    let path = "/v1/runs/a%2Fb%20%C3%A9";
    site.ask(&format!("GET {path}/result")).await.is(200, ended.clone());
    site.ask(&format!("GET {path}/result?wait=0s")).await.is(200, ended);
    let status = json!({ "function": "twice", "version": 1, "tags": ["x"], "input_preview": "4", "result": 8 });
    site.ask(&format!("GET {path}")).await.is(200, status);
    let other = r#"POST /v1/runs {"function": "twice", "id": "a/b é", "input": 5}"#;
    site.ask(other).await.expect_refusal(409, "input");

    let unnamed = "POST /v1/runs?wait=1m \u{feff}{\"function\": \"twice\",\r\n\"input\": 1}\r\n";
    let first = site.ask(unnamed).await.is(200, json!({ "result": 2 }));
    assert_ne!(first["id"], site.ask(unnamed).await.body["id"]);

    for (id, when) in
        [("later", r#""after": "1day""#), ("dated", r#""at": "2999-01-01T01:00:00+01:00""#)]
    {
        let run = format!(r#"{{"function": "twice", "id": "{id}", "input": 1, {when}}}"#);
        site.ask(&format!("POST /v1/runs?wait=0s {run}")).await.is(202, json!({ "stage": null }));
        site.ask(&format!("GET /v1/runs/{id}/result?wait=1ms")).await.is(202, json!({ "id": id }));
        site.ask(&format!("GET /v1/runs/{id}")).await.is(200, json!({ "stage": "pending" }));
    }
    site.ask("GET /v1/runs/dated").await.is(200, json!({ "until": "2999-01-01T00:00:00.000Z" }));

    site.start("stranded", "unheard_of").await;
    site.until(
        "/v1/runs/stranded",
        json!({ "needs_worker": "no worker has function `unheard_of`" }),
    )
    .await;
}

async fn bad_starts(site: &Site) {
    let long_id = json!({ "function": "twice", "input": 1, "id": "x".repeat(1025) }).to_string();
    for (body, words) in [
        ("", "the body is empty"),
        ("{", "not JSON"),
        ("7", "an object with `function`"),
        ("{}", "missing field `function`"),
        (r#"{"function": "twice", "inptu": 1}"#, "`inptu`"),
        (r#"{"function": ""}"#, "empty"),
        (r#"{"function": "twice", "input": "four"}"#, "twice"),
        (r#"{"function": "twice", "input": 1, "id": ""}"#, "empty"),
        (r#"{"function": "twice", "input": 1, "after": "5"}"#, "with its unit"),
        (r#"{"function": "twice", "input": 1, "at": "2030-01-01"}"#, "with its offset"),
        (r#"{"function": "twice", "at": "2030-01-01T00:00Z", "after": "1s"}"#, "either"),
        (&long_id, "1 KiB"),
    ] {
        let refused = site.ask(&format!("POST /v1/runs {body}")).await.expect_refusal(400, words);
        assert_eq!(refused["error"]["kind"], "invalid");
    }
    site.ask("POST /v1/runs?wait=5 {}").await.expect_refusal(400, "with its unit");
    site.ask("POST /v1/runs?timeout=5s {}").await.expect_refusal(400, "`timeout`");
    site.ask("GET /v1/runs/%ff").await.expect_refusal(400, "UTF-8");
    for operation in site.document.operations().filter(|found| found.path.starts_with("/v1/runs/"))
    {
        let line = format!("{} {}", operation.method, operation.path_with(|_| "nobody".into()));
        site.ask(&line).await.expect_refusal(404, "no run has the id \"nobody\"");
    }
}

async fn endings(site: &Site) {
    let failed = json!({ "stage": "failed", "error": { "kind": "failed", "value": 7 } });
    let run = r#"POST /v1/runs?wait=1m {"function": "refuse", "id": "no", "input": 7}"#;
    site.ask(run).await.is(200, failed.clone());
    site.ask("GET /v1/runs/no").await.is(200, failed);

    site.start("stuck", "broken").await;
    let refused = site.ask("GET /v1/runs/stuck/result").await.expect_refusal(409, "on purpose");
    assert_eq!(refused["error"]["kind"], "parked");
    let status = site.ask("GET /v1/runs/stuck").await.is(200, json!({ "stage": "parked" }));
    assert!(status["parked"].as_str().unwrap().contains("on purpose"));
    site.ask("POST /v1/runs/stuck/resume?accept_changes=true").await.expect_done();
    site.ask("POST /v1/runs/stuck/resume?accept_changes=maybe").await.expect_refusal(400, "query");
    site.ask("POST /v1/runs/stuck/terminate").await.expect_done();
}

async fn control(site: &Site) {
    site.start("held", "collect").await;
    site.until(
        "/v1/runs/held",
        json!({ "pending": [{ "waits_for": "signal", "name": "number" }] }),
    )
    .await;
    site.ask("DELETE /v1/runs/held").await.expect_refusal(409, "has not finished");
    site.ask("POST /v1/runs/held/suspend").await.expect_done();
    site.ask("GET /v1/runs/held").await.is(200, json!({ "stage": "suspended" }));
    site.ask("POST /v1/runs/held/resume").await.expect_done();
    site.ask("POST /v1/runs/held/cancel").await.expect_done();
    site.ask("GET /v1/runs/held/result").await.is(200, json!({ "stage": "cancelled" }));
    site.ask("POST /v1/runs/held/suspend").await.expect_refusal(409, "finished");
    site.ask("DELETE /v1/runs/held").await.expect_done();
    site.ask("GET /v1/runs/held").await.expect_refusal(404, "held");

    site.start("ended", "collect").await;
    site.ask(r#"POST /v1/runs/ended/terminate "why""#).await.expect_refusal(400, "`reason`");
    site.ask(r#"POST /v1/runs/ended/terminate {"reason": "a test"}"#).await.expect_done();
    let ended =
        site.ask("GET /v1/runs/ended/result").await.is(200, json!({ "stage": "terminated" }));
    assert!(ended["error"]["message"].as_str().unwrap().contains("a test"));
}

async fn signals(site: &Site) {
    let with = |number: u64| json!({ "function": "collect", "id": "sum", "signal": { "name": "number", "value": number } });
    site.start("quiet", "collect").await;
    site.ask("GET /v1/runs/quiet/progress").await.is(200, json!({ "progress": null }));
    site.ask(&format!("POST /v1/runs {}", with(1))).await.is(202, json!({}));
    site.ask("POST /v1/runs/sum/signals/number 2").await.expect_done();
    site.until("/v1/runs/sum/progress", json!({ "progress": 2 })).await;
    site.ask(r#"POST /v1/runs/sum/signals/number "three""#).await.expect_refusal(400, "wrong type");
    site.ask("POST /v1/runs/sum/signals/number three").await.expect_refusal(400, "not JSON");

    let journal = site.ask("GET /v1/runs/sum/journal").await.is(200, json!({ "next": null }));
    let entries = journal["entries"].as_array().unwrap();
    assert!(entries.iter().any(|entry| entry["kind"] == "signal" && entry["target"] == "number"));
    assert!(entries.iter().any(|entry| entry["event"] == "settled" && entry["result"] == 2));
    site.ask("GET /v1/runs/sum/journal?after=x").await.expect_refusal(400, "`next`");

    site.ask(&format!("POST /v1/runs?wait=1m {}", with(0)))
        .await
        .is(200, json!({ "result": [1, 2] }));
    site.ask("POST /v1/runs/sum/signals/number 4").await.expect_refusal(409, "finished");
}

async fn promises(site: &Site) {
    for id in ["yes", "never"] {
        site.start(id, "approve").await;
        site.until(&format!("/v1/runs/{id}"), json!({ "pending_count": 1 })).await;
    }
    site.ask("POST /v1/runs/yes/promises/approval/resolve 1")
        .await
        .expect_refusal(400, "wrong type");
    site.ask("POST /v1/runs/yes/promises/approval/resolve true").await.expect_done();
    site.ask("GET /v1/runs/yes/result").await.is(200, json!({ "result": true }));
    site.ask("POST /v1/runs/yes/promises/approval/resolve false").await.expect_refusal(409, "yes");
    site.ask(r#"POST /v1/runs/never/promises/approval/reject {"code": 3}"#).await.expect_done();
    site.ask("GET /v1/runs/never/result")
        .await
        .is(200, json!({ "error": { "value": { "code": 3 } } }));
}

async fn standalone_promises(site: &Site) {
    site.ask("PUT /v1/promises/p").await.expect_done();
    site.ask("GET /v1/runs/p")
        .await
        .is(200, json!({ "stage": "pending", "function": "", "version": null }));
    site.ask("POST /v1/promises/p/resolve [1]").await.expect_done();
    site.ask("POST /v1/promises/p/reject 2").await.expect_refusal(409, "already");
    site.ask("GET /v1/runs/p/result").await.is(200, json!({ "result": [1] }));
    site.ask(r#"POST /v1/promises/q/reject "no""#).await.expect_done();
    site.ask("GET /v1/runs/q/result").await.is(200, json!({ "error": { "message": "no" } }));

    site.ask(r#"PUT /v1/promises/brief {"timeout": "1ms"}"#).await.expect_done();
    let timed_out = json!({ "stage": "failed", "error": { "kind": "timed_out" } });
    site.ask("GET /v1/runs/brief/result").await.is(200, timed_out);
    site.ask(r#"PUT /v1/promises/r {"timeout": 5}"#).await.expect_refusal(400, "does not fit");
    site.start("taken", "collect").await;
    site.ask("PUT /v1/promises/taken").await.expect_refusal(409, "collect");
}

async fn lists(site: &Site) {
    for number in 0..5 {
        let tags = ["listed", ["even", "odd"][number % 2]];
        let run =
            json!({ "function": "twice", "id": format!("l-{number}"), "input": 1, "tags": tags });
        site.ask(&format!("POST /v1/runs?wait=1m {run}")).await.is(200, json!({}));
    }
    site.start("l-open", "collect").await;
    for (query, count) in [
        ("id_prefix=l-", 6),
        ("tag=listed&tag=odd", 2),
        ("id_prefix=l-&function=collect", 1),
        ("id_prefix=l-&stage=completed&stage=failed", 5),
        ("tag=listed&started_since=2999-01-01T00:00:00Z", 0),
        ("tag=listed&started_before=2999-01-01T00:00:00%2B02:00", 5),
    ] {
        site.ask(&format!("GET /v1/count?{query}")).await.is(200, json!({ "count": count }));
        let page = json!({ "runs": vec![json!({}); count], "next": null });
        site.ask(&format!("GET /v1/runs?{query}")).await.is(200, page);
    }
    let (mut ids, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let page = site.ask(&format!("GET /v1/runs?tag=listed&limit=2{cursor}")).await.body;
        ids.extend(
            page["runs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|run| run["id"].as_str().unwrap().to_owned()),
        );
        after = page["next"].as_str().map(|next| format!("&after={next}"));
    }
    ids.sort();
    assert_eq!(ids, ["l-0", "l-1", "l-2", "l-3", "l-4"]);
    for (query, words) in [
        ("limit=0", "limit"),
        ("stage=done", "`completed`"),
        ("after=z", "`next`"),
        ("state=x", "`state`"),
    ] {
        site.ask(&format!("GET /v1/runs?{query}")).await.expect_refusal(400, words);
    }
    site.ask("GET /v1/count?stage=done").await.expect_refusal(400, "`done`");
}

async fn entities(site: &Site) {
    let at = "/v1/entities/Counter";
    site.ask(&format!("GET {at}/a")).await.is(200, json!({ "state": null, "backlog": 0 }));
    site.ask(&format!("POST {at}/a/send/add 2")).await.expect_done();
    site.ask(&format!("POST {at}/a/ask/add 3")).await.is(200, json!({ "result": 5 }));
    site.ask(&format!("POST {at}/a/ask/add {}", u64::MAX)).await.expect_refusal(422, "overflow");
    site.ask(&format!("POST {at}/a/ask/add \"one\"")).await.expect_refusal(400, "add");
    site.ask(&format!("POST {at}/a/ask/subtract 1")).await.expect_refusal(400, "subtract");
    site.ask(&format!("POST {at}/a/send/$delete")).await.expect_refusal(400, "not an operation");
    site.ask(&format!("GET {at}/a"))
        .await
        .is(200, json!({ "state": { "count": 5 }, "parked": null }));

    site.ask(&format!("POST {at}/b%2Fc/ask/add 1")).await.is(200, json!({ "result": 1 }));
    site.ask(&format!("GET {at}?limit=1")).await.is(200, json!({ "keys": ["a"], "next": "a" }));
    site.ask(&format!("GET {at}?after=a")).await.is(200, json!({ "keys": ["b/c"], "next": null }));
    site.ask(&format!("GET {at}?limit=0")).await.expect_refusal(400, "limit");
    site.ask("GET /v1/entities/a%2Fb/c").await.expect_refusal(400, "not a type");

    site.ask(&format!("POST {at}/a/resume")).await.expect_done();
    site.ask(&format!("DELETE {at}/a")).await.expect_done();
    site.ask(&format!("GET {at}/a")).await.is(200, json!({ "state": null }));
    site.ask("POST /v1/entities/Absent/a/send/add 1").await.expect_done();
    site.until("/v1/entities/Absent/a", json!({ "needs_worker": true, "backlog": 1 })).await;
}

async fn schedules(site: &Site) {
    let plan = json!({ "function": "twice", "input": 1, "cron": "30 2 1 1 *", "zone": "Europe/Berlin", "overlap": "queue", "catch_up": "all" });
    site.ask(&format!("PUT /v1/schedules/s {plan}")).await.expect_done();
    let status =
        site.ask("GET /v1/schedules/s").await.is(200, json!({ "plan": plan, "is_paused": false }));
    // What is read can be written back.
    site.ask(&format!("PUT /v1/schedules/s {}", status["plan"])).await.expect_done();
    site.ask("GET /v1/schedules").await.is(200, json!({ "schedules": ["s"] }));
    site.ask("POST /v1/schedules/s/pause").await.expect_done();
    site.ask("GET /v1/schedules/s").await.is(200, json!({ "is_paused": true, "next": null }));
    site.ask("POST /v1/schedules/s/resume").await.expect_done();
    site.ask(r#"PUT /v1/schedules/s {"function": "collect", "every": "20ms"}"#).await.expect_done();
    site.until("/v1/schedules/s", json!({ "started": 1 })).await;
    site.ask("DELETE /v1/schedules/s").await.expect_done();

    for line in ["GET /v1/schedules/s", "POST /v1/schedules/s/pause", "POST /v1/schedules/s/resume"]
    {
        site.ask(line).await.expect_refusal(404, "no schedule");
    }
    for (timing, words) in [
        (r#""zone": "UTC""#, "either"),
        (r#""cron": "* * * * *", "every": "1s""#, "either"),
        (r#""cron": "often""#, "cron line"),
        (r#""cron": "* * * * *", "zone": "Mars/Olympus""#, "Mars/Olympus"),
        (r#""every": "0s""#, "at least"),
    ] {
        let line = format!(r#"PUT /v1/schedules/s {{"function": "collect", {timing}}}"#);
        site.ask(&line).await.expect_refusal(400, words);
    }
}

async fn idempotency(site: &Site) {
    let keyed =
        async |key: &str, line: &str| site.ask_with(&[("Idempotency-Key", key)], line).await;
    site.start("once", "approve").await;
    for _ in 0..3 {
        keyed("k", r#"POST /v1/runs {"function": "collect"}"#).await.is(202, json!({ "id": "k" }));
        keyed("1", "POST /v1/runs/k/signals/number 1").await.expect_done();
        let with_signal =
            r#"{"function": "collect", "id": "k", "signal": {"name": "number", "value": 2}}"#;
        keyed("2", &format!("POST /v1/runs {with_signal}")).await.is(202, json!({}));
        keyed("1", "POST /v1/entities/Counter/k/send/add 1").await.expect_done();
        keyed("2", "POST /v1/entities/Counter/k/ask/add 10").await.is(200, json!({ "result": 11 }));
        keyed("1", "POST /v1/runs/once/promises/approval/resolve true").await.expect_done();
        keyed("1", "POST /v1/promises/once-alone/reject 1").await.expect_done();
    }
    keyed("2", "POST /v1/promises/once-alone/reject 1").await.expect_refusal(409, "already");
    keyed("k", r#"POST /v1/runs {"function": "approve"}"#).await.expect_refusal(409, "collect");
    keyed("", "POST /v1/runs/k/signals/number 9")
        .await
        .expect_refusal(400, "Idempotency-Key is empty");
    keyed(&"x".repeat(1025), "POST /v1/runs/k/signals/number 9").await.expect_refusal(400, "1 KiB");

    let racing = [(); 8].map(|()| keyed("3", "POST /v1/entities/Counter/k/ask/add 100"));
    for reply in futures_util::future::join_all(racing).await {
        reply.is(200, json!({ "result": 111 }));
    }
    for _ in 0..2 {
        keyed("0", "POST /v1/runs/k/signals/number 0").await.expect_done();
        site.ask("GET /v1/runs/k/result").await.is(200, json!({ "result": [1, 2] }));
    }
}

async fn service(site: &Site) {
    site.ask("GET /ready").await.is(200, "ready\n".into());
    site.ask("GET /health").await.is(200, "alive\n".into());
    let metrics = site.ask("GET /metrics").await.body;
    assert!(metrics.as_str().unwrap().contains("\nperdure_commits_total "), "{metrics}");
    site.ask("GET /v1/workers").await.is(200, json!({ "workers": [] }));
    let worker = Worker::builder().name("w").group("g").register(app::twice).register(app::double);
    let _worker = worker.entity::<app::Counter>().connect(site.url()).await.unwrap();
    let code = json!({ "name": "w", "groups": ["g"], "functions": [{ "name": "twice", "version": 1 }], "steps": ["double"], "entities": ["Counter"] });
    site.ask("GET /v1/workers").await.is(200, json!({ "workers": [code] }));
    let in_group = r#"POST /v1/runs?wait=1m {"function": "twice", "input": 2, "group": "g"}"#;
    site.ask(in_group).await.is(200, json!({ "result": 4 }));
    site.ask("GET /v1/nothing").await.expect_refusal(404, "/openapi.json");
    site.ask("PATCH /v1/runs").await.expect_refusal(405, "PATCH");
}

#[tokio::test]
async fn a_stopped_engine_answers_503_even_to_those_who_wait() {
    let site = Site::new().await;
    site.start("open", "collect").await;
    let stop = async {
        site.ask("GET /ready").await.is(200, Value::from("ready\n"));
        site.engine.shutdown().await.unwrap();
    };
    let (waited, ()) = tokio::join!(site.ask("GET /v1/runs/open/result?wait=1h"), stop);
    assert_eq!(waited.headers["retry-after"], "1");
    waited.expect_refusal(503, "shut down");
    site.ask("GET /ready").await.expect_refusal(503, "stopped");
}

#[tokio::test]
async fn numbers_pass_as_they_were_written() {
    let site = Site::new().await;
    let value = "[340282366920938463463374607431768211455,1.10,\"\\u00e9\"]";
    site.ask(&format!("POST /v1/promises/p/resolve {value}")).await.expect_done();
    let answer = site.raw("GET /v1/runs/p/result HTTP/1.0\r\nhost: localhost\r\n\r\n").await;
    assert!(answer.contains(value), "{answer}");
}

//! Bad requests and strangers get the protocol's own errors, and change nothing.

use perdure::server::{Scope, Token};

use super::*;
use crate::site::{seeds, watch_panics};

#[tokio::test]
async fn a_malformed_request_is_told_what_is_wrong() {
    let site = Site::new().await;
    site.begin("t").await;
    let with = |mut base: Value, name: &str, value: Value| {
        base[name] = value;
        base
    };
    let target = |address: &str| with(plain("a"), "tags", json!({"resonate:target": address}));
    let task = json!({"pid": "p", "ttl": 1, "action": envelope("promise.create", targeted("a"))});
    let cases = [
        ("promise.delete", plain("a"), "not a kind"),
        ("promise.create", json!(null), "`data` is missing"),
        ("promise.create", json!({"id": "a"}), "`timeoutAt` is missing"),
        ("promise.create", plain(""), "empty"),
        ("promise.create", plain("a\0"), "NUL"),
        ("promise.create", plain(&"a".repeat(1025)), "1 KiB"),
        ("promise.create", with(plain("a"), "timeoutAt", json!(-1)), "-1"),
        ("promise.create", with(plain("a"), "timeoutAt", json!(u64::MAX)), "limit"),
        ("promise.create", with(plain("a"), "tags", json!({"a": 1})), "string"),
        (
            "promise.create",
            with(plain("a"), "tags", json!({"resonate:delay": "soon"})),
            "resonate:delay",
        ),
        ("promise.create", target("workers"), "not an address"),
        ("promise.create", target("poll://uni@workers"), "not an address"),
        ("promise.create", target("bash://run"), "not an address"),
        ("promise.create", target("http://127.0.0.1:1/"), "--allow-push"),
        ("promise.settle", json!({"id": "t", "state": "rejected_timedout"}), "`state`"),
        ("promise.register_callback", json!({"awaited": "t", "awaiter": "t"}), "itself"),
        ("promise.register_listener", json!({"awaited": "t", "address": ""}), "empty"),
        ("promise.search", json!({"limit": 0}), "`limit`"),
        ("task.search", json!({"state": "resolved"}), "state"),
        ("schedule.search", json!({"limit": 1001}), "`limit`"),
        ("task.create", with(task.clone(), "ttl", json!(0)), "`ttl`"),
        ("task.create", with(task.clone(), "pid", json!("")), "pid"),
        (
            "task.create",
            with(task, "action", envelope("promise.create", plain("a"))),
            "resonate:target",
        ),
        ("task.release", json!({"id": "t", "version": -1}), "-1"),
        ("task.fence", fenced("t", 1, "promise.settle", resolution("t", json!(1))), "own promise"),
        ("task.fence", fenced("t", 1, "promise.get", plain("a")), "`action`"),
        (
            "task.fulfill",
            fenced("t", 1, "promise.settle", resolution("a", json!(1))),
            "own promise",
        ),
        ("task.suspend", suspension("t", 1, &[]), "1 to 100,000"),
        ("task.suspend", suspension("t", 1, &["t"]), "own promise"),
        ("task.suspend", with(suspension("u", 1, &["a"]), "id", json!("t")), "awaiter"),
    ];
    let before = site.engine.metrics().await.unwrap().log_bytes;
    for (kind, data, words) in cases {
        site.op(kind, data).await.refuses(400, words);
    }
    let big = "x".repeat(65 << 10);
    site.op("promise.create", with(plain("a"), "tags", json!({"a": big})))
        .await
        .refuses(413, "64 KiB");
    let mut old = envelope("promise.create", plain("a"));
    old["head"]["version"] = json!("2025-01-01");
    site.post(&[], old).await.refuses(400, "2026-04-01");
    for body in
        ["", "[]", "{", "\"text\"", &"[".repeat(100_000), &r#"{"data":{"action":"#.repeat(1000)]
    {
        let unknown = json!({"kind": "unknown", "head": {"corrId": "0", "status": 400}});
        site.send("POST", "/", &[], body.as_bytes()).await.is(400, unknown);
    }
    let answer =
        site.raw("POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 70000000\r\n\r\n").await;
    assert!(answer.contains(r#""status":413"#) && answer.contains("the limit is"), "{answer}");
    // Only the empty batch that seals the log may have followed.
    assert!(site.engine.metrics().await.unwrap().log_bytes <= before + 4096);
    site.op("promise.search", json!({}))
        .await
        .is(200, json!({"promises": [{"id": "t", "state": "pending"}]}));
}

#[tokio::test]
async fn mangled_requests_break_nothing() {
    let (panics, site) = (watch_panics(), Site::new().await);
    let schedule = json!({"id": "s", "cron": "0 0 1 1 *", "promiseId": "p", "promiseTimeout": 1, "promiseTags": {"a": "b"}});
    let requests = [
        envelope("promise.create", targeted("t")),
        envelope(
            "task.create",
            json!({"pid": "p", "ttl": 5, "action": envelope("promise.create", targeted("t"))}),
        ),
        envelope("task.fence", fenced("t", 1, "promise.create", local("t:1"))),
        envelope("task.suspend", suspension("t", 1, &["t:1"])),
        envelope("task.heartbeat", json!({"pid": "p", "tasks": [{"id": "t", "version": 1}]})),
        envelope("promise.settle", resolution("t:1", json!(1))),
        envelope("promise.search", json!({"cursor": "t", "limit": 1, "tags": {"a": "b"}})),
        envelope("schedule.create", schedule),
    ];
    let odd = [
        json!(null),
        json!(0),
        json!(NEVER),
        json!(1.5),
        json!(""),
        json!(":"),
        json!("t"),
        json!([]),
        json!({}),
    ];
    for seed in seeds(600) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut request = random.choice(&requests).unwrap().clone();
        let mut place = &mut request["data"];
        while place.as_object().is_some_and(|fields| !fields.is_empty()) {
            place = random.choice(place.as_object_mut().unwrap().values_mut()).unwrap();
            if random.u8(..4) == 0 {
                break;
            }
        }
        *place = random.choice(&odd).unwrap().clone();
        assert!(site.post(&[], request.clone()).await.status < 500, "{request}");
    }
    assert_eq!(panics(), 0);
    site.still_serves_and_verifies().await;
}

#[tokio::test]
async fn a_token_has_its_scope_and_its_namespace() {
    let [read, work, other] = ["read", "work", "else"].map(|word| word.repeat(4));
    let tokens = [
        Token::new(&read, Scope::Read),
        Token::new(&work, Scope::Work),
        Token::new(&other, Scope::Admin).namespace("other"),
    ];
    let site =
        Site::with(tokens.into_iter().fold(options(), perdure::server::Options::token)).await;
    let by = async |secret: &str, kind, data| {
        site.post(&[("authorization", &format!("Bearer {secret}"))], envelope(kind, data)).await
    };
    site.op("promise.create", plain("a")).await.refuses(401, "bearer token");
    by("wrong", "promise.create", plain("a")).await.refuses(401, "not known");
    by(&read, "promise.create", plain("a")).await.refuses(403, "`work`");
    let mut in_head = envelope("promise.create", targeted("a"));
    in_head["head"]["auth"] = json!(work);
    site.post(&[], in_head).await.ok();
    by(&read, "promise.get", plain("a")).await.ok();
    by(&work, "task.halt", plain("a")).await.refuses(403, "`admin`");
    by(&other, "promise.get", plain("a")).await.refuses(404, "");
    by(&other, "promise.search", json!({})).await.is(200, json!({"promises": []}));

    site.ask("GET /poll/workers/p").await.expect_refusal(401, "bearer token");
    site.ask_with(&[("authorization", &format!("Bearer {read}"))], "GET /poll/workers/p")
        .await
        .expect_refusal(403, "`work`");
    let mut stream = Stream(BufReader::new(site.connect().await));
    let request = format!("GET /poll/workers/p HTTP/1.0\r\nauthorization: Bearer {other}\r\n\r\n");
    stream.0.write_all(request.as_bytes()).await.unwrap();
    by(&other, "promise.create", targeted("b")).await.ok();
    let mut seen = String::new();
    while !seen.contains("execute") {
        assert!(stream.0.read_line(&mut seen).await.unwrap() > 0, "{seen}");
    }
    assert!(seen.contains(r#""id":"b""#), "{seen}");
}

#[tokio::test]
async fn web_pages_are_kept_out() {
    let site = Site::new().await;
    let body = envelope("promise.create", plain("a")).to_string();
    site.send("POST", "/", &[("origin", "http://example.com")], body.as_bytes())
        .await
        .expect_refusal(403, "web page");
    site.ask_with(&[("sec-fetch-site", "cross-site")], "GET /poll/workers/p")
        .await
        .expect_refusal(403, "web page");
}

//! The Resonate protocol, request by request. The published SDKs are tested in `sdk-tests`.

mod crossing;
mod debug;
mod operating;
mod promises;
mod push;
mod refusals;
mod schedules;
mod streams;
mod tasks;

use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use perdure::EngineBuilder;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::app;
use crate::site::{PATIENCE, Site, has, options};

const NEVER: i64 = i64::MAX;
const WORKERS: &str = "poll://any@workers";

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

fn envelope(kind: &str, data: Value) -> Value {
    json!({"kind": kind, "head": {"corrId": "c", "version": "2026-04-01"}, "data": data})
}

fn encoded(value: Value) -> Value {
    json!({"data": STANDARD.encode(value.to_string())})
}

fn decoded(value: &Value) -> Value {
    serde_json::from_slice(&STANDARD.decode(value["data"].as_str().unwrap()).unwrap()).unwrap()
}

fn plain(id: &str) -> Value {
    json!({"id": id, "timeoutAt": NEVER})
}

fn local(id: &str) -> Value {
    json!({"id": id, "timeoutAt": NEVER, "tags": {"resonate:scope": "local"}})
}

fn call(id: &str, target: &str, function: &str, args: Value) -> Value {
    let param = encoded(json!({"func": function, "args": args, "kwargs": {}, "version": 1}));
    json!({"id": id, "timeoutAt": NEVER, "param": param, "tags": {"resonate:target": target}})
}

fn targeted(id: &str) -> Value {
    call(id, WORKERS, "work", json!([]))
}

fn resolution(id: &str, value: Value) -> Value {
    json!({"id": id, "state": "resolved", "value": encoded(value)})
}

fn fenced(task: &str, version: u64, kind: &str, action: Value) -> Value {
    json!({"id": task, "version": version, "action": envelope(kind, action)})
}

fn suspension(task: &str, version: u64, awaited: &[&str]) -> Value {
    let action =
        |id| envelope("promise.register_callback", json!({"awaited": id, "awaiter": task}));
    json!({"id": task, "version": version, "actions": Vec::from_iter(awaited.iter().map(action))})
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_null),
        Value::Object(fields) => fields.values().any(has_null),
        other => other.is_null(),
    }
}

#[derive(Debug)]
struct Answer {
    status: u16,
    data: Value,
}

impl Answer {
    #[track_caller]
    fn is(self, status: u16, part: Value) -> Value {
        assert!(self.status == status && has(&self.data, &part), "not {status} {part}: {self:?}");
        self.data
    }

    #[track_caller]
    fn ok(self) -> Value {
        self.is(200, json!({}))
    }

    #[track_caller]
    fn refuses(self, status: u16, words: &str) {
        let is_named = self.data.as_str().is_some_and(|text| text.contains(words));
        assert!(self.status == status && is_named, "not {status} {words:?}: {self:?}");
    }
}

impl Site {
    /// Holds each reply against the rules of the envelope.
    async fn post(&self, headers: &[(&str, &str)], request: Value) -> Answer {
        let mut reply = self.send("POST", "/", headers, request.to_string().as_bytes()).await;
        let head = json!({"corrId": "c", "status": reply.status, "version": "2026-04-01"});
        assert_eq!((&reply.body["kind"], &reply.body["head"]), (&request["kind"], &head));
        assert_eq!(reply.headers["content-type"], "application/json");
        assert!(!has_null(&reply.body), "{reply:?}");
        Answer { status: reply.status, data: reply.body["data"].take() }
    }

    async fn op(&self, kind: &str, data: Value) -> Answer {
        self.post(&[], envelope(kind, data)).await
    }

    async fn create(&self, promise: Value) -> Value {
        self.op("promise.create", promise).await.ok()["promise"].take()
    }

    async fn resolve(&self, id: &str, value: Value) {
        self.op("promise.settle", resolution(id, value)).await.ok();
    }

    async fn promise(&self, id: &str) -> Value {
        self.op("promise.get", json!({"id": id})).await.ok()["promise"].take()
    }

    async fn settled(&self, id: &str) -> Value {
        crate::site::until(id, async || self.promise(id).await["state"] != "pending").await;
        self.promise(id).await
    }

    async fn expect_task(&self, id: &str, part: Value) {
        self.op("task.get", json!({"id": id})).await.is(200, json!({"task": part}));
    }

    /// Creates the task, held at version 1.
    async fn begin(&self, id: &str) {
        let data =
            json!({"pid": "p", "ttl": 600_000, "action": envelope("promise.create", targeted(id))});
        self.op("task.create", data).await.is(200, json!({"task": {"version": 1}, "preload": []}));
    }

    async fn acquire(&self, id: &str, version: u64, pid: &str, ttl: u64) -> Answer {
        self.op("task.acquire", json!({"id": id, "version": version, "pid": pid, "ttl": ttl})).await
    }

    async fn make(&self, task: &str, version: u64, child: Value) {
        let made =
            json!({"action": {"kind": "promise.create", "head": {"status": 200}}, "preload": []});
        self.op("task.fence", fenced(task, version, "promise.create", child)).await.is(200, made);
    }

    async fn step(&self, task: &str, version: u64, id: &str, value: Value) {
        self.make(task, version, local(id)).await;
        self.op("task.fence", fenced(task, version, "promise.settle", resolution(id, value)))
            .await
            .ok();
    }

    async fn fulfil(&self, task: &str, version: u64, value: Value) -> Answer {
        self.op("task.fulfill", fenced(task, version, "promise.settle", resolution(task, value)))
            .await
    }

    async fn listen(&self, id: &str, address: &str) -> Answer {
        self.op("promise.register_listener", json!({"awaited": id, "address": address})).await
    }

    /// In HTTP/1.0, so that the body is not cut into chunks. It returns once the engine knows of the stream.
    async fn poll(&self, path: &str) -> Stream {
        let mut lines = BufReader::new(self.connect().await);
        lines
            .write_all(format!("GET /poll/{path} HTTP/1.0\r\nhost: localhost\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(lines.read_line(&mut head).await.unwrap() > 0, "{head}");
        }
        assert!(head.contains(" 200 ") && head.contains("text/event-stream"), "{head}");
        Stream(lines)
    }

    async fn restart(self, builder: EngineBuilder) -> Self {
        self.engine.shutdown().await.unwrap();
        self.server.shutdown().await;
        perdure::offline::verify(&self.directory, || {}).unwrap();
        let engine = builder.accept_workers().open(&self.directory).await.unwrap();
        Self::serving(engine, self.directory, options()).await
    }

    async fn for_tests() -> Self {
        let engine = app::builder().accept_workers().open_in_memory().unwrap();
        Self::serving(engine, tempfile::tempdir().unwrap(), options()).await
    }
}

struct Stream(BufReader<TcpStream>);

impl Stream {
    async fn within(&mut self, wait: Duration) -> Option<Value> {
        let read = async {
            loop {
                let mut line = String::new();
                assert!(self.0.read_line(&mut line).await.unwrap() > 0, "the stream has ended");
                assert!(line.is_ascii() && !line.contains('\r'), "{line}");
                if let Some(json) = line.strip_prefix("data: ") {
                    return serde_json::from_str(json).unwrap();
                }
            }
        };
        tokio::time::timeout(wait, read).await.ok()
    }

    /// Sooner than an offer is made again.
    async fn next(&mut self) -> Value {
        self.within(PATIENCE / 3).await.expect("a message")
    }

    async fn expect_offer(&mut self, id: &str, version: u64) {
        let offer = json!({"kind": "execute", "head": {}, "data": {"task": {"id": id, "version": version}}});
        assert_eq!(self.next().await, offer);
    }

    async fn expect_silence(&mut self) {
        assert_eq!(self.within(Duration::from_millis(150)).await, None);
    }
}

//! Seeded nonsense at every HTTP endpoint.

use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::site::{Site, rest_of, seeds, watch_panics};

const TEXTS: &[&str] = &[
    "",
    "a",
    "b",
    "a#0",
    "a#0.1",
    "#",
    "..",
    "/",
    "\0",
    "\u{1b}[2J",
    "é😀",
    "$webhook",
    "$webhook:00",
    "$schedule",
    "twice",
    "collect",
    "Counter",
    "add",
    "number",
    "-1",
    "0",
    "1",
    "18446744073709551615",
    "true",
    "running",
    "skip",
    "0s",
    "1ns",
    "1h",
    "18446744073709551615s",
    "584542046090y",
    "9999999999999999999999h",
    "1.5.1s",
    "18446744073709551615s 1000ms",
    "9999-12-30T00:00:00Z",
    "0001-01-01T00:00:00Z",
    "-009999-01-03T00:00:00Z",
    "1970-01-01T00:00:00Z",
    "0 0 30 2 *",
    "0 0 0 1 1 * 1970",
    "*/0 * * * *",
    "0 0 L * 5#9",
    "UTC",
    "../UTC",
];
const VALUES: &[&str] = &[
    "null",
    "0",
    "1",
    "-129",
    "1e308",
    "true",
    "[]",
    "[1,[2]]",
    "{}",
    r#""\ud800""#,
    r#"{"name":"number","value":1}"#,
];

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

pub fn damage(random: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        match random.u8(..4) {
            0 => bytes.truncate(at),
            1 if at < bytes.len() => bytes[at] ^= 1 << random.u8(..8),
            2 if at < bytes.len() => _ = bytes.remove(at),
            _ => bytes.insert(at, random.u8(..)),
        }
    }
}

fn text(random: &mut Rng) -> String {
    if random.u8(..30) == 0 {
        "é".repeat(random.usize(510..515))
    } else {
        pick(random, TEXTS).into()
    }
}

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

/// Mostly with the right fields, so that it gets past the parser.
fn body(random: &mut Rng, id: &str) -> String {
    let value = |random: &mut Rng| pick(random, VALUES).to_owned();
    let string = |random: &mut Rng| Value::from(text(random)).to_string();
    let (start, names): (_, &[&str]) = match id {
        "start_run" => (
            r#""function":"collect","#,
            &[
                "id", "input", "tags", "tenant", "priority", "group", "at", "after", "after",
                "signal",
            ],
        ),
        "set_schedule" if random.bool() => (r#""function":"absent","#, &["cron", "every"]),
        "set_schedule" => {
            (r#""function":"absent","cron":"0 0 1 1 *","#, &["zone", "input", "overlap", "tenant"])
        }
        "create_promise" => ("", &["timeout"]),
        "terminate_run" => ("", &["reason"]),
        _ => return value(random),
    };
    let name = pick(random, names);
    format!(
        "{{{start}\"{name}\":{}}}",
        if random.u8(..4) == 0 { value(random) } else { string(random) }
    )
}

#[tokio::test]
async fn every_operation_takes_nonsense() {
    let (site, panics) = (Site::new().await, watch_panics());
    for seed in seeds(100) {
        let random = &mut Rng::with_seed(seed);
        site.ask(r#"POST /v1/runs {"function": "collect", "id": "a"}"#).await;
        for operation in site.document.operations() {
            let mut path = operation.path_with(|name| match name {
                "type" if random.u8(..4) > 0 => "Counter".into(),
                "id" if random.bool() => "a".into(),
                _ => escaped(&text(random)),
            });
            let (mut headers, mut query) = (Vec::new(), Vec::new());
            for parameter in operation.description["parameters"].as_array().into_iter().flatten() {
                let (name, value) = (parameter["name"].as_str().unwrap(), text(random));
                match parameter["in"].as_str().unwrap() {
                    _ if name == "wait" => {
                        query.push(format!("wait={}", pick(random, &["0s", "1ms", "x"])))
                    }
                    _ if random.u8(..5) > 0 => {}
                    "query" => query.push(format!("{name}={}", escaped(&value))),
                    "header" if !value.contains(char::is_control) => headers.push((name, value)),
                    _ => {}
                }
            }
            path += &format!("?{}", query.join("&"));
            let mut body = body(random, operation.id).into_bytes();
            if random.u8(..6) == 0 {
                damage(random, &mut body);
            }
            let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, &value[..])).collect();
            let reply = site.send(&operation.method, &path, &headers, &body).await;
            assert!(
                reply.status < 500 || reply.status == 504,
                "seed {seed}, {path}, {}: {reply:?}",
                body.escape_ascii()
            );
        }
        for id in site.engine.schedules().await.unwrap() {
            site.engine.delete_schedule(id).await.unwrap();
        }
    }
    site.still_serves_and_verifies().await;
    assert_eq!(panics(), 0);
}

#[tokio::test]
async fn any_length_of_wait_is_taken() {
    let (site, panics) = (Site::new().await, watch_panics());
    site.ask("POST /v1/promises/p/resolve 1").await.expect_done();
    for wait in TEXTS {
        let reply = site.ask(&format!("GET /v1/runs/p/result?wait={}", escaped(wait))).await;
        assert!([200, 400].contains(&reply.status), "{wait}: {reply:?}");
    }
    assert_eq!(panics(), 0);
}

#[tokio::test]
async fn damaged_http_harms_nothing() {
    let options = crate::site::options().read_timeout(Duration::from_secs(5));
    let (site, panics) = (Site::with(options).await, watch_panics());
    let samples: [&[u8]; 4] = [
        b"POST /v1/runs HTTP/1.1\r\nhost: localhost\r\ncontent-length: 22\r\n\r\n{\"function\":\"collect\"}",
        b"POST /hooks/00 HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n1\r\n1\r\n0\r\nx: y\r\n\r\n",
        b"GET /native/client HTTP/1.1\r\nhost: [::1]:1\r\norigin: http://[::1]:1\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
          sec-websocket-version: 13\r\nsec-websocket-key: a\r\nsec-websocket-protocol: perdure.1\r\n\r\n\x82\x81\0\0\0\0\0",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x0e\x01\x05\0\0\0\x01\x82\x86\x84\x41\x09localhost",
    ];
    for seed in seeds(1000) {
        let random = &mut Rng::with_seed(seed);
        let (mut bytes, mut stream) = (pick(random, &samples).to_vec(), site.connect().await);
        damage(random, &mut bytes);
        let _ = stream.write_all(&bytes).await.and(stream.shutdown().await);
        assert!(!rest_of(stream).await.starts_with("HTTP/1.1 5"), "seed {seed}");
    }
    site.still_serves_and_verifies().await;
    assert_eq!(panics(), 0);
}

//! A server of the test's own, and an HTTP client that holds every answer against the OpenAPI document.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use perdure::server::{Options, Server};
use perdure::{Client, Engine, EngineBuilder, ErrorKind};
use perdure_protocol::Io;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::app;
use crate::openapi::Document;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Site {
    pub engine: Engine,
    pub server: Server,
    pub document: Document,
    /// Each operation's id, with the statuses that it has answered.
    pub exercised: Mutex<BTreeSet<(String, u16)>>,
    pub directory: TempDir,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string if it is not JSON.
    pub body: Value,
}

pub fn options() -> Options {
    Options::new().listen("127.0.0.1:0")
}

impl Site {
    pub async fn new() -> Self {
        Self::with(options()).await
    }

    pub async fn with(options: Options) -> Self {
        Self::of(app::builder().accept_workers(), options).await
    }

    pub async fn of(builder: EngineBuilder, options: Options) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let engine = builder.open(&directory).await.unwrap();
        Self::serving(engine, directory, options).await
    }

    pub async fn serving(engine: Engine, directory: TempDir, options: Options) -> Self {
        let server = Server::start(&engine, options).await.unwrap();
        // From a second server, so that the first has seen no connection.
        let plain = Server::start(&engine, self::options()).await.unwrap();
        let request = Request::get("/openapi.json").header("host", "localhost");
        let io = TcpStream::connect(plain.addresses()[0]).await.unwrap();
        let document = Document(exchange(io, request.body(Full::default()).unwrap()).await.body);
        Self { engine, server, document, exercised: Mutex::default(), directory }
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    pub async fn client(&self) -> Client {
        Client::connect(self.url()).await.unwrap()
    }

    pub async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.server.addresses()[0]).await.unwrap()
    }

    /// `line` is a method and a path, and then perhaps a body.
    pub async fn ask(&self, line: &str) -> Reply {
        self.ask_with(&[], line).await
    }

    pub async fn ask_with(&self, headers: &[(&str, &str)], line: &str) -> Reply {
        let mut parts = line.splitn(3, ' ');
        let [method, path, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
        self.send(method, path, headers, body.as_bytes()).await
    }

    pub async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Reply {
        let mut request = Request::builder().method(method).uri(path);
        for (name, value) in headers {
            request = request.header(*name, value.as_bytes());
        }
        let mut request = request.body(Full::new(Bytes::copy_from_slice(body))).unwrap();
        let host = self.server.addresses()[0].to_string();
        request.headers_mut().entry("host").or_insert(host.parse().unwrap());
        let reply = exchange(self.connect().await, request).await;
        let id = self.document.check(method, path, &reply);
        self.exercised.lock().unwrap().extend(id.map(|id| (id, reply.status)));
        reply
    }

    /// Sends these bytes, and returns all that comes until the server closes.
    pub async fn raw(&self, bytes: impl AsRef<[u8]>) -> String {
        let mut stream = self.connect().await;
        let _ = stream.write_all(bytes.as_ref()).await;
        rest_of(stream).await
    }

    pub async fn start(&self, id: &str, function: &str) {
        let run = json!({ "id": id, "function": function });
        self.ask(&format!("POST /v1/runs {run}")).await.is(202, json!({ "id": id }));
    }

    /// Waits until the body at the path has this.
    pub async fn until(&self, path: &str, part: Value) {
        let holds = async || has(&self.ask(&format!("GET {path}")).await.body, &part);
        until(&format!("{part} at {path}"), holds).await;
    }

    pub async fn still_serves_and_verifies(self) {
        let run = r#"POST /v1/runs?wait=1m {"function": "twice", "input": 21}"#;
        self.ask(run).await.is(200, json!({ "result": 42 }));
        assert_eq!(self.client().await.run("last", app::twice, 2).await.unwrap(), 4);
        self.engine.shutdown().await.unwrap();
        self.server.shutdown().await;
        perdure::offline::verify(&self.directory, || {}).unwrap();
        let engine = app::builder().accept_workers().open(&self.directory).await.unwrap();
        assert_eq!(engine.result::<u64>("last").await.unwrap(), 4);
        engine.shutdown().await.unwrap();
    }
}

pub async fn exchange(io: impl Io + 'static, request: Request<Full<Bytes>>) -> Reply {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(io)).await.unwrap();
    tokio::spawn(connection);
    let what = format!("{} {}", request.method(), request.uri());
    let response = tokio::time::timeout(PATIENCE, sender.send_request(request)).await;
    Reply::read(response.expect(&what).expect(&what)).await
}

pub async fn rest_of(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    let read = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut answer)).await;
    assert!(read.is_ok(), "the server keeps the connection");
    String::from_utf8_lossy(&answer).into()
}

impl Reply {
    pub async fn read(response: http::Response<hyper::body::Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let bytes = body.collect().await.unwrap().to_bytes();
        let body = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Self { status: head.status.as_u16(), headers: head.headers, body }
    }

    /// The body may have more fields than `part`.
    #[track_caller]
    pub fn is(self, status: u16, part: Value) -> Value {
        assert!(self.status == status && has(&self.body, &part), "not {status} {part}: {self:?}");
        self.body
    }

    #[track_caller]
    pub fn expect_done(self) {
        self.is(204, json!(""));
    }

    #[track_caller]
    pub fn expect_refusal(self, status: u16, words: &str) -> Value {
        let message = self.body["error"]["message"].as_str().unwrap_or_default();
        assert!(message.contains(words), "{words:?} is not in {self:?}");
        self.is(status, json!({}))
    }
}

pub fn has(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => {
            part.iter().all(|(name, part)| has(&whole[name], part))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len()
                && whole.iter().zip(part).all(|(whole, part)| has(whole, part))
        }
        _ => whole == part,
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "waited in vain for: {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[track_caller]
pub fn assert_error<T>(result: perdure::Result<T>, kind: ErrorKind, words: &str) -> String {
    let Err(error) = result else { panic!("no error with {words:?}") };
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{:?}: {error}",
        error.kind()
    );
    error.to_string()
}

/// The seeds of a test of malformed input. `SEEDS=1000` tries more.
pub fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// Counts the panics in the product's code, since tokio would hide one in a connection's task.
pub fn watch_panics() -> impl Fn() -> usize {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("tests")) {
            PANICS.fetch_add(1, Ordering::Relaxed);
        }
        report(panic);
    }));
    || PANICS.load(Ordering::Relaxed)
}

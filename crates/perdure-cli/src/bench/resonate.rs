//! Runs in the Resonate protocol, with the requests that its SDKs make for a function of local steps.

use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use perdure::{Error, Result};
use perdure_protocol::Address;

use super::check;
use super::load::Runner;
use super::workloads::Workload;

const DAY_MILLIS: u128 = 24 * 60 * 60 * 1000;
const HEAD: &str =
    r#""head":{"corrId":"0c6d1f0e-5b7a-4c1e-9d52-3f8a7be4a910","version":"2026-04-01"}"#;

/// Each run under way has a connection of HTTP/1.1, as with the SDKs.
#[derive(Clone)]
pub struct Resonate(Arc<Pool>);

struct Pool {
    address: Address,
    host: HeaderValue,
    idle: Mutex<Vec<SendRequest<Full<Bytes>>>>,
}

struct Line<'a> {
    pool: &'a Pool,
    sender: SendRequest<Full<Bytes>>,
}

fn envelope(kind: &str, data: std::fmt::Arguments<'_>) -> String {
    format!(r#"{{"kind":"{kind}",{HEAD},"data":{{{data}}}}}"#)
}

/// Returns the action, and what an answer must hold.
fn settle(id: &str, value: &str) -> (String, String) {
    let data = format!(r#""data":"{}""#, STANDARD.encode(value));
    let fields = format_args!(r#""id":"{id}","state":"resolved","value":{{{data}}}"#);
    (envelope("promise.settle", fields), data)
}

impl Resonate {
    pub fn new(address: Address) -> Result<Self> {
        let host = address
            .url()
            .parse::<Uri>()?
            .authority()
            .ok_or("the URL has no host")?
            .as_str()
            .parse()?;
        Ok(Self(Arc::new(Pool { address, host, idle: Mutex::default() })))
    }
}

impl Runner for Resonate {
    async fn run_and_check(&self, workload: Workload, id: &str) -> Result<()> {
        let idle = self.0.idle.lock().pop();
        let sender = match idle {
            Some(sender) => sender,
            None => {
                let (sender, connection) =
                    http1::handshake(TokioIo::new(self.0.address.open().await?)).await?;
                tokio::spawn(connection);
                sender
            }
        };
        let mut line = Line { pool: &self.0, sender };
        match workload.greetings() {
            Some(steps) => line.run(id, steps).await?,
            None if workload == Workload::Empty => {
                line.ask(Method::GET, "/health", String::new(), "alive").await?
            }
            None => return Err(Error::invalid("--resonate is for hello5, hello3 and sequence100")),
        }
        self.0.idle.lock().push(line.sender);
        Ok(())
    }
}

impl Line<'_> {
    async fn run(&mut self, id: &str, steps: usize) -> Result<()> {
        let deadline = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() + DAY_MILLIS;
        let create = |own_id: &str, param: &str, scope: &str| {
            let lineage = format!(
                r#""resonate:branch":"{id}","resonate:origin":"{id}","resonate:parent":"{id}""#
            );
            let fields = format_args!(
                r#""id":"{own_id}","timeoutAt":{deadline},"param":{{{param}}},"tags":{{{lineage},"resonate:scope":{scope}}}"#
            );
            envelope("promise.create", fields)
        };
        let call = STANDARD
            .encode(format!(r#"{{"args":[{steps}],"kwargs":{{}},"func":"hello","version":1}}"#));
        let root = create(
            id,
            &format!(r#""data":"{call}""#),
            r#""global","resonate:target":"poll://any@bench""#,
        );
        let start =
            envelope("task.create", format_args!(r#""pid":"bench","ttl":60000,"action":{root}"#));
        self.post(start, r#""state":"acquired","version":1"#).await?;
        let fenced = |kind, action: String| {
            envelope(kind, format_args!(r#""id":"{id}","version":1,"action":{action}"#))
        };
        for step in 1..=steps {
            let child = format!("{id}:{step}");
            self.post(
                fenced("task.fence", create(&child, "", r#""local""#)),
                r#""state":"pending""#,
            )
            .await?;
            let (action, value) = settle(&child, &format!(r#""Hello, {child}!""#));
            self.post(fenced("task.fence", action), &value).await?;
        }
        let (action, value) = settle(id, &format!(r#""{steps} greetings from {id}""#));
        self.post(fenced("task.fulfill", action), &value).await
    }

    async fn post(&mut self, body: String, expected: &str) -> Result<()> {
        self.ask(Method::POST, "/", body, expected).await
    }

    async fn ask(
        &mut self,
        method: Method,
        path: &'static str,
        body: String,
        expected: &str,
    ) -> Result<()> {
        let mut request = Request::new(Full::from(body));
        (*request.method_mut(), *request.uri_mut()) = (method, Uri::from_static(path));
        *request.headers_mut() = self.pool.address.headers().clone();
        request.headers_mut().insert(HOST, self.pool.host.clone());
        self.sender.ready().await?;
        let response = self.sender.send_request(request).await?;
        let (status, body) = (response.status(), response.into_body().collect().await?.to_bytes());
        let body = String::from_utf8_lossy(&body);
        match status {
            StatusCode::OK => check(body.contains(expected)),
            _ => Err(Error::new(format_args!("the server answered {status}: {body}"))),
        }
    }
}

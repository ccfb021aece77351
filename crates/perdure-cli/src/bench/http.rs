//! Runs that are started and awaited over plain HTTP, as a program in any language would.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use perdure::{Error, Result};
use perdure_protocol::Address;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::check;
use super::load::Runner;
use super::workloads::{Workload, are_greetings};

/// One connection of HTTP/2, which all requests share.
#[derive(Clone)]
pub struct Http {
    sender: http2::SendRequest<Full<Bytes>>,
    address: Arc<Address>,
    uri: Uri,
}

#[derive(Deserialize)]
struct Outcome<T> {
    result: T,
}

fn start(
    address: &Address,
    uri: Uri,
    id: &str,
    function: &str,
    input: &str,
) -> Request<Full<Bytes>> {
    let mut request =
        Request::new(format!(r#"{{"id":"{id}","function":"{function}","input":{input}}}"#).into());
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
        (http::Method::POST, uri, address.headers().clone());
    request
}

async fn result<T: DeserializeOwned>(response: http::Response<Incoming>) -> Result<T> {
    let (status, body) = (response.status(), response.into_body().collect().await?.to_bytes());
    match status {
        StatusCode::OK => Ok(serde_json::from_slice::<Outcome<T>>(&body)?.result),
        _ => Err(Error::new(format_args!(
            "the server answered {status}: {}",
            String::from_utf8_lossy(&body)
        ))),
    }
}

fn uri(address: &Address) -> Result<Uri> {
    Ok(format!("{}/v1/runs?wait=10m", address.url()).parse()?)
}

impl Http {
    pub async fn connect(address: Address) -> Result<Self> {
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(address.open().await?)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, uri: uri(&address)?, address: Arc::new(address) })
    }
}

impl Runner for Http {
    async fn run_and_check(&self, workload: Workload, id: &str) -> Result<()> {
        let steps = workload
            .greetings()
            .ok_or_else(|| Error::invalid("--http is for hello5, hello3, sequence100 and crowd"))?;
        let request = start(&self.address, self.uri.clone(), id, "hello", &steps.to_string());
        check(are_greetings(
            &result::<Vec<String>>(self.sender.clone().send_request(request).await?).await?,
            steps,
        ))
    }
}

/// On a connection of HTTP/1.1 of its own.
pub async fn run_alone(address: &Address, id: &str, function: &str) -> Result<()> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(address.open().await?)).await?;
    tokio::spawn(connection);
    result(sender.send_request(start(address, uri(address)?, id, function, "null")).await?).await
}

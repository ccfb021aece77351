//! Opens a connection to a server.

use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use minicbor::Encode;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{client_async_with_config, tungstenite};

use crate::{DEFAULT_LEASE, Io, LEASE_HEADER, NAMESPACE_HEADER, Role, VERSION, Wire, wire};

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);

/// A server, and what is shown to it. It has no `Debug`, since it holds the token.
#[derive(Clone)]
pub struct Address {
    /// As it was given, without a last slash.
    url: String,
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
    headers: HeaderMap,
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// It may pass.
    #[error("{0}")]
    Unreachable(String),
    /// The token is missing, unknown or not enough.
    #[error("{0}")]
    Denied(String),
    /// What answered is no server that this can work with.
    #[error("{0}")]
    Unfit(String),
}

impl Address {
    /// `authority` is the PEM of the certificates to trust in place of the system's. No error repeats
    /// the URL, which may hold a password.
    pub fn new(
        url: &str,
        token: Option<&str>,
        namespace: &str,
        authority: Option<&[u8]>,
    ) -> Result<Self, String> {
        let url = url.trim().trim_end_matches('/');
        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or(
            "a server's URL looks like http://127.0.0.1:8001 or https://perdure.example.com",
        )?;
        if url.contains(['@', '?', '#']) {
            return Err(
                "a server's URL has no user, password or query; give the token by itself".into()
            );
        }
        let (host, is_secure) = (uri.host().unwrap_or_default(), uri.scheme_str() == Some("https"));
        if uri.port().is_none()
            && uri.authority().is_some_and(|authority| authority.as_str() != host)
        {
            return Err("the port in the server's URL is not a number from 0 to 65535".into());
        }
        let mut headers = HeaderMap::new();
        headers.insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(VERSION));
        headers.insert(
            NAMESPACE_HEADER,
            namespace.parse().map_err(|_| "the namespace is not plain text")?,
        );
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .map_err(|_| "the token is not one line of text")?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(Self {
            url: url.into(),
            host: host.trim_matches(['[', ']']).into(),
            port: uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
            tls: is_secure.then(|| connector(authority)).transpose()?,
            headers,
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The headers that name the token and the namespace, among others.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub async fn dial<Out: Encode<()>>(&self, role: Role) -> Result<Wire<Out>, DialError> {
        let handshake = tokio::time::timeout(HANDSHAKE_WITHIN, self.shake_hands(role)).await;
        handshake.unwrap_or_else(|_| {
            Err(self.unreachable(format_args!("it did not answer in {HANDSHAKE_WITHIN:?}")))
        })
    }

    /// The connection as it is before any HTTP.
    pub async fn open(&self) -> Result<Box<dyn Io>, DialError> {
        let stream = TcpStream::connect((&*self.host, self.port))
            .await
            .map_err(|error| self.unreachable(error))?;
        stream.set_nodelay(true).map_err(|error| self.unreachable(error))?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(self.host.clone()).map_err(|error| self.unfit(error))?;
        match tls.connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => {
                Err(self.unfit(format_args!("TLS failed: {error}")))
            }
            Err(error) => Err(self.unreachable(error)),
        }
    }

    async fn shake_hands<Out: Encode<()>>(&self, role: Role) -> Result<Wire<Out>, DialError> {
        let url = format!("ws{}{}", &self.url["http".len()..], role.path());
        let mut request = url.into_client_request().map_err(|error| self.unfit(error))?;
        request.headers_mut().extend(self.headers.clone());
        match client_async_with_config(request, self.open().await?, Some(wire::config())).await {
            Ok((socket, response)) => {
                let lease = response
                    .headers()
                    .get(LEASE_HEADER)
                    .and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
                Ok(Wire::new(
                    socket,
                    lease.map_or(DEFAULT_LEASE, |millis| Duration::from_millis(millis.into())),
                    usize::MAX,
                ))
            }
            Err(tungstenite::Error::Http(response)) => Err(self.refusal(&response)),
            Err(tungstenite::Error::Protocol(
                tungstenite::error::ProtocolError::HttparseError(_),
            )) => Err(self.unfit(
                "it does not speak plain HTTP; if it has TLS, its URL begins with https://",
            )),
            Err(error) => Err(self.unreachable(error)),
        }
    }

    fn refusal(&self, response: &Response<Option<Vec<u8>>>) -> DialError {
        let body = serde_json::from_slice::<serde_json::Value>(
            response.body().as_deref().unwrap_or_default(),
        )
        .unwrap_or_default();
        let (status, message) = (response.status(), body["error"]["message"].as_str());
        let why = message.map_or_else(|| format!("it answered {status}"), str::to_owned);
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                DialError::Denied(format!("the server at {} refused: {why}", self.url))
            }
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                self.unreachable(why)
            }
            _ => self.unfit(why),
        }
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> DialError {
        DialError::Unreachable(format!("cannot reach the server at {}: {why}", self.url))
    }

    fn unfit(&self, why: impl std::fmt::Display) -> DialError {
        DialError::Unfit(format!("cannot work with the server at {}: {why}", self.url))
    }
}

fn connector(authority: Option<&[u8]>) -> Result<TlsConnector, String> {
    let certificates = match authority {
        Some(pem) => CertificateDer::pem_slice_iter(pem)
            .collect::<Result<_, _>>()
            .map_err(|error| format!("the certificate to trust is not PEM: {error}"))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(certificates).0 == 0 {
        return Err("found no certificate to trust; give one in PEM".into());
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

/// The waits between tries: none at first, then from 10 ms doubling to a second, each up to half
/// shorter so that those who lost one server do not come back all at once.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn next_wait(&mut self) -> Duration {
        let wait = self.0.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.0 = (self.0 * 2).clamp(Duration::from_millis(10), Duration::from_secs(1));
        wait
    }
}

//! How a server is set up.

use std::sync::Arc;
use std::time::Duration;

use perdure_protocol::DEFAULT_LEASE;
use perdure_sdk::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Token;
use crate::access::Guard;
use crate::resonate::Destinations;

const DEFAULT_ADDRESSES: [&str; 2] = ["127.0.0.1:8001", "127.0.0.1:4001"];
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// The settings of a [`Server`](crate::Server). By default it serves this machine only, with no token.
#[derive(Clone)]
#[must_use]
pub struct Options {
    listen: Vec<String>,
    tokens: Vec<Token>,
    hosts: Vec<String>,
    push_to: Vec<String>,
    push_token: Option<String>,
    push_rate: u32,
    tls: Option<(Vec<u8>, Vec<u8>)>,
    pub(crate) lease: Duration,
    pub(crate) read_timeout: Duration,
    pub(crate) max_connections: usize,
}

impl Default for Options {
    fn default() -> Self {
        let (listen, tokens, hosts, push_to, push_token, tls) = Default::default();
        Self {
            listen,
            tokens,
            hosts,
            push_to,
            push_token,
            push_rate: 100,
            tls,
            lease: DEFAULT_LEASE,
            read_timeout: Duration::from_secs(10),
            max_connections: 20_000,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an address, as in `0.0.0.0:8001`. Without one it listens on `127.0.0.1:8001` and
    /// `127.0.0.1:4001`. Any but a loopback address needs a token.
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.listen.push(address.to_string());
        self
    }

    /// Adds a token. Once there is one, every request must show one.
    pub fn token(mut self, token: Token) -> Self {
        self.tokens.push(token);
        self
    }

    /// Lets a server without tokens answer to this host's name too, as behind a proxy.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// Lets clients of the Resonate protocol have messages posted to this URL, and to those below it.
    pub fn allow_push(mut self, url: impl Into<String>) -> Self {
        self.push_to.push(url.into());
        self
    }

    /// Sets a bearer token that each such message shows.
    pub fn push_token(self, secret: impl Into<String>) -> Self {
        Self { push_token: Some(secret.into()), ..self }
    }

    /// Sets how many such messages leave in a second. The default is 100.
    pub fn push_rate(self, push_rate: u32) -> Self {
        Self { push_rate, ..self }
    }

    /// Serves TLS on every address, with a chain of certificates and its key, both in PEM.
    pub fn tls(self, certificates: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self { tls: Some((certificates.into(), key.into())), ..self }
    }

    /// Sets how long a worker may be silent before its work moves on. The default is 10 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets how long a connection may take to send a request's head, or be idle between requests. A
    /// body gets as long, and a second more for each 16 KiB. The default is 10 seconds.
    pub fn read_timeout(self, read_timeout: Duration) -> Self {
        Self { read_timeout, ..self }
    }

    /// Sets how many connections it has at once. The default is 20,000.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    pub(crate) fn addresses(&self) -> Vec<&str> {
        if self.listen.is_empty() {
            DEFAULT_ADDRESSES.into()
        } else {
            self.listen.iter().map(|address| address.trim()).collect()
        }
    }

    /// It checks the other settings too.
    pub(crate) fn guard(&self) -> Result<Guard> {
        for (name, wait) in [("lease", self.lease), ("read_timeout", self.read_timeout)] {
            if !(SHORTEST_WAIT..=LONGEST_WAIT).contains(&wait) {
                return Err(Error::invalid(format_args!(
                    "`{name}` is {wait:?}, and must be from 100 ms to an hour"
                )));
            }
        }
        if self.max_connections == 0 {
            return Err(Error::invalid("`max_connections` must be at least 1"));
        }
        Guard::new(&self.tokens, &self.hosts)
    }

    pub(crate) fn destinations(&self) -> Result<Destinations> {
        Destinations::new(&self.push_to, self.push_token.as_deref(), self.push_rate)
    }

    pub(crate) fn acceptor(&self) -> Result<Option<TlsAcceptor>> {
        let Some((certificates, key)) = &self.tls else { return Ok(None) };
        let chain = CertificateDer::pem_slice_iter(certificates)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty());
        let chain = chain
            .ok_or_else(|| Error::invalid("the TLS certificate holds no certificate in PEM"))?;
        // The parser's error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| Error::invalid("the TLS key holds no unencrypted private key in PEM"))?;
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?;
        let config = builder.with_no_client_auth().with_single_cert(chain, key);
        let mut config = config.map_err(|error| {
            Error::invalid(format_args!("the TLS certificate and key cannot be used: {error}"))
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Some(Arc::new(config).into()))
    }
}

//! The client and the worker of a server.

mod backup;
mod connection;
mod link;
mod worker;

use std::pin::Pin;
use std::time::Duration;

use perdure_protocol::{Address, DialError};

pub(crate) use self::backup::backup;
pub(crate) use self::connection::Connection;
pub use self::worker::{Worker, WorkerBuilder, stop_signal};
use crate::client::{Link, namespace_of};
use crate::registry::Registry;
use crate::{Client, Error, ErrorKind, Result};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

type Connecting<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// A connection to be made, as a [`Client`] or as a [`Worker`]. Await it to get a `Result<T>`.
#[must_use = "nothing connects until this is awaited"]
pub struct Connect<T> {
    url: String,
    token: Option<String>,
    namespace: String,
    authority: Option<Vec<u8>>,
    patience: Duration,
    open: Box<dyn FnOnce(Target) -> Connecting<T> + Send>,
}

struct Target {
    address: Address,
    /// As keys hold it.
    namespace: String,
    patience: Duration,
}

impl<T> Connect<T> {
    fn new<F: Future<Output = Result<T>> + Send + 'static>(
        url: &str,
        open: impl FnOnce(Target) -> F + Send + 'static,
    ) -> Self {
        let open = Box::new(|target| Box::pin(open(target)) as _);
        Self {
            url: url.into(),
            token: None,
            namespace: "default".into(),
            authority: None,
            patience: DEFAULT_PATIENCE,
            open,
        }
    }

    /// Shows the server this bearer token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Works in this namespace, and not in `default`.
    pub fn namespace(self, name: impl Into<String>) -> Self {
        Self { namespace: name.into(), ..self }
    }

    /// For an `https` URL, trusts the certificates in this PEM in place of the system's.
    pub fn ca_certificate(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { authority: Some(pem.into()), ..self }
    }

    /// Sets how long a client's requests wait for a server that has gone, and how long a worker waits
    /// for its first connection. The default is a minute.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }
}

impl<T: 'static> IntoFuture for Connect<T> {
    type Output = Result<T>;
    type IntoFuture = Connecting<T>;

    fn into_future(self) -> Connecting<T> {
        Box::pin(async move {
            let Self { url, token, namespace, authority, patience, open } = self;
            let space = namespace_of(&namespace)?.to_owned();
            let address = Address::new(&url, token.as_deref(), &namespace, authority.as_deref())
                .map_err(Error::invalid)?;
            open(Target { address, namespace: space, patience }).await
        })
    }
}

impl Client {
    /// Connects to a server, as in `http://127.0.0.1:8001`. It is an error if none is there now.
    ///
    /// Later, a lost connection is made again, and each request that was under way acts once. The
    /// connection is served by the tokio runtime that this is awaited on.
    pub fn connect(url: impl AsRef<str>) -> Connect<Self> {
        Connect::new(url.as_ref(), async |Target { address, namespace, patience }| {
            let connection = Connection::open(address, patience).await?;
            Ok(Self::new(Link::Remote(connection), &namespace, Registry::of_client()))
        })
    }
}

fn dial_error(error: DialError) -> Error {
    let kind = match error {
        DialError::Unreachable(_) => ErrorKind::Unavailable,
        DialError::Denied(_) => ErrorKind::Denied,
        DialError::Unfit(_) => ErrorKind::Invalid,
    };
    Error::of(kind, error.to_string())
}

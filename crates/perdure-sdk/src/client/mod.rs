//! The handle through which a program starts and observes runs, wherever the engine is.

mod control;
mod entities;
mod journal;
mod lists;
mod request;
mod run;
mod starts;
mod upkeep;

use std::sync::Arc;
use std::time::SystemTime;

use perdure_core::{Key, Text};
use perdure_engine::{Answer, Command, Input, Refusal, Reply};
use tokio::sync::oneshot;

pub use self::control::{Follow, StandalonePromise};
pub use self::entities::AnyEntity;
pub use self::journal::{JournalEntry, JournalPage};
pub use self::lists::{Filter, Page, RunSummary};
pub(crate) use self::request::accepted;
pub use self::request::{Request, Sending, Start};
pub use self::run::Run;
pub use self::upkeep::Metrics;
use crate::engine::Embedded;
use crate::registry::Registry;
use crate::{Error, ErrorKind, Result};

const MAX_NAMESPACE_BYTES: usize = 64;

/// Starts and observes the runs of one namespace. Clones share one engine, or one connection.
///
/// An [`Engine`](crate::Engine) is a client of itself. With the feature `remote`, `Client::connect`
/// gives one of a server. Every answer waits until what it reveals is on disk.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    link: Link,
    namespace: String,
    registry: Arc<Registry>,
}

pub(crate) enum Link {
    Embedded(Arc<Embedded>),
    #[cfg(feature = "remote")]
    Remote(crate::remote::Connection),
}

impl Client {
    /// `namespace` is as [`namespace_of`] gives it.
    pub(crate) fn new(link: Link, namespace: &str, registry: Arc<Registry>) -> Self {
        Self(Arc::new(Inner { link, namespace: namespace.into(), registry }))
    }

    /// The engine's clock. It differs from this machine's only in a [test](crate::testing).
    pub fn now(&self) -> SystemTime {
        match &self.0.link {
            Link::Embedded(engine) => engine.now(),
            #[cfg(feature = "remote")]
            Link::Remote(_) => SystemTime::now(),
        }
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.0.registry
    }

    #[inline]
    fn space(&self) -> &str {
        &self.0.namespace
    }

    fn space_name(&self) -> Text {
        self.space().into()
    }

    #[inline]
    fn key_of(&self, id: &str) -> Result<Key> {
        Key::new(self.space(), id).map_err(Error::invalid)
    }

    #[inline]
    fn post(&self, input: Input) {
        match &self.0.link {
            Link::Embedded(engine) => engine.running.mailbox().send(input),
            #[cfg(feature = "remote")]
            Link::Remote(connection) => connection.post(input),
        }
    }

    /// For a request that is about no one run.
    pub(crate) async fn exchange(&self, input: impl FnOnce(Reply) -> Input) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        self.post(input(reply));
        answer
            .await
            .unwrap_or(Err(Refusal::Closed))
            .map_err(|refusal| Error::from_refusal(&"", refusal))
    }

    async fn command(&self, command: Command) -> Result<Answer> {
        self.exchange(|reply| Input::Command(command, reply)).await
    }
}

/// What keys hold for the namespace of this name. The default one takes no room in them.
#[doc(hidden)]
pub fn namespace_of(name: &str) -> Result<&str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    match name {
        "default" => Ok(""),
        _ if (1..=MAX_NAMESPACE_BYTES).contains(&name.len()) && name.chars().all(is_plain) => {
            Ok(name)
        }
        _ => Err(Error::invalid(format_args!(
            "a namespace is 1 to {MAX_NAMESPACE_BYTES} ASCII letters, digits, `-`, `_` and `.`"
        ))),
    }
}

/// Only a server could give an answer that does not fit its question.
fn misanswered() -> Error {
    Error::of(ErrorKind::Unavailable, "the server's answer does not fit the request".into())
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

use std::fmt;
use std::marker::PhantomData;

use perdure_core::Key;
use perdure_engine::{Answer, Ask};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Request, Sending, misanswered};
use crate::error::Named;
use crate::{Client, Error, Follow, Result, Status, json};

/// A handle to a run whose result is a `T`. The run goes on whether or not this is kept.
pub struct Run<T> {
    client: Client,
    key: Key,
    result: PhantomData<fn() -> T>,
}

impl<T> Run<T> {
    pub(crate) fn new(client: Client, key: Key) -> Self {
        Self { client, key, result: PhantomData }
    }

    /// The run's id.
    pub fn id(&self) -> String {
        self.key.id().into_owned()
    }

    /// Waits until the run has finished. If it parks, this returns the reason as an error of the
    /// kind [`Parked`](crate::ErrorKind::Parked), and the run stays resumable.
    pub async fn result(&self) -> Result<T>
    where
        T: DeserializeOwned,
    {
        Request::new(&self.client, Ok((self.key.clone(), Ask::Result)), result_of).await
    }

    /// Tells where the run stands.
    pub async fn status(&self) -> Result<Status> {
        self.client.status(self.id()).await
    }

    /// See [`Client::signal`].
    pub fn signal(&self, name: &str, value: impl Serialize) -> Sending {
        self.client.signal(self.id(), name, value)
    }

    /// See [`Client::resolve`].
    pub fn resolve(&self, name: &str, value: impl Serialize) -> Sending {
        self.client.resolve(self.id(), name, value)
    }

    /// See [`Client::reject`].
    pub fn reject(&self, name: &str, error: impl Into<Error>) -> Sending {
        self.client.reject(self.id(), name, error)
    }

    /// See [`Client::cancel`].
    pub async fn cancel(&self) -> Result<()> {
        self.client.cancel(self.id()).await
    }

    /// See [`Client::follow`].
    pub fn follow<P: DeserializeOwned>(&self) -> Follow<P> {
        self.client.follow(self.id())
    }

    pub(super) fn key(&self) -> &Key {
        &self.key
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }
}

pub(crate) fn result_of<T: DeserializeOwned>(_: &Client, key: &Key, answer: Answer) -> Result<T> {
    let Answer::Finished(outcome) = answer else { return Err(misanswered()) };
    let value = outcome.map_err(|failure| Error::from_failure(*failure))?;
    json::read(format_args!("{} returned", Named(key)), &value)
}

impl<T> Clone for Run<T> {
    fn clone(&self) -> Self {
        Self::new(self.client.clone(), self.key.clone())
    }
}

impl<T> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.key).finish()
    }
}

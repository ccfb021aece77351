use std::fmt;
use std::marker::PhantomData;

use perdure_core::Key;
use perdure_engine::{Answer, Ask};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Request, Sending};
use crate::error::Named;
use crate::{Engine, Error, Follow, Result, Status, json};

/// A handle to a run whose result is a `T`. The run goes on whether or not this is kept.
pub struct Run<T> {
    engine: Engine,
    key: Key,
    result: PhantomData<fn() -> T>,
}

impl<T> Run<T> {
    pub(crate) fn new(engine: Engine, key: Key) -> Self {
        Self { engine, key, result: PhantomData }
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
        Request::new(&self.engine, Ok((self.key.clone(), Ask::Result)), result_of).await
    }

    /// Tells where the run stands.
    pub async fn status(&self) -> Result<Status> {
        self.engine.status(self.id()).await
    }

    /// See [`Engine::signal`].
    pub fn signal(&self, name: &str, value: impl Serialize) -> Sending {
        self.engine.signal(self.id(), name, value)
    }

    /// See [`Engine::resolve`].
    pub fn resolve(&self, name: &str, value: impl Serialize) -> Sending {
        self.engine.resolve(self.id(), name, value)
    }

    /// See [`Engine::reject`].
    pub fn reject(&self, name: &str, error: impl Into<Error>) -> Sending {
        self.engine.reject(self.id(), name, error)
    }

    /// See [`Engine::cancel`].
    pub async fn cancel(&self) -> Result<()> {
        self.engine.cancel(self.id()).await
    }

    /// See [`Engine::follow`].
    pub fn follow<P: DeserializeOwned>(&self) -> Follow<P> {
        self.engine.follow(self.id())
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.engine
    }
}

pub(crate) fn result_of<T: DeserializeOwned>(_: &Engine, key: &Key, answer: Answer) -> Result<T> {
    let Answer::Finished(outcome) = answer else { unreachable!("a result was asked for") };
    let value = outcome.map_err(|failure| Error::from_failure(*failure))?;
    json::read(format_args!("{} returned", Named(key)), &value)
}

impl<T> Clone for Run<T> {
    fn clone(&self) -> Self {
        Self::new(self.engine.clone(), self.key.clone())
    }
}

impl<T> fmt::Debug for Run<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.key).finish()
    }
}

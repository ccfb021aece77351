use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use perdure_core::Key;
use perdure_engine::{Answer, Ask};
use serde::de::DeserializeOwned;

use super::status_of;
use crate::{Engine, Error, Result, Status, json};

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
        result_of(&self.key, self.engine.ask(&self.key, Ask::Result).await?)
    }

    /// Tells where the run stands.
    pub async fn status(&self) -> Result<Status> {
        self.engine.ask(&self.key, Ask::Status).await.map(status_of)
    }
}

pub(crate) fn result_of<T: DeserializeOwned>(key: &Key, answer: Answer) -> Result<T> {
    let Answer::Finished(outcome) = answer else { unreachable!("a result was asked for") };
    let value = outcome.map_err(|failure| Error::from_failure(*failure))?;
    json::decode(&value).map_err(|error| {
        let wanted = type_name::<T>();
        Error::invalid(format_args!("run {key} returned {value}, which is no `{wanted}`: {error}"))
    })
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

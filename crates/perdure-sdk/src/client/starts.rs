//! Starting runs, and finding them again.

use std::pin::Pin;

use futures_util::{StreamExt, stream};
use perdure_core::{Beginning, Key, Options, Payload};
use perdure_engine::{Answer, Ask};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::request::accepted;
use super::run::result_of;
use super::{Request, Start};
use crate::definition::Item;

use crate::{Client, Error, Function, Result, Run};

const STARTS_AT_ONCE: usize = 2048;

impl Client {
    /// Starts a run of `function`. Awaiting it gives a handle, once the start is durable.
    ///
    /// If a run has this id already, this attaches to it, so a start can safely be repeated.
    /// Another function or input under that id is an error.
    pub fn start<F: Function>(
        &self,
        id: impl AsRef<str>,
        function: F,
        input: F::Input,
    ) -> Start<Run<F::Output>> {
        Start(Request::new(self, self.prepare(id.as_ref(), function.item(), &input, false), handle))
    }

    /// [`start`](Self::start) and [`result`](Run::result) in one request.
    #[inline]
    pub fn run<F: Function>(
        &self,
        id: impl AsRef<str>,
        function: F,
        input: F::Input,
    ) -> Start<F::Output> {
        Start(Request::new(
            self,
            self.prepare(id.as_ref(), function.item(), &input, true),
            result_of,
        ))
    }

    /// Like [`start`](Self::start), for the latest version of a function whose name is known only at
    /// run time. The input must fit the function's parameters, or else a run on a worker parks.
    pub fn start_by_name<T: DeserializeOwned>(
        &self,
        id: impl AsRef<str>,
        function: &str,
        input: impl Serialize,
    ) -> Start<Run<T>> {
        Start(Request::new(
            self,
            self.prepare_by_name(id.as_ref(), function, &input, false),
            handle,
        ))
    }

    /// [`start_by_name`](Self::start_by_name) and [`result`](Run::result) in one request.
    pub fn run_by_name<T: DeserializeOwned>(
        &self,
        id: impl AsRef<str>,
        function: &str,
        input: impl Serialize,
    ) -> Start<T> {
        Start(Request::new(
            self,
            self.prepare_by_name(id.as_ref(), function, &input, true),
            result_of,
        ))
    }

    /// Makes any number of starts, many to a commit, and returns each one's result in order. They do
    /// not commit together, but the whole batch can safely be repeated.
    ///
    /// ```
    /// # #[perdure::function] async fn import(_: perdure::Context, row: u32) -> perdure::Result<()> { Ok(()) }
    /// # async fn example(engine: perdure::Engine) {
    /// let starts = (0..10_000).map(|row| engine.start(format!("import-{row}"), import, row));
    /// let runs = engine.start_all(starts).await;
    /// # }
    /// ```
    pub fn start_all<'a, T: Send + 'a>(
        &self,
        starts: impl IntoIterator<Item = Start<T>, IntoIter: Send + 'a>,
    ) -> Pin<Box<dyn Future<Output = Vec<Result<T>>> + Send + 'a>> {
        Box::pin(stream::iter(starts).buffered(STARTS_AT_ONCE).collect())
    }

    /// Finds an existing run, whose result is a `T`.
    pub async fn attach<T: DeserializeOwned>(&self, id: impl AsRef<str>) -> Result<Run<T>> {
        Request::by_id(self, id.as_ref(), Ok(Ask::Status), handle).await
    }

    /// Waits for the [result](Run::result) of an existing run.
    pub async fn result<T: DeserializeOwned>(&self, id: impl AsRef<str>) -> Result<T> {
        Request::by_id(self, id.as_ref(), Ok(Ask::Result), result_of).await
    }

    #[inline]
    fn prepare(
        &self,
        id: &str,
        item: &Item,
        input: &impl Serialize,
        wait: bool,
    ) -> Result<(Key, Ask)> {
        let options = self.registry().check(item).map_err(Error::invalid)?;
        Ok((self.key_of(id)?, start(item.name, options, item.encode_input(input)?, wait)))
    }

    fn prepare_by_name(
        &self,
        id: &str,
        function: &str,
        input: &impl Serialize,
        wait: bool,
    ) -> Result<(Key, Ask)> {
        let (key, found) =
            (self.key_of(id)?, self.registry().by_name(Some("function"), function, input)?);
        Ok((key, start(function, found.options, found.input, wait)))
    }
}

#[inline]
fn start(function: &str, options: Option<Box<Options>>, input: Payload, wait: bool) -> Ask {
    Ask::Start { beginning: Beginning { function: function.into(), input, time: 0, options }, wait }
}

pub(super) fn handle<T>(client: &Client, key: &Key, answer: Answer) -> Result<Run<T>> {
    accepted(client, key, answer).map(|()| Run::new(client.clone(), key.clone()))
}

//! What a step is given, and how its code becomes work for the engine.

use std::any::{Any, TypeId, type_name};
use std::sync::Arc;

use perdure_core::{Key, Payload, PromiseRef};
use perdure_engine::{Attempt, AttemptId, Input, Mailbox, StepResult, StopSignal, Work};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::definition::{Code, Item, Returns};
use crate::{Error, Result, json};

/// The application's shared values, one of each type.
pub(crate) type States = foldhash::HashMap<TypeId, Box<dyn Any + Send + Sync>>;

/// What a step can know about its call. A step that wants it takes it as its first parameter.
#[derive(Clone)]
pub struct StepContext {
    item: &'static Item,
    promise: PromiseRef,
    attempt: u32,
    progress: Option<Box<Payload>>,
    line: Line,
    states: Arc<States>,
}

/// An attempt's connection to the engine.
#[derive(Clone)]
struct Line {
    id: AttemptId,
    stop: Arc<StopSignal>,
    mailbox: Mailbox,
}

impl Line {
    fn of(Given { attempt, mailbox, .. }: Given<'_>) -> Self {
        Self { id: attempt.id, stop: attempt.stop.clone(), mailbox: mailbox.clone() }
    }

    /// The line of an attempt whose timeouts count from its first beat.
    #[inline]
    fn if_timed(given: Given<'_>) -> Option<Box<Self>> {
        given.attempt.is_timed.then(|| Box::new(Self::of(given)))
    }

    fn beat(&self, progress: Option<Payload>) {
        if self.stop.beat(progress) {
            self.mailbox.send(Input::Heartbeat(self.id));
        }
    }
}

impl StepContext {
    /// The same for every attempt of this call, and for no other call in any store. It is a UUID.
    ///
    /// A step may run again after a crash. Give this to the service that it changes, so that the
    /// change happens once.
    ///
    /// # Panics
    ///
    /// In a `speculative` step, which may run for a call that is never recorded.
    pub fn idempotency_key(&self) -> String {
        assert!(
            !matches!(self.item.code, Code::Step { speculative: true, .. }),
            "{} is speculative, so it has no idempotency key",
            self.item
        );
        // Version 8, variant 1: the UUID whose other bits are the application's own.
        let bits = self.promise.identity() & !(0xf << 76 | 0x3 << 62) | 0x8 << 76 | 0x2 << 62;
        let hex = format!("{bits:032x}");
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    /// One more than the failures recorded for this call. A crash is not counted as a failure.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The id of the run that made the call.
    pub fn run_id(&self) -> String {
        self.promise.run.id().into_owned()
    }

    pub(crate) fn run_key(&self) -> &Key {
        &self.promise.run
    }

    /// The value of this type that was given to [`EngineBuilder::state`](crate::EngineBuilder::state).
    pub fn state<T: Any>(&self) -> Result<&T> {
        let state = self.states.get(&TypeId::of::<T>()).and_then(|state| state.downcast_ref());
        state.ok_or_else(|| {
            Error::new(format_args!(
                "the engine has no state of type `{}`; add `.state(…)` to its builder",
                type_name::<T>()
            ))
        })
    }

    /// Says that the step is alive, and how far it has come. It is cheap: the latest progress is
    /// recorded about ten times a second, and when the attempt fails. Pass `()` if there is none.
    pub fn heartbeat(&self, progress: impl Serialize) -> Result<()> {
        let progress = json::of("the heartbeat's progress", &progress)?;
        self.line.beat(Some(progress).filter(|progress| *progress != Payload::null()));
        Ok(())
    }

    /// The progress of the last heartbeat that was recorded of an earlier attempt.
    pub fn last_progress<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.progress
            .as_ref()
            .map(|value| json::read(format_args!("the last heartbeat carried"), value))
            .transpose()
    }

    /// Whether the call has been cancelled.
    ///
    /// A cancelled async step is dropped at its next await, unless it has used this or
    /// [`cancelled`](Self::cancelled): then it is trusted to stop by itself.
    pub fn is_cancelled(&self) -> bool {
        self.line.stop.is_cancelled()
    }

    /// Whether the result is no longer wanted: the call was cancelled, terminated or timed out, or the
    /// engine has shut down. A blocking step that takes long should ask, since a program
    /// cannot exit while one runs.
    pub fn should_stop(&self) -> bool {
        self.is_cancelled() || self.line.stop.is_abandoned()
    }

    /// Waits until the call is cancelled.
    pub async fn cancelled(&self) {
        self.line.stop.cancelled().await;
    }
}

/// One attempt, as the engine hands it over.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub(crate) item: &'static Item,
    pub(crate) attempt: &'a Attempt,
    pub(crate) mailbox: &'a Mailbox,
    pub(crate) states: &'a Arc<States>,
}

/// A step's context, or `()` for a step that takes none and so does not pay for one.
pub trait Wanted: Send + 'static {
    fn take(given: Given<'_>) -> Self;
}

impl Wanted for () {
    fn take(_: Given<'_>) {}
}

impl Wanted for StepContext {
    fn take(given @ Given { item, attempt, states, .. }: Given<'_>) -> Self {
        let (promise, progress, line) =
            (attempt.promise.clone(), attempt.progress.clone(), Line::of(given));
        Self { item, promise, attempt: attempt.number, progress, line, states: states.clone() }
    }
}

#[doc(hidden)]
pub fn async_step<C, I, F>(given: Given<'_>, step: impl FnOnce(C, I) -> F + Send + 'static) -> Work
where
    C: Wanted,
    I: DeserializeOwned,
    F: Future<Output: Returns> + Send,
{
    let (item, context, input) = (given.item, C::take(given), given.attempt.input.clone());
    let timed = Line::if_timed(given);
    Work::Async(Box::pin(async move {
        timed.into_iter().for_each(|line| line.beat(None));
        let future = match decode(item, &input) {
            Ok(input) => step(context, input),
            Err(park) => return park,
        };
        conclude(item, future.await)
    }))
}

#[doc(hidden)]
pub fn blocking_step<C, I, R>(
    given: Given<'_>,
    step: impl FnOnce(C, I) -> R + Send + 'static,
) -> Work
where
    C: Wanted,
    I: DeserializeOwned,
    R: Returns,
{
    let (item, context, input) = (given.item, C::take(given), given.attempt.input.clone());
    let timed = Line::if_timed(given);
    Work::Blocking(Box::new(move || {
        timed.into_iter().for_each(|line| line.beat(None));
        run_plainly(item, &input, |input| step(context, input))
    }))
}

pub(crate) fn run_plainly<I: DeserializeOwned, R: Returns>(
    item: &Item,
    input: &Payload,
    step: impl FnOnce(I) -> R,
) -> StepResult {
    decode(item, input).map_or_else(|park| park, |input| conclude(item, step(input)))
}

fn decode<I: DeserializeOwned>(item: &Item, input: &Payload) -> Result<I, StepResult> {
    json::decode(input).map_err(|error| {
        StepResult::Park(format!("{item} cannot take its recorded input {input}: {error}"))
    })
}

fn conclude(item: &Item, result: impl Returns) -> StepResult {
    match item.encode_result(result) {
        Err(error) if !error.is_final() => {
            let delay = error.delay();
            StepResult::Failed(error.into_failure(), delay)
        }
        settled => StepResult::Settled(settled.map_err(Error::into_failure)),
    }
}

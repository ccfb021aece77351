//! The handle to one call's durable result, and the call's options.

use std::any::type_name;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, SystemTime};

use perdure_core::{Call, CallId, Options};
use serde::de::DeserializeOwned;

use super::ledger::Called;
use super::scope::{Scope, foreign};
use crate::options::{Target, run_options, text};
use crate::time::millis;
use crate::{Callable, Context, Error, Operation, Result, Retry, json};

/// The durable result of a call or a wait. Await it to get a `Result<T>`.
///
/// Dropping it does not stop a call; losing a [`race`](crate::Context::race) does. Options are set
/// before the function's next await, and may change while runs are under way.
#[must_use = "the call is made either way, but without `.await` the function does not wait for it"]
pub struct Promise<T> {
    state: State,
    value: PhantomData<fn() -> T>,
}

enum State {
    Made(Made),
    /// Nothing was recorded, and a replay is refused in the same way.
    Refused(Error),
    Taken,
}

struct Made {
    scope: Arc<Scope>,
    call: CallId,
    called: Called,
    /// Such a call would only wake the run for nothing, once nobody can await it.
    only_waits: bool,
}

impl<T> Promise<T> {
    #[inline]
    pub(super) fn new(scope: Arc<Scope>, call: CallId, called: Called, only_waits: bool) -> Self {
        Self { state: State::Made(Made { scope, call, called, only_waits }), value: PhantomData }
    }

    pub(super) fn refused(error: Error) -> Self {
        Self { state: State::Refused(error), value: PhantomData }
    }

    /// Gives up after this long, with all attempts and waits counted, and gives an error of the kind
    /// [`TimedOut`](crate::ErrorKind::TimedOut). A step is dropped, and a child is cancelled.
    pub fn timeout(self, duration: Duration) -> Self {
        self.set("timeout", Target::Any, |options| options.timeout = Some(millis(duration)))
    }

    /// Sets the retry policy of this call to a step.
    pub fn retry(self, policy: Retry) -> Self {
        self.set("retry", Target::Step, |options| options.retry = Some(policy.0))
    }

    /// Drops an attempt of the step that takes longer than this. That counts as a failure.
    pub fn attempt_timeout(self, duration: Duration) -> Self {
        self.set("attempt_timeout", Target::Step, |options| {
            options.attempt_timeout = Some(millis(duration))
        })
    }

    /// Drops an attempt of the step that gives no [heartbeat](crate::StepContext::heartbeat) for this
    /// long. That counts as a failure.
    pub fn heartbeat_timeout(self, duration: Duration) -> Self {
        self.set("heartbeat_timeout", Target::Step, |options| {
            options.heartbeat_timeout = Some(millis(duration))
        })
    }

    /// Never runs the step again after a crash, and gives an error of the kind
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) instead. Errors are retried only under a
    /// policy that is set.
    pub fn at_most_once(self) -> Self {
        self.set("at_most_once", Target::Step, |options| options.at_most_once = true)
    }

    run_options!();

    /// Gives this call to a function an id of its own, as [`Client::start`](crate::Client::start)
    /// does: if a run has that id already, the call attaches to it.
    pub fn id(self, id: impl AsRef<str>) -> Self {
        match text("id", id.as_ref()) {
            Ok(id) => self.change("id", Target::Function, |call| {
                if let Call::Function { id: own, .. } = call {
                    *own = Some(id);
                }
            }),
            Err(error) => self.refuse(error),
        }
    }

    /// Registers an [undo](Context::undo) beside this call. It runs unless this call failed with an
    /// error of its own, or is known not to have begun. An interrupted step or child may leave it
    /// nothing to undo. Whether an operation ran is always known.
    pub fn undo<K, C: Callable<K>>(self, target: C, input: C::Input) -> Self {
        self.beside(|cx| cx.prepare(target.item(), &input))
    }

    /// Like [`undo`](Self::undo), with an entity's operation.
    pub fn undo_operation<U>(self, operation: Operation<U>) -> Self {
        self.beside(|cx| cx.operation(operation, true))
    }

    fn beside(self, undo: impl FnOnce(&Context) -> Result<(Call, Called)>) -> Self {
        let promise = self.change("undo", Target::Any, |_| {});
        let State::Made(Made { scope, call, .. }) = &promise.state else { return promise };
        let cx = Context { scope: scope.clone() };
        match undo(&cx).and_then(|undo| cx.register_undo(undo, Some(*call))) {
            Ok(()) => promise,
            Err(error) => promise.refuse(error),
        }
    }

    fn refuse(self, error: Error) -> Self {
        match &self.state {
            State::Made(made) => made.release(true),
            State::Refused(_) | State::Taken => return self,
        }
        Self::refused(error)
    }

    fn set(self, option: &str, target: Target, set: impl FnOnce(&mut Options)) -> Self {
        self.change(option, target, |call| {
            if let Some(options) = call.options() {
                set(options.get_or_insert_default());
            }
        })
    }

    fn change(self, option: &str, target: Target, change: impl FnOnce(&mut Call)) -> Self {
        if let State::Made(Made { scope, call, .. }) = &self.state
            && let Some(mut ledger) = scope.use_ledger()
        {
            match ledger.unsealed(*call) {
                Some(made) if target.includes(made) => change(made),
                Some(_) => ledger.fault(|| format!("call {call}: `.{option}` is for {target}")),
                None => ledger.fault(|| {
                    format!("call {call}: `.{option}` came after an await, when the call had already left")
                }),
            }
        }
        self
    }
}

impl Made {
    fn release(&self, cancel: bool) {
        if let Some(mut ledger) = self.scope.own_ledger() {
            ledger.release(self.call, cancel);
        }
    }
}

#[inline]
pub(super) fn poll_call<T: DeserializeOwned>(
    scope: &Scope,
    call: CallId,
    called: Called,
    waker: &task::Waker,
) -> Option<Result<T>> {
    let Some(mut ledger) = scope.use_ledger() else { return Some(Err(foreign())) };
    let outcome = ledger.poll(call, waker)?;
    drop(ledger);
    let value = match outcome {
        Ok(value) => value,
        Err(failure) => return Some(Err(Error::from_failure(*failure))),
    };
    let misfit = |error| {
        let wanted = type_name::<T>();
        scope.ledger.lock().fault(|| {
            format!(
                "call {call} ({called}) recorded the result {value}, but found code that expects a \
                 `{wanted}`: {error}"
            )
        });
    };
    json::decode(&value).map_err(misfit).ok().map(Ok)
}

impl<T: DeserializeOwned> Future for Promise<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<T>> {
        let result = match &self.state {
            State::Made(made) => poll_call(&made.scope, made.call, made.called, context.waker()),
            State::Refused(error) => Some(Err(error.clone())),
            State::Taken => panic!("a promise was awaited again after it gave its result"),
        };
        let Some(result) = result else { return Poll::Pending };
        self.state = State::Taken;
        Poll::Ready(result)
    }
}

impl<T> Drop for Promise<T> {
    #[inline]
    fn drop(&mut self) {
        if let State::Made(made) = &self.state {
            made.release(made.only_waits);
        }
    }
}

//! The handle to one call's durable result.

use std::any::type_name;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use perdure_core::limits::check_id;
use perdure_core::{Call, CallId};
use serde::de::DeserializeOwned;

use super::scope::Scope;
use crate::definition::Item;
use crate::{Error, Result, Retry, json};

/// The durable result of a call or a sleep. Await it to get a `Result<T>`.
///
/// Dropping it does not stop a call; losing a [`race`](crate::Context::race) does.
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
    /// Absent for a sleep.
    item: Option<&'static Item>,
}

impl<T> Promise<T> {
    pub(super) fn new(scope: Arc<Scope>, call: CallId, item: Option<&'static Item>) -> Self {
        Self { state: State::Made(Made { scope, call, item }), value: PhantomData }
    }

    pub(super) fn refused(error: Error) -> Self {
        Self { state: State::Refused(error), value: PhantomData }
    }

    /// Sets the retry policy of this call to a step.
    pub fn retry(self, policy: Retry) -> Self {
        self.set_option("retry", "a step", |call| match call {
            Call::Step { retry, .. } => {
                *retry = Some(Box::new(policy.0));
                true
            }
            _ => false,
        })
    }

    /// Gives this call to a function an id of its own, as [`Engine::start`](crate::Engine::start)
    /// does: if a run has that id already, the call attaches to it.
    pub fn id(self, id: impl AsRef<str>) -> Self {
        if let Err(problem) = check_id(id.as_ref()) {
            if let State::Made(made) = &self.state {
                made.release(true);
            }
            return Self::refused(Error::invalid(problem));
        }
        self.set_option("id", "a function", |call| match call {
            Call::Function { id: own, .. } => {
                *own = Some(id.as_ref().into());
                true
            }
            _ => false,
        })
    }

    fn set_option(self, option: &str, target: &str, set: impl FnOnce(&mut Call) -> bool) -> Self {
        if let State::Made(Made { scope, call, .. }) = &self.state
            && let Some(mut ledger) = scope.use_ledger()
        {
            match ledger.unsealed(*call).map(set) {
                Some(true) => {}
                Some(false) => ledger.fault(|| format!("call {call}: `.{option}` is for a call to {target}")),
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

    #[inline]
    fn poll<T: DeserializeOwned>(&self, waker: &task::Waker) -> Option<Result<T>> {
        let Some(mut ledger) = self.scope.use_ledger() else {
            return Some(Err(Error::invalid("a promise works only within its own run")));
        };
        let outcome = ledger.poll(self.call, waker)?;
        drop(ledger);
        let value = match outcome {
            Ok(value) => value,
            Err(failure) => return Some(Err(Error::from_failure(*failure))),
        };
        let misfit = |error| {
            let what = self.item.map_or("a sleep".into(), Item::to_string);
            let (call, wanted) = (self.call, type_name::<T>());
            self.scope.ledger.lock().fault(|| {
                format!(
                    "call {call} ({what}) recorded the result {value}, but found code that \
                     expects a `{wanted}`: {error}"
                )
            });
        };
        json::decode(&value).map_err(misfit).ok().map(Ok)
    }
}

impl<T: DeserializeOwned> Future for Promise<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<T>> {
        let result = match &self.state {
            State::Made(made) => made.poll(context.waker()),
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
        // A sleep that nobody can await would only wake the run for nothing.
        if let State::Made(made) = &self.state {
            made.release(made.item.is_none());
        }
    }
}

//! Endless runs: a loop whose past rounds leave the journal, and continuing as new.
//!
//! A loop's first round marks the journal. A later one drops everything since the mark, unless
//! something outside the loop has happened meanwhile. Then it moves the mark instead.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::pin;
use std::task::Poll;

use perdure_core::{Call, CallId, Failure, Round, Text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ledger::{Called, Ledger};
use super::promise::poll_call;
use super::scope::{Scope, foreign};
use crate::{Context, Error, Function, Result, json};

const ROUND: Called = Called::plain("a round of a loop");

pub(super) struct Looping {
    /// The call of the latest round.
    pub call: CallId,
    /// Whether the code that is running is the loop's.
    pub is_inside: bool,
    can_fold: bool,
    /// A promise below this that still has a handle is not the loop's.
    first_inner: CallId,
}

impl Looping {
    pub fn keep_history(&mut self) {
        self.can_fold = false;
    }

    pub fn note_outcome(&mut self, call: CallId) {
        self.can_fold &= call == self.call || call >= self.first_inner;
    }

    /// Returns whether the round that begins may fold.
    pub fn close_round(&mut self, calls: CallId) -> bool {
        self.first_inner = calls;
        std::mem::replace(&mut self.can_fold, true)
    }

    /// Returns the call that it waited for until now.
    pub fn jump(&mut self, round: CallId, calls: CallId) -> CallId {
        self.first_inner = calls;
        std::mem::replace(&mut self.call, round)
    }
}

impl Ledger {
    pub fn renew_promises(&mut self) {
        let read = std::mem::take(&mut self.rare().read);
        if !read.is_empty() {
            self.record(Call::Renew(read), Called::plain("the end of a round"));
        }
    }

    #[inline]
    pub fn note_use(&mut self) {
        if let Some(looping) = self.rare.as_mut().and_then(|rare| rare.looping.as_mut()) {
            looping.can_fold &= looping.is_inside;
        }
    }
}

/// The promises that a loop's round has read. They are in the ledger for as long as its code runs.
struct Read<'a> {
    scope: &'a Scope,
    names: Vec<Text>,
}

/// A round that is cut short leaves them to whatever encloses the loop.
impl Drop for Read<'_> {
    fn drop(&mut self) {
        self.scope
            .own_ledger()
            .iter_mut()
            .for_each(|ledger| ledger.rare().read.append(&mut self.names));
    }
}

/// The one loop of a run that saves its rounds.
struct Saving<'a>(&'a Scope);

impl<'a> Saving<'a> {
    fn begin(scope: &'a Scope) -> Option<Self> {
        let mut ledger = scope.use_ledger()?;
        let looping = &mut ledger.rare().looping;
        looping.is_none().then(|| {
            *looping = Some(Looping {
                call: CallId::MAX,
                is_inside: true,
                can_fold: false,
                first_inner: 0,
            });
            Self(scope)
        })
    }

    fn with<T>(&self, change: impl FnOnce(&mut Looping) -> T) -> Option<T> {
        self.0.use_ledger()?.rare().looping.as_mut().map(change)
    }

    /// Returns the state as it was recorded. On replay that is a later round's.
    async fn save<S: Serialize + DeserializeOwned>(&self, state: S) -> Result<S> {
        let round =
            Round { state: json::of("the state of the loop", &state)?, folds: false, randoms: 0 };
        drop(state);
        let call = self.0.use_ledger().map(|mut ledger| {
            ledger.rare().patches.begin_round();
            ledger.make(Call::Round(round), ROUND)
        });
        self.with(|looping| looping.call = call.unwrap_or_default());
        poll_fn(|task| match self.with(|looping| looping.call) {
            Some(call) => {
                poll_call(self.0, call, ROUND, task.waker()).map_or(Poll::Pending, Poll::Ready)
            }
            None => Poll::Ready(Err(foreign())),
        })
        .await
    }
}

impl Drop for Saving<'_> {
    fn drop(&mut self) {
        if let Some(mut ledger) = self.0.own_ledger()
            && let Some(looping) = ledger.rare().looping.take()
        {
            ledger.release(looping.call, false);
        }
    }
}

impl Context {
    /// Runs `round` until it breaks or fails, and saves its state before each. A restart resumes
    /// from the last round, and the earlier ones leave the journal.
    ///
    /// A [named promise](Self::promise) that a round has read is a new one after it.
    ///
    /// Everything that passes from round to round must be in the state. Rounds stay in the journal
    /// if they register an undo, and a loop inside another saves nothing.
    pub async fn repeat<S, T, R>(&self, mut state: S, round: impl Fn(S) -> R) -> Result<T>
    where
        S: Serialize + DeserializeOwned,
        R: Future<Output = Result<ControlFlow<T, S>>>,
    {
        let saving = Saving::begin(&self.scope);
        let mut rounds = pin!(async {
            loop {
                if let Some(saving) = &saving {
                    state = saving.save(state).await?;
                }
                let next = round(state).await;
                self.scope.use_ledger().iter_mut().for_each(|ledger| ledger.renew_promises());
                match next? {
                    ControlFlow::Continue(next) => state = next,
                    ControlFlow::Break(result) => return Ok(result),
                }
            }
        });
        let mut read = Read { scope: &self.scope, names: Vec::new() };
        let mut enter = |is_inside| {
            saving
                .iter()
                .for_each(|saving| _ = saving.with(|looping| looping.is_inside = is_inside));
            self.scope
                .use_ledger()
                .iter_mut()
                .for_each(|ledger| std::mem::swap(&mut ledger.rare().read, &mut read.names));
        };
        poll_fn(|task| {
            enter(true);
            let poll = rounds.as_mut().poll(task);
            enter(false);
            poll
        })
        .await
    }

    /// Starts this run's function afresh, under the same id and with an empty journal, once its
    /// calls have settled. Unread signals are carried over, and undos are not. `function` may be another version.
    ///
    /// It returns only with an error, so write `return cx.continue_as_new(…).await`.
    pub async fn continue_as_new<F: Function>(
        &self,
        function: F,
        input: F::Input,
    ) -> Result<F::Output> {
        let (item, own) = (function.item(), self.scope.item);
        if item.name != own.name {
            return Err(Error::invalid(format_args!(
                "{own} can continue only as a version of itself, and not as {item}"
            )));
        }
        let (call, _) = self.prepare(item, &input)?;
        drop(input);
        {
            let mut ledger = self.scope.use_ledger().ok_or_else(foreign)?;
            if ledger.owes_cancellation {
                ledger.note_cancellation();
                return Err(Error::from_failure(*Failure::cancelled()));
            }
            let rare = ledger.rare();
            (rare.next_input, rare.notes.continues) = (call.input().cloned(), Some(item.version));
        }
        std::future::pending().await
    }
}

//! Compensation: the calls that a function leaves behind, for the case that it fails.

use perdure_core::{Call, CallId, Failure, FailureKind, Outcome};
use serde::de::IgnoredAny;

use super::ledger::Called;
use super::rounds::Looping;
use super::scope::foreign;
use crate::{Callable, Context, Operation, Promise, Result};

#[derive(Default)]
pub(super) struct Undos {
    /// Each with the call that it stands beside, if any.
    calls: Vec<(Call, Called, Option<CallId>)>,
    watched: foldhash::HashMap<CallId, Effect>,
    pub are_running: bool,
}

/// What is known of a call that has an undo: its kind until it has ended, and then its effect.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Step,
    /// These two go on after a timeout, and settle again when they have ended.
    Child,
    Operation,
    TimedOutChild,
    Possible,
    None,
}

impl Undos {
    /// Returns whether the call has an undo.
    pub fn note_outcome(&mut self, call: CallId, outcome: &Outcome) -> bool {
        use FailureKind::{Cancelled, OutcomeUnknown, Terminated, TimedOut, Withdrawn};
        let Some(effect) = self.watched.get_mut(&call) else { return false };
        *effect = match (*effect, outcome.as_ref().err().map(|failure| failure.kind)) {
            (Effect::Possible | Effect::None, _) | (Effect::Operation, Some(TimedOut)) => *effect,
            (Effect::Child, Some(TimedOut)) => Effect::TimedOutChild,
            (_, Some(Withdrawn)) => Effect::None,
            (Effect::TimedOutChild, _)
            | (_, None | Some(Cancelled | TimedOut | OutcomeUnknown | Terminated)) => {
                Effect::Possible
            }
            (_, Some(_)) => Effect::None,
        };
        true
    }

    pub fn are_due(&self) -> bool {
        !self.calls.is_empty()
    }
}

impl Context {
    /// Registers a call to be made if this function later fails or is cancelled. Undos run one at a
    /// time, the latest first, and after its locks are released. See also [`Promise::undo`].
    pub fn undo<K, C: Callable<K>>(&self, target: C, input: C::Input) -> Result<()> {
        self.register_undo(self.prepare(target.item(), &input)?, None)
    }

    /// Like [`undo`](Self::undo), with an entity's operation.
    pub fn undo_operation<T>(&self, operation: Operation<T>) -> Result<()> {
        self.register_undo(self.operation(operation, true)?, None)
    }

    pub(super) fn register_undo(
        &self,
        (call, called): (Call, Called),
        beside: Option<CallId>,
    ) -> Result<()> {
        let mut ledger = self.scope.use_ledger().ok_or_else(foreign)?;
        let effect = match beside.and_then(|call| ledger.unsealed(call)) {
            Some(Call::Function { name, .. }) if !name.as_bytes().is_empty() => Effect::Child,
            Some(Call::Operation { .. }) => Effect::Operation,
            _ => Effect::Step,
        };
        let rare = ledger.rare();
        rare.looping.iter_mut().for_each(Looping::keep_history);
        rare.undos.calls.push((call, called, beside));
        rare.undos.watched.extend(beside.map(|call| (call, effect)));
        Ok(())
    }

    /// An undo that fails for good is added to the run's error, and the others still run.
    pub(super) async fn compensate(self, mut failure: Box<Failure>) -> Outcome {
        let undos = {
            let mut ledger = self.scope.ledger.lock();
            ledger.owes_cancellation = false;
            ledger.rare().undos.are_running = true;
            std::mem::take(&mut ledger.rare().undos.calls)
        };
        let effect = |call| self.scope.ledger.lock().rare().undos.watched[&call];
        for (call, called, beside) in undos.into_iter().rev() {
            while let Some(beside) =
                beside.filter(|beside| !matches!(effect(*beside), Effect::Possible | Effect::None))
            {
                self.scope.ledger.lock().reattach(beside);
                let _ = Promise::<IgnoredAny>::new(self.scope.clone(), beside, called, false).await;
            }
            if beside.is_none_or(|beside| effect(beside) == Effect::Possible)
                && let Err(error) = self.make::<IgnoredAny>(call, called, |_, _| {}).await
            {
                tracing::error!("run {}: the undo {called} failed: {error}", self.scope.key);
                let message =
                    format!("{}; then the undo {called} failed: {error}", failure.message);
                failure = Box::new(Failure {
                    value: failure.value,
                    ..*Failure::new(FailureKind::Failed, message)
                });
            }
        }
        Err(failure)
    }
}

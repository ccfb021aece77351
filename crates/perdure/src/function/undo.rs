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
    /// Whether each of those may have taken effect, once it has settled.
    watched: foldhash::HashMap<CallId, Option<bool>>,
    pub are_running: bool,
}

impl Undos {
    /// Returns whether the call has an undo.
    pub fn note_outcome(&mut self, call: CallId, outcome: &Outcome) -> bool {
        let is_in_doubt = |kind| {
            use FailureKind::{Cancelled, OutcomeUnknown, Terminated, TimedOut};
            matches!(kind, Cancelled | TimedOut | OutcomeUnknown | Terminated)
        };
        let took_effect = || outcome.as_ref().err().is_none_or(|failure| is_in_doubt(failure.kind));
        self.watched.get_mut(&call).map(|known| known.get_or_insert_with(took_effect)).is_some()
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
        let rare = ledger.rare();
        rare.looping.iter_mut().for_each(Looping::keep_history);
        rare.undos.calls.push((call, called, beside));
        rare.undos.watched.extend(beside.map(|call| (call, None)));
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
        let took_effect =
            |call| self.scope.ledger.lock().rare().undos.watched.get(&call).copied().flatten();
        for (call, called, beside) in undos.into_iter().rev() {
            if let Some(beside) = beside.filter(|beside| took_effect(*beside).is_none()) {
                self.scope.ledger.lock().reattach(beside);
                let _ = Promise::<IgnoredAny>::new(self.scope.clone(), beside, called, false).await;
            }
            if beside.is_none_or(|beside| took_effect(beside) == Some(true))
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

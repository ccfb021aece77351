use minicbor::{Decode, Encode};

use super::Changed;
use crate::{CallId, Effect, Failing, Key, Millis, Outcome, Partition, Payload};

/// A step has its result, or its last error.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct StepSettled {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub call: CallId,
    #[n(2)]
    pub outcome: Outcome,
}

impl StepSettled {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            let run = &mut *edit.run;
            // Only the oldest step's end is progress: a killer hides behind none of its siblings.
            if run.suspicion.crashes > 0 {
                let oldest = run.pending.iter().find(|(_, call)| call.ready_step().is_some());
                if oldest.is_some_and(|(call, _)| call == self.call) {
                    run.suspicion.clear();
                }
            }
            edit.settle(self.call, self.outcome);
        })
    }
}

/// An attempt failed, and another will follow.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct StepFailed {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub call: CallId,
    #[n(2)]
    pub error: String,
    #[n(3)]
    pub time: Millis,
    #[n(4)]
    pub retry_at: Millis,
}

impl StepFailed {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            edit.run.pending.change_step(self.call, |step| {
                let since = step.failing.as_ref().and_then(|failing| failing.since);
                (step.has_begun, step.awaits_permit) = (false, step.options().is_limited);
                step.failing = Some(Box::new(Failing {
                    failures: step.failures().saturating_add(1),
                    last_error: self.error,
                    since: since.or(Some(self.time)),
                    retry_at: Some(self.retry_at),
                }));
            });
            edit.release(self.call);
            if !edit.run.has_work() {
                edit.run.suspicion.clear();
            }
        })
    }
}

/// An attempt of a step that runs at most once is about to begin.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct StepBegan {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub call: CallId,
    /// False if it turned out not to begin after all.
    #[n(2)]
    pub has_begun: bool,
}

impl StepBegan {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            edit.run.pending.change_step(self.call, |step| step.has_begun = self.has_begun);
        })
    }
}

/// A step says how far it has come, for its next attempt.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Heartbeat {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub call: CallId,
    #[n(2)]
    pub progress: Payload,
}

impl Heartbeat {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            edit.run
                .pending
                .change_step(self.call, |step| step.progress = Some(self.progress.into()));
        })
    }
}

//! Work that crosses from one kind of worker to the other.
//!
//! The run keeps the name and the place that its caller gave it. It makes one call, and ends as that does.

use minicbor::{Decode, Encode};

use super::Changed;
use super::edit::Edit;
use crate::{
    Call, Delivery, Effect, Entry, Failure, FailureKind, Key, Millis, Partition, TaskState,
};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Delegated {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub time: Millis,
    #[n(2)]
    pub call: Box<Call>,
}

impl Delegated {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            if !edit.run.can_delegate() {
                return;
            } else if edit.run.inbox.contains(&Delivery::Cancel) {
                return edit.end(Err(Failure::cancelled()), None);
            }
            edit.run.extra_mut().is_delegated = true;
            edit.move_task(TaskState::Waiting);
            edit.make(*self.call, self.time, false);
        })
    }
}

impl Edit<'_> {
    /// Takes the place of a turn.
    #[cold]
    pub fn pass_through(&mut self, delivery: Delivery) {
        self.run.journal.push(&Entry::Delivered(delivery.clone()));
        match delivery {
            Delivery::Settled(_, mut outcome) => {
                // Any other kind would tell the caller that its own call was refused or timed out.
                if let Err(failure) = &mut outcome {
                    failure.kind = match failure.kind {
                        FailureKind::Cancelled | FailureKind::Withdrawn => FailureKind::Cancelled,
                        _ => FailureKind::Failed,
                    };
                }
                self.end(outcome, None);
            }
            _ => self.cancel_all(),
        }
    }
}

//! What the engine learns from its workers, and from their absence.

use minicbor::{Decode, Encode};

use super::Changed;
use crate::{CallId, Effect, Key, Partition, WHOLE_RUN};

/// Work gets what its caller could not know: its function's version, and that it has a limit.
/// A step that has a permit gives it back, and asks again.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Bound {
    #[n(0)]
    pub run: Key,
    /// A step, or [`WHOLE_RUN`] before the first turn.
    #[n(1)]
    pub call: CallId,
    #[n(2)]
    pub version: u32,
    #[n(3)]
    pub is_limited: bool,
}

impl Bound {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            if self.call != WHOLE_RUN {
                edit.run.pending.change_step(self.call, |step| {
                    step.options.get_or_insert_default().is_limited = self.is_limited;
                    step.awaits_permit = self.is_limited;
                });
                edit.release(self.call);
                return edit.offer_step(self.call);
            }
            let options = edit.run.options.get_or_insert_default();
            options.version = Some(self.version);
            if self.is_limited && !std::mem::replace(&mut options.is_limited, true) {
                edit.run.extra_mut().is_unstarted = true;
                edit.admit();
            } else {
                edit.run.offer_turn(edit.key, edit.effects);
            }
        })
    }
}

/// No worker can take the run's turn, so those who sent it signals do not wait for one.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Unattended {
    #[n(0)]
    pub run: Key,
}

impl Unattended {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| edit.answer_waiting_clients())
    }
}

/// The workers may have other code now, so the runs that parked before this are tried again.
pub(super) fn deploy<L>(partition: &mut Partition<L>) -> Changed<'_, L> {
    partition.head.epoch += 1;
    None
}

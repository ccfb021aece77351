//! What an entity has beside the parts of a run. Its state is the run's input, and the operations
//! that may run are the run's inbox.

use std::collections::{BTreeMap, VecDeque};

use minicbor::{Decode, Encode};

use crate::{Asker, Millis, Operation, PromiseRef, Shared};

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Entity {
    /// What waits for the lock's holder, in order.
    #[n(0)]
    pub(crate) waiting: VecDeque<Queued>,
    /// Delayed signals, by their time and then their arrival.
    #[n(1)]
    pub(crate) later: BTreeMap<(Millis, u64), Shared<Operation>>,
    /// The number and the size of the inputs in these and in the inbox.
    #[n(2)]
    pub backlog: usize,
    #[n(3)]
    pub backlog_bytes: usize,
    #[n(4)]
    pub holder: Option<PromiseRef>,
    /// A schedule's next time.
    #[n(5)]
    pub alarm: Option<Millis>,
    /// The last failure that nobody was waiting to hear of.
    #[n(6)]
    pub last_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Errand {
    #[n(0)]
    pub operation: Shared<Operation>,
    /// Nobody, unless it is a call.
    #[n(1)]
    pub asker: Asker,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Queued {
    #[n(0)]
    Errand(#[n(0)] Errand),
    /// With what its run has already sent under it.
    #[n(1)]
    Lock(#[n(0)] PromiseRef, #[n(1)] Vec<Errand>),
}

impl Entity {
    pub(crate) fn due(&self) -> Option<Millis> {
        self.later.keys().next().map(|(time, _)| *time).into_iter().chain(self.alarm).min()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.backlog == 0 && self.holder.is_none() && self.last_error.is_none()
    }

    pub(crate) fn count_in(&mut self, operation: &Operation) {
        self.backlog += operation.inputs.len();
        self.backlog_bytes += operation.payload_bytes();
    }

    pub(crate) fn count_out(&mut self, operation: &Operation) {
        self.backlog = self.backlog.saturating_sub(operation.inputs.len());
        self.backlog_bytes = self.backlog_bytes.saturating_sub(operation.payload_bytes());
    }
}

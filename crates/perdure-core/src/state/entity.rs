//! What an entity has beside the parts of a run. Its state is the run's input, and the operations
//! that may run are the run's inbox.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use minicbor::{Decode, Encode};

use crate::codec;
use crate::message::ClaimId;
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
    #[cbor(n(2), decode_with = "codec::count")]
    pub backlog: usize,
    #[cbor(n(3), decode_with = "codec::count")]
    pub backlog_bytes: usize,
    /// Finding these among the waiting would take too long, so they are skipped, or swept out together.
    #[n(4)]
    pub(crate) withdrawn: BTreeSet<ClaimId>,
    #[n(5)]
    pub holder: Option<PromiseRef>,
    /// A schedule's next time.
    #[n(6)]
    pub alarm: Option<Millis>,
    /// The last failure that nobody was waiting to hear of.
    #[n(7)]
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

    /// What the run has sent under the lock keeps its place.
    pub(crate) fn withdraw(&mut self, claim: &PromiseRef) {
        self.withdrawn.insert(claim.claim());
        if self.withdrawn.len() * 2 <= self.waiting.len() {
            return;
        }
        for queued in std::mem::take(&mut self.waiting) {
            match queued {
                Queued::Lock(claim, errands) if self.withdrawn.contains(&claim.claim()) => {
                    self.waiting.extend(errands.into_iter().map(Queued::Errand))
                }
                other => self.waiting.push_back(other),
            }
        }
        self.withdrawn.clear();
    }

    /// Those that are not under a lock of their own.
    pub(crate) fn waiting_errands(&mut self) -> impl Iterator<Item = &mut Errand> {
        self.waiting.iter_mut().filter_map(|queued| {
            if let Queued::Errand(errand) = queued { Some(errand) } else { None }
        })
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

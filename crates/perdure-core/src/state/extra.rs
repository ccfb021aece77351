//! The parts of a run that most runs never use. Until one does, they cost it nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use minicbor::{Decode, Encode};

use super::Mail;
use crate::codec;
use crate::{CallId, Key, Millis, Payload, Text};

/// Stands for the run itself where a call is named: its start time, and its permit.
pub const WHOLE_RUN: CallId = CallId::MAX;

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Extra {
    /// It waits for its time or its permit, or has no function.
    #[n(0)]
    pub is_unstarted: bool,
    #[n(1)]
    pub is_suspended: bool,
    #[n(2)]
    pub deadlines: Deadlines,
    #[n(3)]
    pub claims: BTreeMap<CallId, Claim>,
    #[n(4)]
    pub mail: Mail,
    /// The hashes of the latest request ids that clients have given.
    #[n(5)]
    pub requests: VecDeque<u64>,
    /// The patch markers at which it took the new way, each from this call on.
    #[n(6)]
    pub patches: Vec<(Text, CallId)>,
    /// How many times it has continued as new, and the position of its first call since.
    #[cbor(n(7), decode_with = "codec::count")]
    pub generation: u64,
    #[n(8)]
    pub first_call: CallId,
    /// What it published last, with a number that grows.
    #[n(9)]
    pub progress: Option<(u64, Payload)>,
    /// Set while it waits to continue as new, with this version. `returned` holds the input.
    #[n(10)]
    pub continues: Option<u32>,
    /// What a repeated start is compared with, once it has continued as new.
    #[n(11)]
    pub first_input: Option<Payload>,
    /// It has made one call in place of its own work, and ends as that does.
    #[n(12)]
    pub is_delegated: bool,
}

/// Locks or a permit. They are asked for one at a time, and in order, so claims cannot deadlock.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Claim {
    #[n(0)]
    pub targets: Vec<Key>,
    #[cbor(n(1), decode_with = "codec::count")]
    pub granted: usize,
}

impl Claim {
    pub fn awaited(&self) -> Option<&Key> {
        self.targets.get(self.granted)
    }
}

/// When calls time out.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Deadlines {
    #[n(0)]
    by_call: BTreeMap<CallId, Millis>,
    #[n(1)]
    by_time: BTreeSet<(Millis, CallId)>,
}

impl Deadlines {
    pub(crate) fn insert(&mut self, call: CallId, time: Millis) {
        self.by_call.insert(call, time);
        self.by_time.insert((time, call));
    }

    pub(crate) fn remove(&mut self, call: CallId) -> Option<Millis> {
        self.by_call.remove(&call).inspect(|time| _ = self.by_time.remove(&(*time, call)))
    }

    pub fn get(&self, call: CallId) -> Option<Millis> {
        self.by_call.get(&call).copied()
    }

    pub(crate) fn first(&self) -> Option<(Millis, CallId)> {
        self.by_time.first().copied()
    }
}

impl Extra {
    pub(crate) fn payload_bytes(&self) -> usize {
        let kept = self.progress.iter().map(|(_, value)| value).chain(&self.first_input);
        self.mail.bytes + kept.map(|payload| payload.len()).sum::<usize>()
    }

    pub(crate) fn items(&self) -> usize {
        self.mail.count + self.claims.len() + self.requests.len() / 16
    }
}

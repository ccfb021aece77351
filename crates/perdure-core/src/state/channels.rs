//! Exactly-once messages: the sender numbers and keeps them, and the receiver takes each number once.

use std::collections::{BTreeMap, VecDeque};

use minicbor::{Decode, Encode};

use crate::codec;
use crate::{Effect, Message, PartitionId};

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Channels {
    #[n(0)]
    outboxes: BTreeMap<PartitionId, Outbox>,
    /// How many messages have been received from each partition.
    #[n(1)]
    received: BTreeMap<PartitionId, u64>,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
struct Outbox {
    /// How many messages were acknowledged, which is also the number of the first one kept.
    #[cbor(n(0), decode_with = "codec::count")]
    acknowledged: u64,
    #[n(1)]
    messages: VecDeque<Message>,
}

impl Channels {
    /// Keeps a message until it is acknowledged, and returns its sequence number.
    pub(crate) fn keep(&mut self, to: PartitionId, message: Message) -> u64 {
        let outbox = self.outboxes.entry(to).or_default();
        outbox.messages.push_back(message);
        outbox.acknowledged + outbox.messages.len() as u64 - 1
    }

    pub(crate) fn acknowledge(&mut self, to: PartitionId, count: u64) {
        let outbox = self.outboxes.entry(to).or_default();
        while outbox.acknowledged < count && outbox.messages.pop_front().is_some() {
            outbox.acknowledged += 1;
        }
    }

    /// Takes the next message of a channel. A repeat is refused, and so is one after a gap.
    pub(crate) fn accept(&mut self, from: PartitionId, sequence: u64) -> bool {
        let received = self.received.entry(from).or_default();
        let is_next = sequence == *received;
        *received = received.saturating_add(is_next.into());
        is_next
    }

    pub fn received(&self, from: PartitionId) -> u64 {
        self.received.get(&from).copied().unwrap_or(0)
    }

    pub(crate) fn unacknowledged(&self) -> usize {
        self.outboxes.values().map(|outbox| outbox.messages.len()).sum()
    }

    pub(crate) fn resend(&self, from: PartitionId, effects: &mut Vec<Effect>) {
        for (&to, outbox) in &self.outboxes {
            for (sequence, message) in (outbox.acknowledged..).zip(&outbox.messages) {
                effects.push(Effect::Send { from, to, sequence, message: message.clone().into() });
            }
        }
    }
}

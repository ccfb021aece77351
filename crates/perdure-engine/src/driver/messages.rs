//! Carries messages between partitions, in each channel's order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use perdure_core::{Content, Event, Key, Message, PartitionId, event};

use super::Driver;
use crate::Rare;

/// How many messages behind a blocked one have their runs loaded along with it.
const LOOK_AHEAD: usize = 256;
/// Keeps one pass short, so that turns and eviction keep up with a wide fan-out.
const DELIVERED_AT_ONCE: usize = 256;

/// The sender and the receiver.
type Channel = (PartitionId, PartitionId);

#[derive(Default)]
pub(super) struct Messages {
    queues: BTreeMap<Channel, VecDeque<(u64, Box<Message>)>>,
    /// Channels with messages that have not been looked at.
    ready: BTreeSet<Channel>,
    /// Channels whose first message waits for its run to load.
    blocked: BTreeSet<Channel>,
    /// Channels whose first message waits for memory for its run.
    stalled: BTreeSet<Channel>,
    /// Channels with messages that were received since the last commit began.
    received: BTreeSet<Channel>,
    /// How many messages each channel had received as of that commit.
    committed: Vec<(Channel, u64)>,
}

impl Messages {
    pub fn send(
        &mut self,
        from: PartitionId,
        to: PartitionId,
        sequence: u64,
        message: Box<Message>,
    ) {
        self.queues.entry((from, to)).or_default().push_back((sequence, message));
        if !self.blocked.contains(&(from, to)) && !self.stalled.contains(&(from, to)) {
            self.ready.insert((from, to));
        }
    }

    pub fn any_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }
}

impl Driver {
    pub(super) fn has_messages(&self) -> bool {
        !self.commits.is_far_behind()
            && (!self.messages.ready.is_empty()
                || !(self.messages.stalled.is_empty() || self.is_short_of_memory()))
    }

    pub(super) fn deliver_messages(&mut self) {
        if !self.has_messages() {
            return;
        } else if !self.is_short_of_memory() {
            self.messages.ready.append(&mut self.messages.stalled);
        }
        for channel in std::mem::take(&mut self.messages.ready) {
            self.deliver(channel, &[]);
        }
    }

    /// `looked_up` are, in order, keys that were just loaded: one that is not in memory is new.
    pub(super) fn deliver_blocked_messages(&mut self, looked_up: &[Key]) {
        for channel in std::mem::take(&mut self.messages.blocked) {
            self.deliver(channel, looked_up);
        }
    }

    fn deliver(&mut self, channel @ (from, to): Channel, looked_up: &[Key]) {
        let Some(mut queue) = self.messages.queues.remove(&channel) else { return };
        let mut delivered = 0;
        while let Some((_, message)) = queue.front() {
            let key = message.to.clone();
            let is_in_memory =
                self.partitions.get(&key).is_some() || looked_up.binary_search(&key).is_ok();
            if delivered == DELIVERED_AT_ONCE || self.commits.is_far_behind() {
                self.messages.ready.insert(channel);
                break;
            } else if !is_in_memory && self.is_short_of_memory() {
                // A message takes a tenth of the memory of the run that it would bring in.
                self.messages.stalled.insert(channel);
                self.reach(Rare::MessageWaitedForMemory);
                break;
            }
            let is_loading = self.loading.contains(&key);
            let is_known = message.needs().is_none()
                || self.is_at_hand(&key)
                || looked_up.binary_search(&key).is_ok();
            if is_loading || !is_known {
                if !is_loading {
                    let ahead = queue.iter().take(LOOK_AHEAD).filter_map(|(_, next)| next.needs());
                    // Prefetching would drop a finished run that was loaded for this very pass.
                    ahead
                        .filter(|key| looked_up.binary_search(key).is_err())
                        .for_each(|key| self.prefetch(key));
                }
                self.messages.blocked.insert(channel);
                self.reach(Rare::MessageWaitedForLoad);
                break;
            }
            let (sequence, mut message) = queue.pop_front().expect("there is a first message");
            // Lists go by this time, and a million children of one turn must not share it.
            match &mut message.content {
                // An open promise was created when its schedule was due.
                Content::Start(beginning) if !key.is_rooted() => beginning.time = self.now.wall,
                Content::Settle(..) | Content::Cancel | Content::Terminate(..)
                    if key.is_rooted() =>
                {
                    self.date_open(&key);
                    // If that has settled it, the message must still find it, as it will in recovery.
                    self.is_at_hand(&key);
                }
                _ => {}
            }
            if sequence < self.partitions.0[usize::from(to)].head.channels.received(from) {
                self.reach(Rare::DuplicateMessage);
            }
            self.submit(to.into(), Event::Received(event::Received { from, sequence, message }));
            if looked_up.binary_search(&key).is_err() {
                self.retire(&key);
            }
            delivered += 1;
        }
        // Receiving may have sent more on this same channel.
        queue.extend(self.messages.queues.remove(&channel).unwrap_or_default());
        if !queue.is_empty() {
            self.messages.queues.insert(channel, queue);
        }
        if delivered > 0 {
            self.messages.received.insert(channel);
        }
    }

    /// Called as a batch closes. The one before it is durable, so what that received is safe.
    pub(super) fn acknowledge_messages(&mut self) {
        let received = std::mem::take(&mut self.messages.received).into_iter();
        let count =
            |(from, to): Channel| self.partitions.0[usize::from(to)].head.channels.received(from);
        let closing = received.map(|channel| (channel, count(channel))).collect();
        for ((from, to), count) in std::mem::replace(&mut self.messages.committed, closing) {
            self.submit(from.into(), Event::Acknowledged(event::Acknowledged { to, count }));
        }
    }
}

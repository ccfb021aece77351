//! The signals and promises that a run has been sent, and the calls that wait for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use minicbor::{Decode, Encode};

use crate::call::outcome_bytes;
use crate::codec;
use crate::{CallId, Outcome, Text, Topic};

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Mail {
    #[n(0)]
    slots: BTreeMap<Topic, Slot>,
    /// The number and the size of the values in them.
    #[cbor(n(1), decode_with = "codec::count")]
    pub count: usize,
    #[cbor(n(2), decode_with = "codec::count")]
    pub bytes: usize,
    /// The last value that was not of the type that the function waited for.
    #[n(3)]
    pub last_refusal: Option<String>,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
struct Slot {
    /// Signals leave as they are given out. A promise's one value stays.
    #[n(0)]
    values: VecDeque<Outcome>,
    #[n(1)]
    waiters: BTreeSet<CallId>,
    /// Whether the function has found the promise's value to be of the right type.
    #[n(2)]
    is_accepted: bool,
}

impl Mail {
    pub fn first(&self, topic: &Topic) -> Option<&Outcome> {
        self.slots.get(topic)?.values.front()
    }

    /// Whether a call waits for the topic, or a value is kept for it.
    pub fn knows(&self, topic: &Topic) -> bool {
        self.slots.contains_key(topic)
    }

    pub fn unread_signals(&self) -> usize {
        let signals = self.slots.iter().take_while(|(topic, _)| !topic.is_promise);
        signals.map(|(_, slot)| slot.values.len()).sum()
    }

    fn change<T>(&mut self, topic: &Topic, change: impl FnOnce(&mut Slot) -> T) -> T {
        let slot = self.slots.entry(topic.clone()).or_default();
        let result = change(slot);
        if slot.values.is_empty() && slot.waiters.is_empty() {
            self.slots.remove(topic);
        }
        result
    }

    /// A signal that was given out and not read goes back to the front.
    pub(crate) fn keep(&mut self, topic: &Topic, value: Outcome, is_first: bool) {
        self.count += 1;
        self.bytes += outcome_bytes(&value);
        self.change(topic, |slot| match is_first {
            true => slot.values.push_front(value),
            false => slot.values.push_back(value),
        });
    }

    pub(crate) fn take(&mut self, topic: &Topic) -> Option<Outcome> {
        let value = self.change(topic, |slot| slot.values.pop_front())?;
        self.count = self.count.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(outcome_bytes(&value));
        Some(value)
    }

    pub(crate) fn set_waiting(&mut self, topic: &Topic, call: CallId, waits: bool) {
        self.change(topic, |slot| match waits {
            true => slot.waiters.insert(call),
            false => slot.waiters.remove(&call),
        });
    }

    /// The first waiting call, and the value for it.
    pub(crate) fn next_match(&mut self, topic: &Topic) -> Option<(CallId, Outcome)> {
        let value = self.first(topic)?.clone();
        let call = self.change(topic, |slot| slot.waiters.pop_first())?;
        if !topic.is_promise {
            self.take(topic);
        }
        Some((call, value))
    }

    pub(crate) fn is_accepted(&self, topic: &Topic) -> bool {
        self.slots.get(topic).is_some_and(|slot| slot.is_accepted)
    }

    pub(crate) fn note_accepted(&mut self, topic: &Topic) {
        self.change(topic, |slot| slot.is_accepted = topic.is_promise);
    }

    /// A value that has not been accepted is a newer one, and stays.
    pub(crate) fn renew(&mut self, name: Text) {
        let topic = Topic { is_promise: true, name };
        if self.is_accepted(&topic) {
            self.take(&topic);
        }
    }
}

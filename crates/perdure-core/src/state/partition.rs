//! A partition: a small head that is always in memory, and whichever of its runs are loaded.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::channels::Channels;
use crate::codec;
use crate::{
    Asker, Content, Effect, Key, KeyMap, Message, Millis, Outcome, PartitionId, PromiseRef, Run,
    Stage, Ticket,
};

/// `L` is what the engine keeps beside each loaded run. The core never looks at it.
#[derive(Debug)]
pub struct Partition<L> {
    pub head: Head,
    pub runs: KeyMap<Box<Resident<L>>>,
    /// Holds every run whose row may differ from its last frozen one, so a list need not look at all.
    pub(crate) relisted: Vec<Key>,
    /// Whether each event goes through the replay checker, which is slow.
    pub is_checked: bool,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Head {
    #[n(0)]
    pub id: PartitionId,
    /// How many partitions the store has.
    #[n(1)]
    pub count: u16,
    /// The position of the last event applied. The first event is at 1.
    #[cbor(n(2), decode_with = "codec::count")]
    pub position: u64,
    /// How many times the partition has been opened, or the code on its workers has changed.
    #[cbor(n(3), decode_with = "codec::count")]
    pub epoch: u64,
    #[n(4)]
    pub is_open: bool,
    /// How many times it was opened without having been closed.
    #[cbor(n(5), decode_with = "codec::count")]
    pub crashes: u64,
    /// How many of those were since it was last closed.
    #[cbor(n(6), decode_with = "codec::count")]
    pub crashes_in_a_row: u64,
    #[n(7)]
    pub channels: Channels,
    /// A finished run in a pack below this number no longer exists.
    #[n(8)]
    pub expired_packs: u64,
    /// The requests that a client may send again, each with its answer once there is one.
    #[n(9)]
    pub receipts: BTreeMap<Ticket, Option<Outcome>>,
}

/// A run in memory.
#[derive(Debug)]
pub struct Resident<L> {
    pub key: Key,
    pub run: Run,
    /// Whether the run has changed since the last checkpoint was frozen.
    pub changed: bool,
    /// Also set when an entity has nothing left.
    pub(crate) is_purged: bool,
    /// The run's entry in the wake index, as of that checkpoint.
    pub(crate) stored_wake: Option<Millis>,
    /// Its stage in that checkpoint, if it was there.
    pub(crate) stored_stage: Option<Stage>,
    pub(crate) is_relisted: bool,
    pub local: L,
}

impl<L> Resident<L> {
    /// Whether it will never change again, and so must leave the partition.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_purged || self.run.outcome().is_some()
    }
}

impl Head {
    pub(crate) fn send(&mut self, message: Message, effects: &mut Vec<Effect>) {
        let to = message.to.partition(self.count);
        let sequence = self.channels.keep(to, message.clone());
        effects.push(Effect::Send { from: self.id, to, sequence, message: Box::new(message) });
    }

    pub(crate) fn answer(&mut self, asker: Asker, outcome: Outcome, effects: &mut Vec<Effect>) {
        match asker {
            Asker::Nobody => {}
            Asker::Client(ticket) => {
                if let Some(receipt) = self.receipts.get_mut(&ticket) {
                    *receipt = Some(outcome.clone());
                }
                effects.push(Effect::Answer { ticket, outcome });
            }
            Asker::Run(PromiseRef { run, incarnation, call }) => {
                let content = Content::Settle(incarnation, call, outcome);
                self.send(Message { to: run, asker: Asker::Nobody, content }, effects);
            }
        }
    }
}

impl<L: Default> Partition<L> {
    pub fn new(id: PartitionId, count: u16) -> Self {
        Self::from_head(Head { id, count, ..Head::default() })
    }

    pub fn from_head(head: Head) -> Self {
        Self { head, runs: KeyMap::default(), relisted: Vec::new(), is_checked: false }
    }

    pub(crate) fn create(&mut self, key: Key, mut run: Run) -> &mut Resident<L> {
        run.suspicion.counted = self.head.crashes;
        self.relisted.push(key.clone());
        let resident = self.install(key, run);
        resident.is_relisted = true;
        (resident.changed, resident.stored_wake, resident.stored_stage) = (true, None, None);
        resident
    }

    /// Brings a stored run into memory.
    pub fn install(&mut self, key: Key, run: Run) -> &mut Resident<L> {
        let (stored_wake, stored_stage) = (run.wake(), Some(run.stage()));
        let resident = Resident {
            key: key.clone(),
            run,
            changed: false,
            is_purged: false,
            is_relisted: false,
            stored_wake,
            stored_stage,
            local: L::default(),
        };
        self.runs.entry(key).insert_entry(Box::new(resident)).into_mut()
    }
}

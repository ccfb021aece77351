use minicbor::{Decode, Encode};

use super::Changed;
use crate::{Effect, Incarnation, Key, Millis, Partition, Payload, PromiseRef, Run, Text};

/// A run begins under a new id.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Start {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub incarnation: Incarnation,
    #[n(2)]
    pub function: Text,
    #[n(3)]
    pub input: Payload,
    #[n(4)]
    pub time: Millis,
}

impl Start {
    pub(super) fn apply<'a, L: Default>(
        self,
        partition: &'a mut Partition<L>,
        parent: Option<PromiseRef>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        let mut run = Run::new(self.incarnation, self.function, self.input, self.time);
        run.suspicion.counted = partition.head.crashes;
        run.callers.extend(parent.clone());
        run.parent = parent.map(Box::new);
        run.offer_turn(&self.run, effects);
        let resident = partition.install(self.run, run);
        resident.changed = true;
        resident.stored_wake = None;
        Some(resident)
    }
}

//! Markers for code that was changed in place.

use std::collections::BTreeMap;

use perdure_core::{CallId, Text};

use crate::Context;

#[derive(Default)]
pub(super) struct Patches {
    /// Each from this call on: an earlier round of a loop may have missed it.
    taken: BTreeMap<Text, CallId>,
    /// With whether that was within a round, so that the next round may take it.
    missed: BTreeMap<Text, bool>,
}

impl Patches {
    pub fn take(&mut self, name: Text, from: CallId) {
        self.taken.insert(name, from);
    }

    pub fn begin_round(&mut self) {
        self.missed.retain(|_, is_in_round| !*is_in_round);
    }
}

impl Context {
    /// Marks a change to the code in place. It is false in the runs that had passed this point before
    /// the marker was there, and true in all others. A run gets the same answer each time it asks,
    /// except that a [loop](Self::repeat) takes the new way from its next round.
    pub fn patched(&self, name: &str) -> bool {
        let Some(mut ledger) = self.scope.use_ledger() else { return false };
        let (name, is_replaying, position) =
            (Text::from(name), ledger.is_replaying, ledger.next_call());
        let rare = ledger.rare();
        if rare.patches.missed.contains_key(&name) {
            return false;
        } else if rare.patches.taken.get(&name).is_some_and(|from| *from <= position) {
            return true;
        } else if is_replaying {
            rare.patches
                .missed
                .insert(name, rare.looping.as_ref().is_some_and(|looping| looping.is_inside));
        } else {
            rare.notes.patches.push((name.clone(), position));
            rare.patches.take(name, position);
        }
        !is_replaying
    }
}

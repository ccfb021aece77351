//! Every state that an open promise was ever durably in, and the protocol's rules for getting there.

mod answers;
mod changes;
mod duties;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use perdure_core::{Address, Incarnation, Key, Millis};
use perdure_engine::Now;

pub use self::answers::Asking;
pub use self::changes::Cause;
use self::duties::Duties;
use self::view::View;
use crate::Coverage;

#[derive(Default)]
pub struct Promises {
    /// Each state with the count of batches at which it became durable. `None` is a removal.
    histories: BTreeMap<Key, Vec<(u64, Option<View>)>>,
    /// Everyone who ever listened to a promise.
    listeners: BTreeMap<(Key, Incarnation), BTreeSet<Address>>,
    /// The acquisitions that were answered.
    granted: BTreeSet<(Key, Incarnation, u64)>,
    /// The tasks that anyone has asked to release, by version.
    released: BTreeSet<(Key, u64)>,
    duties: Duties,
    clock: Clock,
    pub(super) batches: u64,
    /// The number of the last one that is stored.
    pub(super) checkpoint: u64,
    pub coverage: Coverage,
}

/// Bounds the time at which the engine applied an event that has just become durable.
#[derive(Default)]
struct Clock {
    steady: Duration,
    wall: Millis,
    /// The earliest times shown during the last commit, and since. A batch gathers for no longer.
    lows: [Millis; 2],
    high: Millis,
    has_jumped: bool,
}

impl Clock {
    fn earliest(&self) -> Millis {
        self.lows[0].min(self.lows[1])
    }
}

impl Promises {
    pub fn set_time(&mut self, Now { wall, steady }: Now) {
        let clock = &mut self.clock;
        (clock.steady, clock.wall) = (steady, wall);
        (clock.lows[1], clock.high) = (clock.lows[1].min(wall), clock.high.max(wall));
    }

    pub fn note_clock_jump(&mut self) {
        self.clock.has_jumped = true;
    }

    pub(super) fn note_commit(&mut self) {
        self.clock.lows = [self.clock.lows[1], self.clock.wall];
    }

    pub fn current(&self) -> impl Iterator<Item = &View> {
        self.histories.values().filter_map(|history| history.last()?.1.as_ref())
    }

    fn view(&self, key: &Key) -> Option<&View> {
        self.histories.get(key)?.last()?.1.as_ref()
    }

    /// The states of the promise from that count of batches on, in order. `None` is its absence.
    fn since(&self, key: &Key, batches: u64) -> Vec<Option<&View>> {
        let history = self.histories.get(key).map_or(&[][..], Vec::as_slice);
        let (before, after) = history.split_at(history.partition_point(|(at, _)| *at <= batches));
        let first = before.last().and_then(|(_, view)| view.as_ref());
        [first].into_iter().chain(after.iter().map(|(_, view)| view.as_ref())).collect()
    }

    fn ever(&self, key: &Key) -> impl Iterator<Item = &View> {
        self.histories.get(key).into_iter().flatten().filter_map(|(_, view)| view.as_ref())
    }

    pub(super) fn remove(&mut self, key: &Key) {
        if let Some(history) = self.histories.get_mut(key) {
            history.push((self.batches, None));
            self.duties.forget(key);
        }
    }
}

//! Keeps gates and schedules right when the wall clock goes back, and when limits change.
//!
//! What they set while the clock was ahead could be a year off. So they are all looked at when the
//! engine opens, whenever the clock has gone back, and when a limit comes or goes with a worker.

use perdure_core::{Event, Gate, Key, Kind, Millis, event};

use super::Driver;
use crate::job::storage::FindClocked;
use crate::{Job, Rare};

/// A smaller step back is only waited out.
const TOLERANCE: Millis = 1000;
const LOADS_AT_ONCE: usize = 256;

#[derive(Default)]
pub(super) struct Clocks {
    /// The search of the store that is to come.
    next: Option<FindClocked>,
    is_searching: bool,
    pub wants_review: bool,
}

impl Driver {
    pub(super) fn note_clock(&mut self, wall: Millis) {
        self.clocks.wants_review |= wall.saturating_add(TOLERANCE) < self.now.wall;
    }

    pub(super) fn review_clocked(&mut self) {
        if !std::mem::take(&mut self.clocks.wants_review) {
            return;
        }
        let keys = self.partitions.keys_where(|resident| is_clocked(&resident.key));
        keys.iter().for_each(|key| self.review(key));
        self.review_offers();
        self.clocks.next = Some(FindClocked::default());
    }

    pub(super) fn review(&mut self, key: &Key) {
        let (partition, time) = (self.partition_of(key), self.now.wall);
        let Some(resident) = self.partitions.get(key) else { return };
        let run = &resident.run;
        let new_limit = |gate: &Gate| {
            Some(self.remote.pools.limit_of_gate(
                key,
                &run.function,
                gate.limit().unwrap_or_default(),
            ))
            .filter(|limit| gate.limit() != Some(*limit))
        };
        if let Some(limit) = run.gate.as_deref().and_then(new_limit) {
            self.submit(partition, Event::Limited(event::Limited { run: key.clone(), limit }));
        } else if run.now > time.saturating_add(TOLERANCE)
            && (run.gate.is_some() || run.alarm().is_some())
        {
            self.reach(Rare::ClockWasAhead);
            self.fire_timers(key.clone());
        }
    }

    pub(super) fn has_clocked_search(&self) -> bool {
        self.clocks.next.is_some()
            && !self.clocks.is_searching
            && self.loading.len() < LOADS_AT_ONCE
            && !self.is_short_of_memory()
    }

    pub(super) fn next_clocked_search(&mut self) -> Option<Job> {
        let search = self.has_clocked_search().then(|| self.clocks.next.take())??;
        self.clocks.is_searching = true;
        Some(Job::FindClocked(search))
    }

    pub(super) fn on_clocked(&mut self, keys: Vec<Key>) {
        self.clocks.is_searching = false;
        if let Some(last) = keys.last().filter(|_| self.is_working()) {
            // A search from the start that was asked for meanwhile goes first.
            self.clocks.next.get_or_insert(FindClocked { after: Some(last.clone()) });
            keys.iter().for_each(|key| self.prefetch(key));
        }
    }
}

#[inline]
pub(super) fn is_clocked(key: &Key) -> bool {
    matches!(key.kind(), Kind::Gate | Kind::Schedule)
}

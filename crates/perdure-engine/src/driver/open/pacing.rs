//! Lets requests gather while those who make them are too busy to notice.
//!
//! An SDK that runs many tasks on one thread sends its requests one by one, each after the last was synced.
//! Waking and syncing for each costs several times what the request does, and makes no task faster.

use std::time::Duration;

use crate::driver::Driver;

/// A lull is this share of the time that tasks wait at their workers anyway.
const SHARE_OF_GAP: u32 = 6;
const LONGEST_LULL: Duration = Duration::from_millis(6);
/// A shorter one would gather nothing.
const SHORTEST_LULL: Duration = Duration::from_micros(200);
/// Requests that come closer than this share their syncs anyway, and a lull would only cost throughput.
const DENSE: Duration = Duration::from_micros(150);
const FEW_TASKS: usize = 8;

#[derive(Default)]
pub(in crate::driver) struct Pacing {
    /// A moving mean of the time from a task's last change to its next call. No step runs in that time, so
    /// it is long only if the task waits its turn at its worker.
    gap: Duration,
    /// Likewise, from one request to the next of any task.
    spacing: Duration,
    last: Duration,
}

impl Pacing {
    /// The mean is by request, so one quick task soon outweighs many slow ones.
    pub(super) fn note_request(&mut self, now: Duration, gap: Option<Duration>) {
        let spacing = now - std::mem::replace(&mut self.last, now);
        self.spacing = (self.spacing * 255 + spacing.min(2 * LONGEST_LULL)) / 256;
        if let Some(gap) = gap {
            self.gap = (self.gap * 7 + gap.min(2 * SHARE_OF_GAP * LONGEST_LULL)) / 8;
        }
    }

    /// For work of any other door.
    #[inline]
    pub fn hurry(&mut self) {
        self.gap = Duration::ZERO;
    }
}

impl Driver {
    /// How long inputs may be left to gather, once there are none.
    pub fn lull(&self) -> Option<Duration> {
        let Pacing { gap, spacing, .. } = self.open.pacing;
        let lull = (gap / SHARE_OF_GAP).min(LONGEST_LULL);
        (lull >= SHORTEST_LULL && spacing >= DENSE && self.open.offers.len() >= FEW_TASKS)
            .then_some(lull)
    }
}

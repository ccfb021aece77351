//! Refuses new runs before the disk is full, so that accepted ones can finish and be purged.

use std::time::Duration;

use super::Driver;
use crate::{Job, Rare, Refusal};

const BYTES_PER_CHECK: u64 = 1 << 20;
const INTERVAL_WHILE_SHORT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Room {
    pub shortage: Option<Refusal>,
    /// When the last check began, and how much log had been written by then.
    checked: Option<(Duration, u64)>,
}

impl Driver {
    pub(super) fn room_deadline(&self) -> Option<Duration> {
        let Some((time, bytes)) = self.room.checked else { return Some(Duration::ZERO) };
        match self.room.shortage {
            Some(_) => Some(time + INTERVAL_WHILE_SHORT),
            None => (self.committed().1 >= bytes + BYTES_PER_CHECK).then_some(Duration::ZERO),
        }
    }

    #[inline]
    pub(super) fn next_room_check(&mut self) -> Option<Job> {
        self.room_deadline().filter(|at| *at <= self.now.steady)?;
        self.room.checked = Some((self.now.steady, self.committed().1));
        Some(Job::CheckRoom)
    }

    pub(super) fn on_room_checked(&mut self, result: perdure_storage::Result<()>) {
        match (&result, &self.room.shortage) {
            (Err(error), None) => {
                tracing::error!("{error}");
                self.reach(Rare::DiskNearlyFull);
            }
            (Ok(()), Some(_)) => tracing::info!("the disk has room for new runs again"),
            _ => {}
        }
        self.room.shortage = result.err().map(|error| Refusal::from(&error));
    }
}

//! The job that finds out what to remove.

use std::ops::ControlFlow;

use perdure_core::Millis;
use perdure_core::checkpoint::layout::Age;
use perdure_storage::{Result, Store};

use crate::stored;

/// Bounds a scan while the clock is behind every date in the store.
const MAX_AGES: usize = 100_000;

/// Finds the packs whose runs have been kept long enough.
pub struct FindExpired {
    pub(crate) first_pack: u64,
    /// The scan may stop once it has come this far.
    pub(crate) enough: u64,
    pub(crate) now: Millis,
    pub(crate) retention: Millis,
}

pub struct Expiry {
    /// The packs below this number have expired.
    pub(crate) packs: u64,
    /// Whether there are packs beyond them.
    pub(crate) has_more: bool,
}

impl FindExpired {
    pub(super) fn run(self, store: &dyn Store) -> Result<Expiry> {
        let (mut expiry, mut seen) = (Expiry { packs: self.first_pack, has_more: false }, 0);
        let from = Age { packs: self.first_pack + 1, time: 0 }.encode();
        stored::scan(store, Age::PREFIX, &from, |key, _| {
            let Age { packs, time } =
                stored::understand(store, "the age of a pack", Age::decode(key))?;
            let is_due = time.saturating_add(self.retention) <= self.now;
            expiry = Expiry { packs: if is_due { packs } else { expiry.packs }, has_more: !is_due };
            seen += 1;
            // A date in the future is from a clock that leapt ahead. Those packs go with later ones.
            let goes_on =
                (is_due || time > self.now) && expiry.packs < self.enough && seen < MAX_AGES;
            expiry.has_more |= !goes_on;
            Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(expiry)
    }
}

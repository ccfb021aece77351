//! How long an idle engine may leave undone what it owes for open promises.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::crowd::LONGEST_LEASE;

/// A lease, and the longest pause before an offer.
const PROMPTLY: Duration = Duration::from_millis(LONGEST_LEASE + 5000);
/// An offer is made again within this time, which repairs its loss.
const OFFERED_AGAIN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Patience(BTreeMap<String, Duration>);

impl Patience {
    /// Counts idle time against each duty, and returns whether there are any.
    pub fn wait(
        &mut self,
        duties: BTreeSet<String>,
        idle: Duration,
        may_lose_offers: bool,
    ) -> bool {
        self.0.retain(|duty, _| duties.contains(duty));
        for duty in duties {
            let is_excused = may_lose_offers && duty.starts_with("offer");
            let limit = if is_excused { PROMPTLY + OFFERED_AGAIN } else { PROMPTLY };
            let waited = self.0.get(&duty).map_or(Duration::ZERO, |waited| *waited + idle);
            assert!(waited <= limit, "the engine does not {duty}");
            self.0.insert(duty, waited);
        }
        !self.0.is_empty()
    }
}

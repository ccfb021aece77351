//! Times and durations as the engine counts them. Both round up, so that no wait is short.

use std::time::{Duration, SystemTime};

use perdure_core::Millis;

pub(crate) fn millis(duration: Duration) -> Millis {
    // Far enough to be for ever, and near enough to stay a valid `SystemTime`.
    const LONGEST: u128 = 1 << 56;
    duration.as_nanos().div_ceil(1_000_000).min(LONGEST) as Millis
}

pub(crate) fn epoch_millis(time: SystemTime) -> Millis {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

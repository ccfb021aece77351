use std::time::{Instant, SystemTime};

use crate::Now;

pub(super) struct Clock(Instant);

impl Clock {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { wall: wall.as_millis() as u64, steady: self.0.elapsed() }
    }
}

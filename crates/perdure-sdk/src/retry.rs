use std::time::Duration;

use crate::time::millis;

/// When a failed step is tried again.
///
/// By default the wait doubles from 100 ms up to a minute, with no limit on attempts, and the run
/// parks once the step has failed for a day. Each wait is up to a quarter shorter, at random.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry(pub(crate) perdure_core::Retry);

impl Default for Retry {
    fn default() -> Self {
        Self(perdure_core::Retry::DEFAULT)
    }
}

impl Retry {
    /// After this many failed attempts, the caller gets the last error. Zero counts as one.
    pub const fn attempts(limit: u32) -> Self {
        Self(perdure_core::Retry { max_attempts: Some(limit), ..perdure_core::Retry::DEFAULT })
    }

    /// The caller gets the first error. A crash during the attempt still repeats it.
    pub const fn never() -> Self {
        Self::attempts(1)
    }

    /// Sets the wait after the first failure. It raises the longest wait if that is shorter.
    #[must_use]
    pub fn first_delay(mut self, delay: Duration) -> Self {
        self.0.first_delay = millis(delay);
        self.0.max_delay = self.0.max_delay.max(self.0.first_delay);
        self
    }

    /// Sets what each wait is multiplied by to give the next, at least 1. The default is 2.
    #[must_use]
    pub fn backoff(mut self, factor: f32) -> Self {
        self.0.backoff = factor.max(1.0);
        self
    }

    /// Sets the share, from 0 to 1, by which a wait may be shorter at random. The default is 0.25.
    #[must_use]
    pub fn jitter(mut self, share: f32) -> Self {
        self.0.jitter = if share > 0.0 { share.min(1.0) } else { 0.0 };
        self
    }

    /// Sets the longest wait.
    #[must_use]
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.0.max_delay = millis(delay);
        self
    }
}

use std::time::Duration;

/// How much of one function or step may run, across the whole engine.
///
/// Work past a limit waits durably, and its run can leave memory meanwhile. A step counts
/// during each attempt. A function counts from its first line until its run finishes, so one that
/// calls itself needs room for that.
///
/// ```
/// # use std::time::Duration;
/// let limit = perdure::Limit::new().concurrency(100).tenant_rate(10, Duration::from_secs(1));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    pub(crate) limit: perdure_core::Limit,
    /// Nothing could ever run, which opening the engine refuses.
    pub(crate) is_zero: bool,
}

impl Limit {
    /// No limit yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// At most this many at once.
    pub fn concurrency(mut self, most: u32) -> Self {
        self.limit.all.concurrency = Some(self.count(most));
        self
    }

    /// At most `count` begin in each `period`, evenly spaced.
    pub fn rate(mut self, count: u32, period: Duration) -> Self {
        self.limit.all.interval = Some(self.interval(count, period));
        self
    }

    /// At most this many at once for each tenant. Work without a tenant counts as one.
    pub fn tenant_concurrency(mut self, most: u32) -> Self {
        self.limit.each.concurrency = Some(self.count(most));
        self
    }

    /// At most `count` begin in each `period` for each tenant, evenly spaced.
    pub fn tenant_rate(mut self, count: u32, period: Duration) -> Self {
        self.limit.each.interval = Some(self.interval(count, period));
        self
    }

    fn count(&mut self, count: u32) -> u32 {
        self.is_zero |= count == 0;
        count.max(1)
    }

    fn interval(&mut self, count: u32, period: Duration) -> u64 {
        period.as_micros().div_ceil(self.count(count).into()).min(1 << 60) as u64
    }
}

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// The driver's [lull](crate::Driver::lull), for the threads that read its requests to keep too.
#[derive(Clone, Default)]
pub struct Lull(Arc<AtomicU32>);

impl Lull {
    #[inline]
    pub(super) fn set(&self, lull: Option<Duration>) {
        self.0.store(lull.map_or(0, |lull| lull.subsec_nanos()), Ordering::Relaxed);
    }

    /// Blocks for as long as it lasts, which is usually no time at all.
    #[inline]
    pub fn sit_out(&self) {
        match self.0.load(Ordering::Relaxed) {
            0 => {}
            nanos => std::thread::sleep(Duration::new(0, nanos)),
        }
    }
}

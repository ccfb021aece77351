//! Shares the threads for blocking steps among runs.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use perdure_core::Incarnation;
use tokio::sync::Semaphore;

/// Blocking steps may wait on I/O as well as compute, so there are more slots than cores.
const SLOTS_PER_CORE: usize = 16;
const MIN_SLOTS: usize = 128;

pub(super) struct Slots {
    all: Semaphore,
    per_run: usize,
    /// A run first waits for its own half, so its backlog never stands in another run's way.
    runs: Mutex<foldhash::HashMap<Incarnation, Weak<Semaphore>>>,
}

impl Slots {
    pub fn new(cores: usize) -> Self {
        let count = MIN_SLOTS.max(cores * SLOTS_PER_CORE);
        Self { all: Semaphore::new(count), per_run: count / 2, runs: Mutex::default() }
    }

    /// The slot is free again when the result is dropped.
    pub async fn acquire(&self, run: Incarnation) -> impl Sized {
        (self.share_of(run).acquire_owned().await, self.all.acquire().await)
    }

    fn share_of(&self, run: Incarnation) -> Arc<Semaphore> {
        let mut runs = self.runs.lock();
        runs.get(&run).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Idle runs are forgotten whenever the map would otherwise grow.
            if runs.len() == runs.capacity() {
                runs.retain(|_, share| share.strong_count() > 0);
                let kept = runs.len();
                runs.reserve(kept);
            }
            let share = Arc::new(Semaphore::new(self.per_run));
            runs.insert(run, Arc::downgrade(&share));
            share
        })
    }
}

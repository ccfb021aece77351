//! Gives the lead to a new thread when a job holds the old one.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use super::{Shared, leader};

/// A job that is seen at two ticks in a row is left behind.
const TICK: Duration = Duration::from_millis(5);
/// After this many ticks with no job, the watchdog sleeps until the next one.
const IDLE_TICKS: u32 = 40;
/// With this many functions stuck at once, the engine waits for one of them to end.
const MAX_STRAGGLERS: u64 = 512;

pub(super) fn spawn(shared: &Arc<Shared>) {
    let watched = shared.clone();
    let thread = thread::Builder::new().name("perdure-watch".into()).spawn(move || watch(&watched));
    let _ = shared.watchdog.set(thread.expect("the system can start a thread").thread().clone());
}

fn watch(shared: &Arc<Shared>) {
    let (mut last, mut idle_ticks) = (0, 0);
    while !*shared.has_ended.lock() {
        thread::sleep(TICK);
        let count = shared.job_count.load(Ordering::SeqCst);
        if count != last {
            (last, idle_ticks) = (count, 0);
        } else if count % 2 == 1 {
            replace_leader(shared, count);
        } else if idle_ticks < IDLE_TICKS {
            idle_ticks += 1;
        } else {
            shared.watchdog_sleeps.store(true, Ordering::SeqCst);
            if shared.job_count.load(Ordering::SeqCst) == count {
                thread::park();
            }
        }
    }
}

fn replace_leader(shared: &Arc<Shared>, count: u64) {
    // A leader that holds the lock is not inside the job any more.
    let Some(mut state) = shared.state.try_lock() else { return };
    if let Some(state) = &mut *state
        && shared.job_count.load(Ordering::SeqCst) == count
        && shared.stragglers.load(Ordering::Relaxed) < MAX_STRAGGLERS
        && leader::spawn(shared).is_ok()
    {
        shared.job_count.store(count + 1, Ordering::SeqCst);
        shared.stragglers.fetch_add(1, Ordering::Relaxed);
        state.driver.leave_job_behind();
    }
}

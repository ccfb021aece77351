//! One thread at a time leads, and runs short jobs itself, which saves a hand-over for each. If a job
//! holds it for long, a watchdog gives the lead to a new thread.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Done, Input, Mailbox};

/// Functions run on a leader's thread, so it gets what a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

/// A job that is seen at two ticks in a row is left behind.
const TICK: Duration = Duration::from_millis(5);

/// After this many ticks with no job, the watchdog sleeps until the next one.
const IDLE_TICKS: u32 = 40;

/// With this many functions stuck at once, the leader waits for one of them to end.
const MAX_STRAGGLERS: u64 = 512;

thread_local! {
    static HAS_LED: Cell<bool> = const { Cell::new(false) };
}

pub(super) trait Team: Send + Sync + 'static {
    type State: Send;

    fn relay(&self) -> &Relay<Self::State>;

    /// Returns once the work is over, or the lead has passed to another thread.
    fn lead(&self);

    fn leave_job_behind(_: &mut Self::State) {}
}

pub(super) struct Relay<S> {
    /// Absent once the work is over.
    pub state: Mutex<Option<S>>,
    pub mailbox: Mailbox,
    /// Odd while the leader is inside a job. It changes when a job begins, ends or is left behind.
    job_count: AtomicU64,
    watchdog: OnceLock<Thread>,
    watchdog_sleeps: AtomicBool,
    /// Threads that are still inside a job that was left behind.
    stragglers: AtomicU64,
    has_ended: Mutex<bool>,
    ended: Condvar,
}

impl<S> Relay<S> {
    pub fn new(state: S, mailbox: Mailbox) -> Self {
        let (job_count, watchdog, watchdog_sleeps, stragglers, has_ended, ended) =
            Default::default();
        Self {
            state: Mutex::new(Some(state)),
            mailbox,
            job_count,
            watchdog,
            watchdog_sleeps,
            stragglers,
            has_ended,
            ended,
        }
    }

    /// Returns nothing if the job took so long that another thread leads now, which is then sent the result.
    #[inline]
    pub fn run(
        &self,
        state: &mut MutexGuard<'_, Option<S>>,
        job: impl FnOnce() -> Done,
    ) -> Option<Done> {
        let count = self.job_count.fetch_add(1, Ordering::SeqCst) + 1;
        if self.watchdog_sleeps.load(Ordering::SeqCst) {
            self.wake_watchdog();
        }
        let done = MutexGuard::unlocked(state, job);
        if self.job_count.load(Ordering::Relaxed) != count {
            self.stragglers.fetch_sub(1, Ordering::Relaxed);
            MutexGuard::unlocked(state, || self.mailbox.send(Input::Done(Box::new(done))));
            return None;
        }
        self.job_count.store(count + 1, Ordering::Relaxed);
        Some(done)
    }

    /// Stops without waiting for steps, and blocks until that is done.
    pub fn stop(&self) {
        let (reply, _) = tokio::sync::oneshot::channel();
        self.mailbox.send(Input::Shutdown { grace: Duration::ZERO, reply });
        // A function's future may own the last handle, and the leader must not wait for itself.
        if !HAS_LED.get() {
            self.ended.wait_while(&mut self.has_ended.lock(), |has_ended| !*has_ended);
        }
    }

    pub fn announce_end(&self) {
        *self.has_ended.lock() = true;
        self.ended.notify_all();
        self.wake_watchdog();
    }

    fn wake_watchdog(&self) {
        self.watchdog_sleeps.store(false, Ordering::SeqCst);
        self.watchdog.get().into_iter().for_each(Thread::unpark);
    }
}

pub(super) fn start(team: &Arc<impl Team>) {
    let watched = team.clone();
    let thread = thread::Builder::new().name("perdure-watch".into()).spawn(move || watch(&watched));
    let _ =
        team.relay().watchdog.set(thread.expect("the system can start a thread").thread().clone());
    spawn_leader(team).expect("the system can start a thread");
}

fn spawn_leader(team: &Arc<impl Team>) -> io::Result<()> {
    let team = team.clone();
    let lead = move || {
        HAS_LED.set(true);
        team.lead();
    };
    thread::Builder::new().name("perdure".into()).stack_size(STACK_BYTES).spawn(lead).map(drop)
}

fn watch(team: &Arc<impl Team>) {
    let (relay, mut last, mut idle_ticks) = (team.relay(), 0, 0);
    while !*relay.has_ended.lock() {
        thread::sleep(TICK);
        let count = relay.job_count.load(Ordering::SeqCst);
        if count != last {
            (last, idle_ticks) = (count, 0);
        } else if count % 2 == 1 {
            replace_leader(team, count);
        } else if idle_ticks < IDLE_TICKS {
            idle_ticks += 1;
        } else {
            relay.watchdog_sleeps.store(true, Ordering::SeqCst);
            if relay.job_count.load(Ordering::SeqCst) == count {
                thread::park();
            }
        }
    }
}

fn replace_leader<T: Team>(team: &Arc<T>, count: u64) {
    let relay = team.relay();
    // A leader that holds the lock is not inside the job any more.
    let Some(mut state) = relay.state.try_lock() else { return };
    if let Some(state) = &mut *state
        && relay.job_count.load(Ordering::SeqCst) == count
        && relay.stragglers.load(Ordering::Relaxed) < MAX_STRAGGLERS
        && spawn_leader(team).is_ok()
    {
        relay.job_count.store(count + 1, Ordering::SeqCst);
        relay.stragglers.fetch_add(1, Ordering::Relaxed);
        T::leave_job_behind(state);
    }
}

//! Runs a [`Driver`] on real threads and clocks.
//!
//! One thread at a time leads: it feeds the driver, and runs short jobs itself, which saves a
//! hand-over for each. If a job holds it for long, a watchdog gives the lead to a new thread.
//! The log, the checkpoints, lists and large loads have a thread each, and steps run on the application's runtime.
#![allow(clippy::disallowed_methods)]

mod blocking;
mod clock;
mod closable;
mod leader;
mod steps;
mod watchdog;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use perdure_storage::{Error, Storage, Store};

use self::clock::Clock;
use self::steps::StepRunner;
use crate::{Driver, Host, Input, Job, Mailbox, Services, Settings, recover};

/// An engine that is running. It stops when it is sent [`Input::Shutdown`].
pub struct Running(Arc<Shared>);

struct Shared {
    /// Absent once the engine has stopped.
    state: Mutex<Option<State>>,
    mailbox: Mailbox,
    store: Arc<closable::ClosableStore>,
    clock: Clock,
    commit_delay: Duration,
    /// Odd while the leader is inside a job. It changes when a job begins, ends or is left behind.
    job_count: AtomicU64,
    watchdog: OnceLock<Thread>,
    watchdog_sleeps: AtomicBool,
    /// Threads that are still inside a job that was left behind.
    stragglers: AtomicU64,
    has_ended: Mutex<bool>,
    ended: Condvar,
}

struct State {
    driver: Driver,
    services: Services,
    steps: StepRunner,
    loader: Worker,
    searcher: Worker,
    committer: Worker,
    checkpointer: Worker,
}

impl Running {
    /// Recovers, which blocks, and starts the threads. Steps run on `runtime`.
    pub fn start(
        storage: Storage,
        settings: Settings,
        host: Arc<dyn Host>,
        runtime: tokio::runtime::Handle,
        seed: u64,
    ) -> Result<Self, Error> {
        let clock = Clock::new();
        let commit_delay = settings.commit_delay;
        let store = Arc::new(closable::ClosableStore::new(storage.store.clone()));
        let driver = recover(storage, settings, seed, clock.now())?;
        let mailbox = Mailbox::default();
        let services =
            Services { store: store.clone(), host: host.clone(), mailbox: mailbox.clone() };
        let state = State {
            driver,
            steps: StepRunner::new(host, mailbox.clone(), runtime),
            loader: Worker::spawn("perdure-load", services.clone(), Duration::ZERO),
            searcher: Worker::spawn("perdure-list", services.clone(), Duration::ZERO),
            committer: Worker::spawn("perdure-log", services.clone(), commit_delay),
            checkpointer: Worker::spawn("perdure-store", services.clone(), Duration::ZERO),
            services,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(Some(state)),
            mailbox,
            store,
            clock,
            commit_delay,
            job_count: AtomicU64::new(0),
            watchdog: OnceLock::new(),
            watchdog_sleeps: AtomicBool::new(false),
            stragglers: AtomicU64::new(0),
            has_ended: Mutex::new(false),
            ended: Condvar::new(),
        });
        watchdog::spawn(&shared);
        leader::spawn(&shared).expect("the system can start a thread");
        Ok(Self(shared))
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.0.mailbox
    }

    /// For reading. The engine's shutdown waits for a scan that is under way.
    pub fn store(&self) -> Arc<dyn Store> {
        self.0.store.clone()
    }

    /// How many batches have been synced, and how much of the log they took.
    pub fn committed(&self) -> (u64, u64) {
        self.0.state.lock().as_ref().map_or((0, 0), |state| state.driver.committed())
    }

    /// The engine's wall clock, which tests may have moved.
    pub fn wall(&self) -> Option<perdure_core::Millis> {
        let mut state = self.0.state.lock();
        let driver = &mut state.as_mut()?.driver;
        driver.set_time(self.0.clock.now());
        Some(driver.wall())
    }

    /// Stops without waiting for steps, and blocks until the storage is free to be opened again.
    pub fn stop(&self) {
        let (reply, _) = tokio::sync::oneshot::channel();
        self.0.mailbox.send(Input::Shutdown { grace: Duration::ZERO, reply });
        // A function's future may own the last handle, and the leader must not wait for itself.
        if !leader::is_engine_thread() {
            self.0.ended.wait_while(&mut self.0.has_ended.lock(), |has_ended| !*has_ended);
        }
    }
}

impl Shared {
    fn announce_end(&self) {
        *self.has_ended.lock() = true;
        self.ended.notify_all();
        self.wake_watchdog();
    }

    fn wake_watchdog(&self) {
        self.watchdog_sleeps.store(false, Ordering::SeqCst);
        self.watchdog.get().into_iter().for_each(Thread::unpark);
    }
}

/// A thread that runs long jobs one after another.
struct Worker {
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn spawn(name: &str, services: Services, delay: Duration) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || {
            for job in queue {
                thread::sleep(delay);
                services.mailbox.send(Input::Done(Box::new(job.run(&services))));
            }
        };
        let thread = thread::Builder::new().name(name.into()).spawn(work);
        Self { jobs, thread: thread.expect("the system can start a thread") }
    }

    fn run(&self, job: Job) {
        self.jobs.send(job).expect("the worker lives as long as the engine");
    }

    fn join(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

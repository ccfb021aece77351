//! Runs a [`Driver`], or a worker's [`Executor`](crate::Executor), on real threads and clocks.
//!
//! One thread at a time leads, and takes the turns. The log, the checkpoints, lists and large loads
//! have a thread each, and steps run on the application's runtime.

#![allow(clippy::disallowed_methods)]

mod blocking;
mod clock;
mod closable;
mod leader;
mod lull;
mod relay;
mod steps;
mod working;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use perdure_storage::{Error, Storage, Store};

use self::clock::Clock;
pub use self::lull::Lull;
use self::relay::Relay;
use self::steps::StepRunner;
pub use self::working::{Link, Working};
use crate::{Driver, Host, Input, Job, Mailbox, Services, Settings, recover};

/// An engine that is running. It stops when it is sent [`Input::Shutdown`].
pub struct Running(Arc<Shared>);

struct Shared {
    relay: Relay<State>,
    store: Arc<closable::ClosableStore>,
    clock: Clock,
    lull: Lull,
    commit_delay: Duration,
}

struct State {
    driver: Driver,
    services: Services,
    steps: StepRunner,
    loader: JobThread,
    searcher: JobThread,
    committer: JobThread,
    checkpointer: JobThread,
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
            loader: JobThread::spawn("perdure-load", services.clone(), Duration::ZERO),
            searcher: JobThread::spawn("perdure-list", services.clone(), Duration::ZERO),
            committer: JobThread::spawn("perdure-log", services.clone(), commit_delay),
            checkpointer: JobThread::spawn("perdure-store", services.clone(), Duration::ZERO),
            services,
        };
        let shared = Arc::new(Shared {
            relay: Relay::new(state, mailbox),
            store,
            clock,
            lull: Lull::default(),
            commit_delay,
        });
        relay::start(&shared);
        Ok(Self(shared))
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.0.relay.mailbox
    }

    pub fn lull(&self) -> Lull {
        self.0.lull.clone()
    }

    /// For reading. The engine's shutdown waits for a scan that is under way.
    pub fn store(&self) -> Arc<dyn Store> {
        self.0.store.clone()
    }

    /// How many batches have been synced, and how much of the log they took.
    pub fn committed(&self) -> (u64, u64) {
        self.0.relay.state.lock().as_ref().map_or((0, 0), |state| state.driver.committed())
    }

    /// The engine's wall clock, which tests may have moved.
    pub fn wall(&self) -> Option<perdure_core::Millis> {
        let mut state = self.0.relay.state.lock();
        let driver = &mut state.as_mut()?.driver;
        driver.set_time(self.0.clock.now());
        Some(driver.wall())
    }

    /// Stops without waiting for steps, and blocks until the storage is free to be opened again.
    pub fn stop(&self) {
        self.0.relay.stop();
    }
}

/// A thread that runs long jobs one after another.
struct JobThread {
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

impl JobThread {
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
        self.jobs.send(job).expect("the thread lives as long as the engine");
    }

    fn join(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

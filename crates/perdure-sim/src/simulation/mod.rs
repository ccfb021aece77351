//! One seed's story: a storm of requests and faults, then a calm in which everything must finish.

mod calm;
mod patience;
mod storm;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use perdure_core::{Millis, Pipelining, Text};
use perdure_engine::{
    Ask, Attempt, AttemptOrder, Host, Input, Now, Rare, Refusal, Services, Settings, offline,
    recover,
};
use perdure_storage::{Identity, Storage};
use strum::VariantArray;
use tokio::sync::oneshot;

use crate::check::{Record, spy_on};
use crate::clients::Clients;
use crate::crowd::Crowd;
use crate::fleet::Fleet;
use crate::machine::{Faults, SharedFaults};
use crate::process::Process;
use crate::workload::{self, Outside, PERMITS, Program, Share};
use crate::{Coverage, Fault, Machine, Mishap};

const EPOCH: Millis = 1_800_000_000_000;
const HOUR: Duration = Duration::from_secs(3600);
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Simulation {
    random: Rng,
    program: Program,
    pipelining: Pipelining,
    faults: SharedFaults,
    machine: Machine,
    outside: Arc<Mutex<Outside>>,
    host: Arc<dyn Host>,
    /// With the limits of the workload.
    settings: Settings,
    record: Arc<Mutex<Record>>,
    clients: Clients,
    process: Option<Process>,
    fleet: Fleet,
    crowd: Crowd,
    /// Whether an offer may have to be made again, though no stream has ended.
    may_lose_offers: bool,
    time: Duration,
    /// How wrong the wall clock is, in milliseconds.
    skew: i64,
    slowness: u32,
}

/// Runs one seed to its end, and returns what it reached. Panics if a guarantee is broken.
pub fn simulate(seed: u64) -> Coverage {
    let mut simulation = Simulation::new(seed);
    simulation.storm();
    simulation.finish()
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let pipelining =
            [Pipelining::Declared, Pipelining::All, Pipelining::Off][(seed % 3) as usize];
        let (faults, partitions) = (Faults::new(random.u64(..)), random.u16(1..6));
        let machine =
            Machine::new(&faults, Identity { fingerprint: seed, partitions, world: None });
        let outside = Arc::new(Mutex::new(Outside::new(pipelining != Pipelining::All)));
        let record = Record::new(partitions, machine.store.clone(), outside.clone());
        workload::set_broken(false);
        let ((own, shares), may_hang) = (Share::deal(&mut random), random.bool());
        let (host, mut settings) = workload::host(outside.clone(), own, !shares.is_empty());
        settings.receipt_life = Duration::from_secs(random.choice([2, 600]).unwrap());
        let mut clients = Clients::default();
        (clients.are_remote, clients.receipt_life) = (!shares.is_empty(), settings.receipt_life);
        Self {
            program: Program { seed, number: 0, may_hang, has_workers: !shares.is_empty() },
            fleet: Fleet::new(random.u64(..), &shares, outside.clone(), may_hang),
            slowness: random.choice([1, 1, 4, 20]).unwrap(),
            crowd: Crowd::new(random.u64(..), random.u8(..3) == 0, !shares.is_empty()),
            may_lose_offers: false,
            host,
            settings,
            record: Arc::new(Mutex::new(record)),
            clients,
            process: None,
            time: Duration::ZERO,
            skew: 0,
            random,
            pipelining,
            faults,
            machine,
            outside,
        }
    }

    /// The fault injector: storage fails after this many more accesses.
    pub fn plan_fault(&mut self, accesses: u64, fault: Fault) {
        self.faults.lock().planned = Some((accesses, fault));
    }

    pub fn is_fault_still_planned(&self) -> bool {
        self.faults.lock().planned.is_some()
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Does one thing and returns true, or else lets time pass.
    fn tick(&mut self, oversleep: Duration) -> bool {
        self.time += Duration::from_micros(self.random.u64(..300));
        let now = self.now();
        self.outside.lock().set_time(self.time);
        self.record.lock().promises.set_time(now);
        let Some(process) = &mut self.process else {
            self.open();
            return true;
        };
        let check = |promise: &_, name: &_, input: &_| {
            self.record.lock().check_attempt(promise, name, input, self.pipelining)
        };
        let check_own = |Attempt { promise, name, input, .. }: &_| check(promise, name, input);
        let mut has_acted = process.act(&mut self.random, now, self.slowness, check_own);
        let was_killed = std::mem::take(&mut self.outside.lock().has_killed);
        // An order is judged as it leaves, since a frozen worker may act on it at any later time.
        self.fleet.send_orders(self.time, |AttemptOrder { promise, name, input, .. }| {
            check(promise, name, input)
        });
        check_limit(
            process.steps.attempts().map(|attempt| &attempt.name).chain(self.fleet.leased_steps()),
        );
        if !self.fleet.is_empty() {
            for _ in 0..self.random.u8(u8::from(!has_acted)..4) {
                has_acted |= self.fleet.act(self.time, &mut process.news);
            }
        }
        if !self.crowd.is_empty() {
            has_acted |= self.crowd.act(now, process, &mut self.record.lock());
        }
        if !has_acted {
            let pause =
                (process.wake_at - self.time).min(Duration::from_millis(200)).max(oversleep);
            let dues = [self.fleet.due(), self.crowd.due(), self.outside.lock().due()];
            self.time = dues.into_iter().flatten().fold(self.time + pause, Duration::min);
        }
        self.clients.now = self.time;
        process.inputs.extend(self.clients.listen(&self.record.lock()));
        assert_eq!(self.outside.lock().complaint, None);
        let stopped = process.driver.stopped();
        if was_killed {
            self.note(Mishap::KilledByStep);
            self.crash();
        } else if self.faults.lock().is_dead {
            self.crash();
        } else if let Some(Refusal::Storage(error)) = stopped {
            expect_injected(&error);
            self.crash();
        } else if stopped.is_some() {
            self.note(Mishap::CleanShutdown);
            self.end_process();
        }
        has_acted
    }

    fn open(&mut self) {
        if self.random.u8(..100) == 0 && !self.is_fault_still_planned() {
            self.restore_from_copy();
        }
        let settings = self.settings();
        let storage = self.storage();
        let (store, host, mailbox) = (storage.store.clone(), self.host.clone(), Default::default());
        match recover(storage, settings, self.random.u64(..), self.now()) {
            Ok(driver) if !self.faults.lock().is_dead => {
                self.process = Some(Process::new(driver, Services { store, host, mailbox }));
            }
            failed => {
                failed.err().iter().for_each(|error| expect_injected(&error.to_string()));
                self.note(Mishap::CrashInRecovery);
                self.crash();
            }
        }
    }

    /// Tuning differs at each opening, since none of it may matter to what is stored.
    fn settings(&mut self) -> Settings {
        let random = &mut self.random;
        let few_steps =
            random.choice([1, 2, 5]).filter(|_| !self.program.may_hang && random.bool());
        Settings {
            pipelining: self.pipelining,
            memory: random.choice([1, 20_000, 256 << 20]).unwrap(),
            few_runs: random.choice([8, 32]).unwrap(),
            max_steps: few_steps.unwrap_or(1000),
            checkpoint_bytes: random.choice([20_000, 200_000, u64::MAX]).unwrap(),
            checkpoint_events: random.choice([10, 100, u64::MAX]).unwrap(),
            checkpoint_idle: random.choice([Duration::from_millis(20), Duration::MAX]).unwrap(),
            retention: random
                .choice([None, None, Some(0), Some(500)])
                .unwrap()
                .map(Duration::from_millis),
            piece_bytes: random.choice([3000, 100_000]).unwrap(),
            page_bytes: random.choice([1, 256 << 10]).unwrap(),
            preload_bytes: random.choice([1, 16 << 20]).unwrap(),
            claims_within: Duration::from_millis(random.choice([0, 50, 2000]).unwrap()),
            checks_replay: true,
            ..self.settings.clone()
        }
    }

    fn storage(&self) -> Storage {
        spy_on(self.machine.storage(), self.record.clone(), self.faults.clone())
    }

    fn restore_from_copy(&mut self) {
        let (one_in, is_full) = {
            let faults = &mut *self.faults.lock();
            (faults.one_in.take(), std::mem::take(&mut faults.is_full))
        };
        let identity =
            Identity { fingerprint: self.random.u64(..), ..self.machine.identity.clone() };
        let copy = Machine::new(&self.faults, identity);
        offline::copy(&mut self.storage(), &mut copy.storage(), self.now().wall, &mut |_| {})
            .expect("it can be copied");
        self.record.lock().store = copy.store.clone();
        self.record.lock().promises.excuse_news_before(u64::MAX);
        self.machine = copy;
        let faults = &mut *self.faults.lock();
        (faults.one_in, faults.is_full) = (one_in, is_full);
        faults.note(Mishap::RestoredFromCopy);
    }

    fn crash(&mut self) {
        self.end_process();
        self.note(Mishap::Crash);
        self.faults.lock().is_dead = false;
        if self.random.bool() {
            self.machine.lose_power();
            self.note(Mishap::PowerLoss);
        }
    }

    fn end_process(&mut self) {
        let Some(process) = self.process.take() else { return };
        for &path in Rare::VARIANTS {
            self.faults.lock().coverage.add(path, process.driver.reached(path));
        }
        drop(process);
        self.fleet.lose_server(self.time);
        let record = &mut *self.record.lock();
        self.clients.listen(record);
        record.promises.excuse_news_before(record.last_checkpoint());
    }

    fn shut_down(&mut self) {
        let grace = Duration::from_millis(self.random.u64(..5));
        self.send(Input::Shutdown { grace, reply: oneshot::channel().0 });
    }

    fn ask(&mut self, request: (perdure_core::Key, Ask)) {
        let input = self.clients.ask(request, &self.record.lock());
        self.send(input);
    }

    fn send(&mut self, input: Input) {
        if let Some(process) = &mut self.process {
            process.inputs.push(input);
        }
    }

    fn now(&self) -> Now {
        Now {
            wall: (EPOCH + self.time.as_millis() as Millis).saturating_add_signed(self.skew),
            steady: self.time,
        }
    }

    fn note(&self, mishap: Mishap) {
        self.faults.lock().note(mishap);
    }
}

fn check_limit<'a>(steps: impl Iterator<Item = &'a Text>) {
    let scarce = steps.filter(|name| name.as_bytes() == b"scarce");
    assert!(scarce.count() <= PERMITS as usize, "a limit was passed");
}

/// No fault here damages what was synced, so the engine may never find damage.
fn expect_injected(error: &str) {
    let is_injected = error.starts_with("the disk is full") || error.contains("an injected fault");
    assert!(is_injected, "the engine stopped: {error}");
}

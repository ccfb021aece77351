//! One seed's story: a storm of requests and faults, then a calm in which everything must finish.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use perdure_core::{Millis, Pipelining, Run};
use perdure_engine::{Ask, Host, Input, Now, Rare, Refusal, Services, Settings, offline, recover};
use perdure_storage::{Error, Identity, Storage};
use strum::VariantArray;
use tokio::sync::oneshot;

use crate::check::{Record, compare_store, spy_on};
use crate::clients::{self, Clients};
use crate::machine::{Faults, SharedFaults};
use crate::process::Process;
use crate::workload::{self, Outside, Program};
use crate::{Coverage, Fault, Machine, Mishap};

const PROGRAMS: u8 = 8;
const STORM_TICKS: u32 = 2500;
const MAX_CALM_TICKS: u32 = 300_000;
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
    record: Arc<Mutex<Record>>,
    clients: Clients,
    process: Option<Process>,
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
        Self {
            program: Program { seed, number: 0, may_hang: random.bool() },
            slowness: random.choice([1, 1, 4, 20]).unwrap(),
            host: workload::host(outside.clone()),
            record: Arc::new(Mutex::new(record)),
            clients: Clients::default(),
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

    /// Each seed has its own mix of faults, so that rare orders are not drowned by common ones.
    pub fn storm(&mut self) {
        let mut rate = |rates: &[u32]| self.random.choice(rates).copied().filter(|rate| *rate > 0);
        self.faults.lock().one_in = rate(&[0, 30, 150, 1000]);
        let (crashes, requests) = (rate(&[25, 60, 200, 800]), rate(&[4, 15, 50]));
        let (jumps, deploys, space) = (rate(&[0, 0, 300]), rate(&[0, 400]), rate(&[0, 0, 300]));
        let (stalls, checkpoints, shutdowns) =
            (rate(&[0, 400]), rate(&[0, 20, 200]), rate(&[0, 500]));
        self.outside.lock().has_killers = true;
        for _ in 0..STORM_TICKS {
            let is_short = self.faults.lock().is_nearly_full;
            if self.happens(crashes) {
                self.crash();
            } else if self.happens(requests) {
                let program = Program { number: self.random.u8(..PROGRAMS), ..self.program };
                let request = clients::any_request(&mut self.random, program, &self.record.lock());
                self.ask(request);
            } else if self.happens(jumps) {
                self.set_clock();
            } else if self.happens(deploys) {
                workload::set_broken(self.random.bool());
                self.note(Mishap::BrokenDeploy);
            } else if self.happens(space.map(|rate| if is_short { 40 } else { rate })) {
                let faults = &mut *self.faults.lock();
                faults.is_nearly_full ^= true;
                faults.is_full = faults.is_nearly_full && self.random.bool();
            } else if self.happens(stalls)
                && self.process.as_ref().is_some_and(Process::is_waiting_for_storage)
            {
                self.time += Duration::from_secs(self.random.u64(..100));
                self.note(Mishap::SlowStorage);
            } else if self.happens(checkpoints) {
                self.send(Input::Checkpoint { reply: oneshot::channel().0 });
                self.note(Mishap::CheckpointInjected);
            } else if self.happens(shutdowns) {
                self.shut_down();
            }
            self.tick(Duration::ZERO);
        }
        let faults = &mut *self.faults.lock();
        (faults.one_in, faults.is_full, faults.is_nearly_full) = (None, false, false);
        (self.outside.lock().has_killers, self.skew) = (false, 0);
        workload::set_broken(false);
    }

    /// Starts the first programs, and lets them finish.
    pub fn run_programs(&mut self, count: u8) {
        self.tick(Duration::ZERO);
        for number in 0..count {
            self.ask(clients::start(Program { number, ..self.program }, true));
        }
        self.calm();
        self.shut_down();
        self.calm();
    }

    /// Waits without asking about any run, since that would load it and so hide a lost wake-up.
    fn calm(&mut self) {
        let (began, mut oversleep) = (self.time, Duration::ZERO);
        for _ in 0..MAX_CALM_TICKS {
            let batches = self.record.lock().batches;
            let has_acted = self.tick(oversleep);
            if self.record.lock().batches > batches {
                oversleep = Duration::ZERO;
            }
            if has_acted {
                continue;
            }
            // A timer set while the clock was a year ahead is not waited for in half seconds.
            oversleep = (oversleep * 2).max(Duration::from_millis(1));
            let record = self.record.lock();
            let unfinished: Vec<_> =
                record.runs().filter(|(_, run)| run.outcome().is_none()).collect();
            if unfinished.is_empty() && self.clients.are_all_answered() {
                return;
            }
            let is_asleep =
                self.process.as_ref().is_some_and(|process| process.driver.idle_for() == HOUR);
            let is_stuck = self.time > began + 100 * YEAR
                || (is_asleep && !unfinished.iter().any(|(key, _)| record.needs_resuming(key)));
            let shown = |(key, run): &(&_, &Run)| {
                format!("{key}: {:?}, {:?}, {:?}", run.parked, run.pending, run.suspicion)
            };
            assert!(
                !is_stuck,
                "stuck for good: {:#?}",
                unfinished.iter().map(shown).collect::<Vec<_>>()
            );
            let parked = unfinished.iter().find(|(key, _)| record.needs_resuming(key));
            let parked = parked.map(|(key, _)| (*key).clone());
            drop(record);
            parked
                .into_iter()
                .for_each(|key| self.ask((key, Ask::Resume { accept_changes: false })));
        }
        panic!("the engine is busy for ever");
    }

    /// Lets every run finish, shuts down, and checks what is stored.
    pub fn finish(mut self) -> Coverage {
        self.faults.lock().planned = None;
        // Twice, since a shutdown that the storm asked for may still be under way.
        for _ in 0..2 {
            self.calm();
            self.shut_down();
            for _ in 0..MAX_CALM_TICKS {
                if self.process.is_some() {
                    self.tick(Duration::ZERO);
                } else {
                    break;
                }
            }
            assert!(self.process.is_none(), "the shutdown never ends");
        }
        self.machine.lose_power();
        let verified =
            offline::verify(&mut self.machine.storage(), &mut || {}).expect("the store is whole");
        let record = self.record.lock();
        assert_eq!(verified.finished_runs + verified.unfinished_runs, record.runs().count() as u64);
        compare_store(&record);
        let mut coverage = record.coverage.clone();
        coverage.merge(&self.faults.lock().coverage);
        coverage
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Does one thing and returns true, or else lets time pass.
    fn tick(&mut self, oversleep: Duration) -> bool {
        self.time += Duration::from_micros(self.random.u64(..300));
        let now = self.now();
        let Some(process) = &mut self.process else {
            self.open();
            return true;
        };
        let check = |attempt: &_| self.record.lock().check_attempt(attempt, self.pipelining);
        let has_acted = process.act(&mut self.random, now, self.slowness, check);
        if !has_acted {
            self.time +=
                (process.wake_at - self.time).min(Duration::from_millis(200)).max(oversleep);
        }
        process.inputs.extend(self.clients.listen(&self.record.lock()));
        assert_eq!(self.outside.lock().complaint, None);
        let stopped = process.driver.stopped();
        if std::mem::take(&mut self.outside.lock().has_killed) {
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
                failed.err().iter().for_each(expect_injected);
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
            checks_replay: true,
            commit_delay: Duration::ZERO,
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
        self.clients.listen(&self.record.lock());
    }

    fn set_clock(&mut self) {
        let [hour, year] = [HOUR, YEAR].map(|length| length.as_millis() as i64);
        let before = std::mem::replace(
            &mut self.skew,
            self.random.choice([0, 0, -hour, 20, -20, year]).unwrap(),
        );
        self.record.lock().is_clock_true = false;
        self.note(if self.skew < before { Mishap::ClockWentBack } else { Mishap::ClockLeapt });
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

    fn happens(&mut self, one_in: Option<u32>) -> bool {
        one_in.is_some_and(|one_in| self.random.u32(..one_in) == 0)
    }

    fn note(&self, mishap: Mishap) {
        self.faults.lock().note(mishap);
    }
}

/// No fault here damages what was synced, so the engine may never find damage.
fn expect_injected(error: &Error) {
    let is_injected =
        matches!(error, Error::Full { .. }) || error.to_string().contains("an injected fault");
    assert!(is_injected, "the engine stopped: {error}");
}

//! Workers and their connections, which outlive the server's crashes and have faults of their own.

mod network;
mod pipe;
mod session;
mod worker;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use perdure_core::Text;
use perdure_engine::{AttemptOrder, Executor, Host, Input, Introduction, Skill};
use tokio::sync::oneshot;

use self::network::{LEASE, Network};
use self::worker::Worker;
use crate::workload::{self, GROUP, Outside, Share};
use crate::{Coverage, Mishap};

/// It is empty if the engine is embedded.
pub struct Fleet {
    random: Rng,
    machines: Vec<Machine>,
    network: Network,
    outside: Arc<Mutex<Outside>>,
    /// With little credit, a step that waits to be cancelled could keep out its race's winner.
    may_hang: bool,
    pub coverage: Coverage,
}

/// Where workers with the same code run, one after another.
struct Machine {
    host: Arc<dyn Host>,
    skills: Vec<Skill>,
    worker: Option<Worker>,
    starts_at: Duration,
}

impl Fleet {
    pub fn new(seed: u64, shares: &[Share], outside: Arc<Mutex<Outside>>, may_hang: bool) -> Self {
        let machine = |share: &Share| {
            let (host, settings) = workload::host(outside.clone(), *share, true);
            let mut skills = settings.skills;
            skills.retain(|skill| !skill.name.as_bytes().starts_with(b"$"));
            Machine { host, skills, worker: None, starts_at: Duration::ZERO }
        };
        let (machines, network, coverage) =
            (shares.iter().map(machine).collect(), Network::default(), Coverage::default());
        Self { random: Rng::with_seed(seed), machines, network, outside, may_hang, coverage }
    }

    pub fn is_empty(&self) -> bool {
        self.machines.is_empty()
    }

    pub fn delay_frames(&mut self, one_in: Option<u32>) {
        self.network.delays = one_in;
    }

    /// When each machine and then each session next has something to do.
    fn dues(&self) -> impl Iterator<Item = Option<Duration>> {
        let of_machine = |machine: &Machine| {
            machine.worker.as_ref().map_or(Some(machine.starts_at), Worker::due)
        };
        let sessions = self.network.sessions.iter();
        let of_sessions = sessions.map(|session| session.connection.reports.due());
        self.machines.iter().map(of_machine).chain(of_sessions)
    }

    pub fn due(&self) -> Option<Duration> {
        self.dues().flatten().min()
    }

    /// Does one of the things that could happen next, if there is any.
    pub fn act(&mut self, now: Duration, news: &mut VecDeque<Input>) -> bool {
        let ready = self.dues().enumerate().filter(|(_, due)| due.is_some_and(|due| due <= now));
        let ready: Vec<usize> = ready.map(|(at, _)| at).collect();
        let Some(at) = self.random.choice(ready) else { return false };
        match at.checked_sub(self.machines.len()) {
            Some(at) => news.extend(self.network.sessions[at].receive(now)),
            None => self.work(at, now),
        }
        true
    }

    fn work(&mut self, at: usize, now: Duration) {
        let Some(worker) = &mut self.machines[at].worker else { return self.start(at) };
        worker.act(&mut self.random, now, &mut self.network);
        if worker.executor.has_stopped() {
            worker.connection().into_iter().for_each(|connection| connection.reports.close(now));
            self.end(at, now, Mishap::WorkerShutDown);
        } else if std::mem::take(&mut self.outside.lock().has_killed) {
            self.end(at, now, Mishap::WorkerKilledByStep);
        }
    }

    fn start(&mut self, at: usize) {
        let (machine, random) = (&mut self.machines[at], &mut self.random);
        let introduction = Introduction {
            name: format!("worker-{at}"),
            skills: machine.skills.clone(),
            groups: (at == 0 || random.bool()).then(|| GROUP.into()).into_iter().collect(),
            max_steps: random.choice([1, 2, 5, 1000]).filter(|_| !self.may_hang).unwrap_or(1000),
            max_turns: random.choice([1, 2, 1000]).unwrap(),
            is_returning: false,
            orphans: Vec::new(),
        };
        let memory = random.choice([0, 10_000, 256 << 20]).unwrap();
        machine.worker =
            Some(Worker::new(Executor::new(introduction, memory), machine.host.clone()));
    }

    fn end(&mut self, at: usize, now: Duration, mishap: Mishap) {
        let machine = &mut self.machines[at];
        let Some(worker) = machine.worker.take() else { return };
        if let Some(connection) = worker.connection() {
            self.network.cut(connection, &mut self.random, now);
        }
        machine.starts_at = self.network.notice(&mut self.random, now);
        self.coverage.add(mishap, 1);
    }

    /// Puts the driver's orders on their way.
    pub fn send_orders(&mut self, now: Duration, check: impl Fn(&AttemptOrder)) {
        let mut sessions = std::mem::take(&mut self.network.sessions);
        for session in &mut sessions {
            session.send_orders(|| self.network.arrival(&mut self.random, now), &check);
        }
        sessions.retain(|session| !session.connection.reports.is_spent());
        self.network.sessions = sessions;
    }

    /// The steps that the server takes to be running here. Others may go on after a lease has ended.
    pub fn leased_steps(&self) -> impl Iterator<Item = &Text> {
        self.network.sessions.iter().flat_map(|session| session.attempts.values())
    }

    /// Once all is over, no attempt is left at either end.
    pub fn check_idle(&self) {
        let workers = self.machines.iter().flat_map(|machine| &machine.worker);
        let running =
            workers.flat_map(|worker| worker.steps.attempts()).map(|attempt| &attempt.name);
        assert_eq!(running.chain(self.leased_steps()).next(), None, "an attempt was left behind");
    }

    pub fn lose_server(&mut self, now: Duration) {
        self.network.lose_server(&mut self.random, now);
    }

    /// Does harm to one worker, or now and then to all.
    pub fn disturb(&mut self, now: Duration) {
        let (at, random) = (self.random.usize(..self.machines.len()), &mut self.random);
        let Some(worker) = &mut self.machines[at].worker else { return };
        match (random.u8(..16), worker.connection()) {
            (0..4, _) => self.end(at, now, Mishap::WorkerCrashed),
            (4..9, Some(connection)) => {
                self.network.cut(connection, random, now);
                self.coverage.add(Mishap::ConnectionCut, 1);
            }
            (9..12, connection) => {
                let length = random.choice([LEASE / 100, LEASE / 6, LEASE * 2, LEASE * 3]).unwrap();
                if let Some(connection) = connection.filter(|_| length > LEASE) {
                    connection.reports.lapse(now + LEASE);
                    self.coverage.add(Mishap::LeaseLapsed, 1);
                }
                worker.frozen_until = worker.frozen_until.max(now + length);
                self.coverage.add(Mishap::WorkerFroze, 1);
            }
            (12..15, _) => {
                let grace = Duration::from_millis(random.choice([0, 3, 2000]).unwrap());
                worker.inputs.push(Input::Shutdown { grace, reply: oneshot::channel().0 });
            }
            (15, _) => {
                for at in 0..self.machines.len() {
                    self.end(at, now, Mishap::WorkerCrashed);
                    self.machines[at].starts_at = now + Duration::from_secs(self.random.u64(5..30));
                }
                self.coverage.add(Mishap::NoWorkerAtAll, 1);
            }
            _ => {}
        }
    }
}

//! Transfers between locked accounts, while processes are killed and frozen.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use perdure::{Client, Result};
use rustix::process::Signal;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::app::{Account, CREDIT, transfer};
use crate::process::{Process, perdure, until};
use crate::site::Site;

const ACCOUNTS: usize = 16;
const TELLERS: u64 = 24;
const LEASE: Duration = Duration::from_secs(1);
const NAMES: [&str; 2] = ["first", "second"];

/// From which account to which, and how much.
type Transfer = (usize, usize, i64);

struct Bank {
    tellers: Vec<JoinHandle<Result<Vec<Transfer>>>>,
    load: Arc<Load>,
    runtime: Runtime,
    workers: [Process; 2],
    site: Site,
}

struct Load {
    client: Client,
    finished: AtomicU64,
    is_closing: AtomicBool,
}

impl Load {
    /// Returns the transfers that it was told were made. No fault may show as an error.
    async fn tell(self: Arc<Self>, teller: u64) -> Result<Vec<Transfer>> {
        let (mut random, mut made) = (fastrand::Rng::with_seed(teller), Vec::new());
        for number in (0u64..).take_while(|_| !self.is_closing.load(SeqCst)) {
            let from = random.usize(..ACCOUNTS);
            let input = (from, (from + random.usize(1..ACCOUNTS)) % ACCOUNTS, random.i64(1..=100));
            // After a lost start, `run` would start it again, and `result` does not.
            let run = self.client.start(format!("{teller}-{number}"), transfer, input).await?;
            made.extend(run.result().await?.then_some(input));
            self.finished.fetch_add(1, SeqCst);
        }
        Ok(made)
    }
}

impl Bank {
    fn open() -> Self {
        let (site, runtime) = (Site::with(&format!("--lease {LEASE:?}")), Runtime::new().unwrap());
        let workers = NAMES.map(|name| site.worker(name));
        let client = runtime.block_on(async { Client::connect(&site.url).await }).unwrap();
        let load = Arc::new(Load { client, finished: 0.into(), is_closing: false.into() });
        let tellers = (0..TELLERS).map(|teller| runtime.spawn(load.clone().tell(teller))).collect();
        let mut bank = Self { tellers, load, runtime, workers, site };
        bank.goes_on();
        bank
    }

    fn goes_on(&mut self) {
        let enough = self.load.finished.load(SeqCst) + 4 * TELLERS;
        until("more transfers", || {
            if let Some(teller) = self.tellers.iter_mut().find(|teller| teller.is_finished()) {
                panic!("a teller gave up: {:?}", self.runtime.block_on(teller));
            }
            self.load.finished.load(SeqCst) >= enough
        });
    }

    fn audit(mut self) {
        self.goes_on();
        self.load.is_closing.store(true, SeqCst);
        until("the last transfers", || self.tellers.iter().all(JoinHandle::is_finished));
        let mut expected = [Account::default(); ACCOUNTS];
        for teller in self.tellers {
            for (from, to, amount) in self.runtime.block_on(teller).unwrap().unwrap() {
                expected[from].add(-amount);
                expected[to].add(amount);
            }
        }
        let found: [Account; ACCOUNTS] = std::array::from_fn(|number| {
            let status = self.site.perdure(&format!("entity show Account {number}")).json();
            serde_json::from_value(status["state"].clone()).unwrap_or_default()
        });
        assert_eq!(found.iter().map(Account::balance).sum::<i64>(), 0);
        assert!(found.iter().all(|account| account.balance >= -CREDIT), "{found:?}");
        assert_eq!(found, expected, "a transfer was lost, or made twice");
        let finished = self.load.finished.load(SeqCst).to_string();
        for line in ["list --count", "list --count --stage completed"] {
            assert_eq!(self.site.perdure(line).ok(), finished);
        }
        self.site.server.kill();
        perdure(self.site.path(), "verify --store data").shows(&["is whole"]);
    }
}

#[test]
fn killed_workers_lose_and_repeat_no_transfer() {
    let mut bank = Bank::open();
    for victim in [0, 1, 0, 1, 0, 1] {
        bank.workers[victim].kill();
        bank.goes_on();
        bank.workers[victim] = bank.site.worker(NAMES[victim]);
        bank.goes_on();
    }
    bank.workers.iter_mut().for_each(Process::kill);
    bank.workers = NAMES.map(|name| bank.site.worker(name));
    bank.audit();
}

#[test]
fn frozen_workers_lose_and_repeat_no_transfer() {
    let mut bank = Bank::open();
    for victim in [0, 1] {
        bank.workers[victim].signal(Signal::STOP);
        until("the end of its lease", || !bank.site.has_worker(NAMES[victim]));
        bank.goes_on();
        bank.workers[victim].signal(Signal::CONT);
        until("its return", || bank.site.has_worker(NAMES[victim]));
        bank.goes_on();
    }
    bank.audit();
}

#[test]
fn a_killed_server_loses_and_repeats_no_transfer() {
    let mut bank = Bank::open();
    for round in 0..6 {
        bank.site.server.kill();
        if round == 3 {
            bank.workers[0].kill();
        }
        bank.site.serve_again();
        bank.goes_on();
    }
    bank.audit();
}

#[test]
fn a_frozen_or_stopped_server_loses_and_repeats_no_transfer() {
    let mut bank = Bank::open();
    for frost in [LEASE / 4, LEASE * 2] {
        bank.site.server.signal(Signal::STOP);
        std::thread::sleep(frost);
        bank.site.server.signal(Signal::CONT);
        bank.goes_on();
    }
    bank.site.server.signal(Signal::TERM);
    bank.site.server.exits(0);
    bank.site.serve_again();
    bank.audit();
}

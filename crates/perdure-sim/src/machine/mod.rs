//! The pretend machine's storage, and the faults that it suffers.

mod disk;
mod store;

use std::io;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use perdure_storage::local::{BLOCK, SegmentLog};
use perdure_storage::{Identity, Storage};

use self::disk::Disk;
pub use self::store::Store;
use crate::{Coverage, Mishap};

/// Small, so that segments are often begun, recycled and removed.
const SEGMENT_BYTES: u64 = 6 * BLOCK as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Error,
    Crash,
}

pub struct Faults {
    pub random: Rng,
    pub coverage: Coverage,
    /// One storage access in this many goes wrong.
    pub one_in: Option<u32>,
    /// The access that goes wrong after this many more.
    pub planned: Option<(u64, Fault)>,
    pub is_full: bool,
    pub is_nearly_full: bool,
    /// The process has died. What is left of the code that it was in has no effect.
    pub is_dead: bool,
}

pub type SharedFaults = Arc<Mutex<Faults>>;

impl Faults {
    pub fn new(seed: u64) -> SharedFaults {
        let (random, coverage) = (Rng::with_seed(seed), Coverage::default());
        let (is_full, is_nearly_full, is_dead) = Default::default();
        Arc::new(Mutex::new(Self {
            random,
            coverage,
            one_in: None,
            planned: None,
            is_full,
            is_nearly_full,
            is_dead,
        }))
    }

    pub fn note(&mut self, mishap: Mishap) {
        self.coverage.add(mishap, 1);
    }

    /// One access to storage. Its `effect` is told whether it is to be cut short.
    fn access(&mut self, failure: Mishap, effect: impl FnOnce(&mut Self, bool)) -> io::Result<()> {
        let injected = || Err(io::Error::other("an injected fault"));
        if self.is_dead {
            return injected();
        }
        let planned = self.planned.take_if(|(left, _)| *left == 0).map(|(_, fault)| fault);
        self.planned.iter_mut().for_each(|(left, _)| *left -= 1);
        let drawn = self.one_in.is_some_and(|one_in| self.random.u32(..one_in) == 0);
        let drawn = drawn.then(|| if self.random.bool() { Fault::Error } else { Fault::Crash });
        let Some(fault) = planned.or(drawn) else {
            effect(self, false);
            return Ok(());
        };
        let is_cut_short = self.random.u8(..4) > 0;
        effect(self, is_cut_short);
        self.is_dead = fault == Fault::Crash;
        self.note(match fault {
            Fault::Crash => Mishap::CrashInStorage,
            Fault::Error if is_cut_short => failure,
            Fault::Error => Mishap::FailedAfterTakingEffect,
        });
        injected()
    }

    fn no_space(&mut self) -> io::Error {
        self.note(Mishap::FullDisk);
        io::ErrorKind::StorageFull.into()
    }
}

/// What lasts when the process dies.
pub struct Machine {
    disk: Disk,
    pub store: Store,
    pub identity: Identity,
}

impl Machine {
    pub fn new(faults: &SharedFaults, identity: Identity) -> Self {
        let machine =
            Self { disk: Disk::new(faults.clone()), store: Store::new(faults.clone()), identity };
        machine.log().create().expect("no fault is due yet");
        machine
    }

    pub fn without_faults(partitions: u16) -> Self {
        Self::new(&Faults::new(0), Identity { fingerprint: 0, partitions, world: None })
    }

    fn log(&self) -> SegmentLog {
        let disk = Arc::new(self.disk.clone());
        SegmentLog::new(
            disk,
            "/log".into(),
            "/DURABLE".into(),
            self.identity.fingerprint,
            SEGMENT_BYTES,
        )
    }

    pub fn storage(&self) -> Storage {
        let (log, store) = (Box::new(self.log()), Arc::new(self.store.clone()));
        Storage { log, store, identity: self.identity.clone() }
    }

    pub fn lose_power(&self) {
        self.disk.lose_power();
    }
}

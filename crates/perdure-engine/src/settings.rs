use std::time::Duration;

use perdure_core::Pipelining;

use crate::Skill;

/// Tuning. None of it changes what is stored, so a store opens under any settings.
#[derive(Clone, Debug)]
pub struct Settings {
    pub pipelining: Pipelining,
    /// Shared by loaded runs, cached futures, unwritten checkpoints and the store's cache.
    pub memory: u64,
    /// How many steps run at once. One run may take half.
    pub max_steps: usize,
    /// The code that the host has.
    pub skills: Vec<Skill>,
    /// Whether other work waits for a worker. Else it parks.
    pub takes_workers: bool,
    /// After the engine opens, the steps that it finds pending wait this long for workers to come
    /// back with their attempts. It should be longer than a worker waits between tries.
    pub claims_within: Duration,
    /// How long receipts are kept for clients that may repeat a request.
    pub receipt_life: Duration,
    /// A checkpoint begins after this much log, this many events, or this long without either.
    pub checkpoint_bytes: u64,
    pub checkpoint_events: u64,
    pub checkpoint_idle: Duration,
    /// How long finished runs are kept. Without it, they are kept until they are purged.
    pub retention: Option<Duration>,
    /// Whether each event goes through the replay checker, which is slow.
    pub checks_replay: bool,
    /// For users' tests: whether the clock may be set, time is skipped, and each turn replays its journal.
    pub has_own_clock: bool,
    pub skips_time: bool,
    pub replays_always: bool,
    /// How many milliseconds such a test's clock is ahead at the start.
    pub clock_offset: i64,
    /// New runs are let in beside this few, however large, so that one giant cannot shut others out.
    pub few_runs: usize,
    /// A larger payload goes to the log in pieces of this size, one in each batch.
    pub piece_bytes: usize,
    /// A journal goes to a worker or a client in pages of about this size.
    pub page_bytes: usize,
    /// Whoever acquires a task is given about this much of its journal, and asks for the rest call by call.
    pub preload_bytes: usize,
    /// Added to each commit, to stand in for slower storage.
    pub commit_delay: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            pipelining: Pipelining::default(),
            memory: 256 << 20,
            max_steps: 16_384,
            checkpoint_bytes: 32 << 20,
            checkpoint_events: 1_000_000,
            checkpoint_idle: Duration::from_secs(30),
            retention: None,
            checks_replay: false,
            skills: Vec::new(),
            takes_workers: false,
            claims_within: Duration::from_secs(2),
            receipt_life: Duration::from_secs(600),
            has_own_clock: false,
            skips_time: false,
            replays_always: false,
            clock_offset: 0,
            few_runs: 32,
            piece_bytes: 1 << 20,
            page_bytes: 256 << 10,
            preload_bytes: 16 << 20,
            commit_delay: Duration::ZERO,
        }
    }
}

impl Settings {
    pub fn cache_memory(&self) -> u64 {
        self.memory / 8
    }

    pub(crate) fn run_memory(&self) -> usize {
        (self.memory / 2) as usize
    }

    /// For each of two checkpoints: the one being written and the one that gathers.
    pub(crate) fn checkpoint_memory(&self) -> usize {
        (self.memory / 8).max(1 << 20) as usize
    }
}

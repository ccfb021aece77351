//! The thread that merges tables, and gives the space of deleted values back.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lsm_tree::compaction::Leveled;
use lsm_tree::{AbstractTree, SeqNo};

use super::tree::Tree;
use crate::Result;

/// Ids are random, so each merge rewrites all of the first level: keep that level small.
const TABLE_BYTES: u64 = 4 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A full rewrite is followed by a pause this many times as long, which bounds its share of a core.
const PAUSE_FACTOR: u32 = 8;

pub(super) struct Compactor {
    /// Carries the bytes that each write freed.
    writes: Option<mpsc::Sender<u64>>,
    thread: Option<JoinHandle<()>>,
}

impl Compactor {
    pub fn spawn(tree: Arc<Tree>) -> Self {
        let (writes, written) = mpsc::channel();
        let work = move || Work { tree, freed: 0, reclaim_at: Instant::now() }.run(&written);
        let thread = thread::Builder::new().name("perdure-compact".into()).spawn(work);
        Self { writes: Some(writes), thread: Some(thread.expect("the system can start a thread")) }
    }

    pub fn after_write(&self, freed_bytes: u64) {
        let _ = self.writes.as_ref().map(|writes| writes.send(freed_bytes));
    }
}

impl Drop for Compactor {
    fn drop(&mut self) {
        self.writes = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Work {
    tree: Arc<Tree>,
    /// Since the last full rewrite.
    freed: u64,
    reclaim_at: Instant,
}

impl Work {
    fn run(mut self, written: &mpsc::Receiver<u64>) {
        let (mut wait, mut is_failing) = (Duration::MAX, false);
        loop {
            match written.recv_timeout(wait) {
                Ok(freed) => self.freed += freed + written.try_iter().sum::<u64>(),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            let result = self.step();
            if let (Err(error), false) = (&result, is_failing) {
                tracing::error!("a compaction failed and will be tried again: {error}");
            }
            is_failing = result.is_err();
            wait = result.unwrap_or(RETRY_AFTER);
        }
    }

    /// Does one piece of work, and returns how soon there may be more.
    fn step(&mut self) -> Result<Duration> {
        let (began, is_wasteful) = (Instant::now(), self.is_wasteful()?);
        if is_wasteful && self.reclaim_at <= began {
            // The first pass learns which large values are dead, and the second drops them.
            for _ in 0..2 {
                self.tree.change("compact", |tree| tree.major_compact(TABLE_BYTES, SeqNo::MAX))?;
            }
            self.freed = 0;
            self.reclaim_at = Instant::now() + began.elapsed() * PAUSE_FACTOR;
            return Ok(Duration::ZERO);
        }
        let version = || self.tree.access("read", |tree| Ok(tree.current_version().id()));
        let before = version()?;
        let leveled = Leveled::default().with_table_target_size(TABLE_BYTES).with_l0_threshold(4);
        // A reader keeps the version that it began with, so no older value needs to stay.
        self.tree.change("compact", |tree| tree.compact(Arc::new(leveled), SeqNo::MAX))?;
        Ok(match (version()? == before, is_wasteful) {
            (false, _) => Duration::ZERO,
            (true, true) => self.reclaim_at.saturating_duration_since(Instant::now()),
            (true, false) => Duration::MAX,
        })
    }

    /// Merging alone would leave a deletion above its value until more is written over it.
    fn is_wasteful(&self) -> Result<bool> {
        self.tree.access("read", |tree| {
            let deletions = tree.tombstone_count();
            Ok(self.freed > tree.disk_space() / 16 || deletions > tree.approximate_len() as u64 / 4)
        })
    }
}

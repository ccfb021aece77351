//! Keeps loaded runs and cached futures within their budget.

use std::time::Duration;

use perdure_core::Resident;

use super::{Driver, Local};
use crate::job::turn::Future;
use crate::{Coroutine, Job, Rare, StayId, WorkerId};

/// After a round of every partition that freed too little, the next waits this long.
const PAUSE: Duration = Duration::from_millis(20);
/// A large run stays, after each use, for about ten times as long as it takes to load and replay.
const KEPT_PER_KILOBYTE: Duration = Duration::from_micros(80);
/// A run with more calls than this cannot be evicted while it is busy. It counts for no more than
/// a quarter of the budget, or every other run would be checkpointed and evicted in vain.
const GIANT_CALLS: u64 = 10_000;

#[derive(Default)]
pub(super) struct Memory {
    used: usize,
    runs: usize,
    giant_weight: usize,
    next_partition: usize,
    /// Partitions swept since memory was last within the budget.
    swept: usize,
    paused_until: Duration,
    discards: Vec<Box<dyn Coroutine>>,
    /// The futures that workers are to drop.
    forgotten: Vec<(WorkerId, StayId)>,
}

impl Memory {
    pub fn new(budget: usize) -> Self {
        Self { giant_weight: (budget / 4).max(1), ..Self::default() }
    }

    /// Notes that a run was used, and what it now weighs.
    #[inline]
    pub fn account(&mut self, resident: &mut Resident<Local>, now: Duration) {
        resident.local.last_used = now;
        self.weigh(resident);
    }

    #[inline]
    pub fn weigh(&mut self, Resident { run, local, .. }: &mut Resident<Local>) {
        let weight = run.memory()
            + if let Some(Future::Here(future)) = &local.future { future.memory() } else { 0 };
        let weight = if run.calls > GIANT_CALLS || run.items() as u64 > GIANT_CALLS {
            weight.min(self.giant_weight)
        } else {
            weight
        };
        self.runs += usize::from(local.weight == 0);
        self.used = self.used + weight - local.weight;
        local.weight = weight;
    }

    pub fn release(&mut self, mut resident: Box<Resident<Local>>) {
        self.runs -= usize::from(resident.local.weight > 0);
        self.used -= resident.local.weight;
        self.discard(resident.local.future.take());
    }

    #[inline]
    pub fn discard(&mut self, future: Option<Future>) {
        match future {
            Some(Future::Here(coroutine)) => self.discards.push(coroutine),
            Some(Future::Away(worker, stay)) => self.forgotten.push((worker, stay)),
            None => {}
        }
    }

    pub fn has_forgotten(&self) -> bool {
        !self.forgotten.is_empty()
    }

    pub fn take_forgotten(&mut self) -> Vec<(WorkerId, StayId)> {
        std::mem::take(&mut self.forgotten)
    }

    pub fn retry_now(&mut self) {
        self.paused_until = Duration::ZERO;
    }

    pub fn take_discards(&mut self) -> Vec<Box<dyn Coroutine>> {
        std::mem::take(&mut self.discards)
    }
}

impl Driver {
    pub(super) fn is_short_of_memory(&self) -> bool {
        self.memory.used > self.settings.run_memory() && self.memory.runs >= self.settings.few_runs
    }

    /// Eviction begins below the budget, so that new runs seldom have to wait for it.
    fn excess(&self) -> usize {
        self.memory.used.saturating_sub(self.settings.run_memory() / 8 * 7)
    }

    pub(super) fn memory_deadline(&self) -> Option<Duration> {
        (self.excess() > 0).then_some(self.memory.paused_until)
    }

    /// Sweeps one partition, so that no single pause is long.
    pub(super) fn relieve_memory(&mut self) {
        if self.memory_deadline().is_none_or(|at| at > self.now.steady) {
            return;
        }
        let count = self.partitions.0.len();
        let index = self.memory.next_partition;
        self.memory.next_partition = (index + 1) % count;
        self.sweep(index, self.excess() + self.settings.run_memory() / 8 / count);
        self.memory.swept = if self.excess() == 0 { 0 } else { self.memory.swept + 1 };
        if self.memory.swept >= count {
            self.memory.swept = 0;
            self.memory.paused_until = self.now.steady + PAUSE;
        }
    }

    /// Frees up to `wanted` bytes, from the runs that are least recent and cheapest to replay.
    fn sweep(&mut self, index: usize, wanted: usize) {
        let partition = &mut self.partitions.0[index];
        let (mut candidates, mut unstored) = (Vec::new(), false);
        let fences = self.loading.fences();
        for resident in partition.runs.values() {
            let Resident { key, run, local, .. } = &**resident;
            let keep_until = local.last_used
                + KEPT_PER_KILOBYTE
                    * ((run.journal.length() as usize + run.items() * 50) >> 10) as u32;
            if keep_until > self.now.steady || fences.contains(key) {
                continue;
            }
            let is_idle = (!run.has_work() || self.remote.pools.is_stuck(resident))
                && local.running_steps == 0
                && local.turn_since.is_none();
            let can_go = is_idle && self.checkpoints.has_stored(resident);
            unstored |= is_idle && resident.changed;
            // A future that is about to be used again would only be rebuilt, at a replay's cost.
            if can_go || (matches!(local.future, Some(Future::Here(_))) && !run.wants_turn()) {
                candidates.push((keep_until, key.clone(), can_go));
            }
        }
        candidates.sort();
        let target = self.memory.used.saturating_sub(wanted);
        for (_, key, can_go) in candidates {
            if self.memory.used <= target {
                break;
            } else if can_go {
                let mut resident = partition.runs.remove(&key).expect("it was just seen");
                self.reached[Rare::StrandedRunEvicted as usize] +=
                    u64::from(resident.run.has_work());
                self.remote.note_eviction(&key, &resident.run);
                self.timers.hand_to_store(index, &mut resident);
                self.memory.release(resident);
                self.reached[Rare::RunEvicted as usize] += 1;
            } else {
                let resident = partition.runs.get_mut(&key).expect("it was just seen");
                self.memory.discard(resident.local.future.take());
                self.memory.weigh(resident);
                self.reached[Rare::FutureEvicted as usize] += 1;
            }
        }
        if unstored && self.memory.used > target {
            self.checkpoints.want();
        }
    }

    pub(super) fn has_discards(&self) -> bool {
        !self.memory.discards.is_empty()
    }

    pub(super) fn next_discard(&mut self) -> Option<Job> {
        self.memory.discards.pop().map(Job::Discard)
    }
}

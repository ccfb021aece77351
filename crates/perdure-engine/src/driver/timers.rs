//! Wakes runs: those in memory by their alarms, and stored ones by scanning the wake index.

use std::collections::BTreeSet;
use std::time::Duration;

use perdure_core::checkpoint::layout::Wake;
use perdure_core::{Event, Key, Millis, PartitionId, Resident, event};

use super::{Driver, Local};
use crate::job::storage::{Scan, Scanned};
use crate::{Job, Rare};

/// The wall clock may jump, so it is looked at again at least this often.
const LONGEST_WAIT: Millis = 500;
const ALARMS_AT_ONCE: usize = 1024;
const MAX_RUNS_PER_SCAN: usize = 128;
/// With this many runs already waiting to work, scans slow to one in [`BUSY_SCAN_INTERVAL`].
const BUSY_BACKLOG: usize = 1024;
const BUSY_SCAN_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Timers {
    /// One entry for each run in memory that has a timer.
    alarms: BTreeSet<(Millis, Key)>,
    /// The same for evicted runs that wait for a worker, which the wake index has only as due now.
    dormant: BTreeSet<(Millis, Key)>,
    /// For each partition: no run that is out of memory needs waking before this entry.
    cursors: Vec<Option<Wake>>,
    /// The earliest of the cursors.
    first_due: Option<Millis>,
    is_scanning: bool,
    last_scan: Duration,
    /// It follows the size of the runs that load, so that large ones do not overrun the budget.
    runs_per_scan: usize,
}

impl Timers {
    pub fn new(partitions: usize) -> Self {
        Self {
            alarms: BTreeSet::new(),
            dormant: BTreeSet::new(),
            cursors: vec![Some(Wake::FIRST); partitions],
            first_due: Some(0),
            is_scanning: false,
            last_scan: Duration::ZERO,
            runs_per_scan: 1,
        }
    }

    #[inline]
    pub fn arm(&mut self, resident: &mut Resident<Local>) {
        self.set_alarm(resident, resident.run.alarm());
    }

    /// For a run that has come into memory.
    pub fn take_back(&mut self, Resident { key, run, .. }: &Resident<Local>) {
        if !self.dormant.is_empty()
            && let Some(due) = run.alarm()
        {
            self.dormant.remove(&(due, key.clone()));
        }
    }

    /// Leaves an evicted run's timer to the wake index.
    pub fn hand_to_store(&mut self, partition: usize, resident: &mut Resident<Local>) {
        match resident.local.alarm {
            Some(due) if resident.run.wake() == Some(0) => {
                _ = self.dormant.insert((due, resident.key.clone()))
            }
            Some(due) => self.rewind(partition, Wake { due, run: Some(resident.key.clone()) }),
            None => {}
        }
        self.set_alarm(resident, None);
    }

    #[inline]
    fn set_alarm(&mut self, resident: &mut Resident<Local>, alarm: Option<Millis>) {
        if alarm != resident.local.alarm {
            if let Some(old) = std::mem::replace(&mut resident.local.alarm, alarm) {
                self.alarms.remove(&(old, resident.key.clone()));
            }
            self.alarms.extend(alarm.map(|due| (due, resident.key.clone())));
        }
    }

    /// Finds the stored runs that have work again, though they have not changed.
    pub fn scan_again(&mut self) {
        (0..self.cursors.len()).for_each(|partition| self.rewind(partition, Wake::FIRST));
    }

    pub fn is_scanning(&self) -> bool {
        self.is_scanning
    }

    pub fn first_due(&self) -> Option<Millis> {
        self.alarms.first().map(|(due, _)| *due).into_iter().chain(self.first_stored()).min()
    }

    fn first_stored(&self) -> Option<Millis> {
        self.dormant.first().map(|(due, _)| *due).into_iter().chain(self.first_due).min()
    }

    pub fn on_loaded(&mut self, heaviest: usize, budget: usize) {
        let fitting = budget / 64 / heaviest;
        self.runs_per_scan = fitting.min(2 * self.runs_per_scan).clamp(1, MAX_RUNS_PER_SCAN);
    }

    fn rewind(&mut self, partition: usize, to: Wake) {
        self.first_due = Some(self.first_due.map_or(to.due, |due| due.min(to.due)));
        let cursor = &mut self.cursors[partition];
        if cursor.as_ref().is_none_or(|cursor| to < *cursor) {
            *cursor = Some(to);
        }
    }
}

impl Driver {
    pub(super) fn fire_alarms(&mut self) {
        let is_held = self.skipping.holds_timers();
        for _ in 0..ALARMS_AT_ONCE {
            let first =
                self.timers.alarms.first().filter(|(due, _)| *due <= self.now.wall && !is_held);
            let Some((_, run)) = first else { return };
            self.fire_timers(run.clone());
        }
    }

    pub(super) fn fire_timers(&mut self, run: Key) {
        let fired = event::TimersFired { run, time: self.now.wall };
        self.submit(self.partition_of(&fired.run), Event::TimersFired(fired));
    }

    /// When the next scan may begin, if one may.
    fn scan_allowed_at(&self) -> Option<Duration> {
        if self.timers.is_scanning || self.is_short_of_memory() || self.commits.is_far_behind() {
            return None;
        }
        let backlog = self.loading.len() + self.turns.len() + self.steps.waiting_runs();
        Some(if backlog < BUSY_BACKLOG && self.loading.len() < 4 * self.timers.runs_per_scan {
            Duration::ZERO
        } else {
            self.timers.last_scan + BUSY_SCAN_INTERVAL
        })
    }

    pub(super) fn timer_deadline(&self) -> Option<Duration> {
        let steady = |due: Millis| {
            self.now.steady
                + Duration::from_millis(due.saturating_sub(self.now.wall).min(LONGEST_WAIT))
        };
        let alarms = self
            .timers
            .alarms
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(self.open.first_due());
        let alarm = alarms.min().filter(|_| !self.skipping.holds_timers()).map(steady);
        let scan = self
            .timers
            .first_stored()
            .and_then(|due| Some(self.scan_allowed_at()?.max(steady(due))));
        [alarm, scan].into_iter().flatten().min()
    }

    pub(super) fn wake_dormant(&mut self) {
        let is_due =
            |timers: &Timers, time| timers.dormant.first().is_some_and(|(due, _)| *due <= time);
        if !is_due(&self.timers, self.now.wall)
            || self.scan_allowed_at().is_none_or(|at| at > self.now.steady)
        {
            return;
        }
        self.timers.last_scan = self.now.steady;
        for _ in 0..self.timers.runs_per_scan {
            if is_due(&self.timers, self.now.wall)
                && let Some((_, key)) = self.timers.dormant.pop_first()
            {
                self.reach(Rare::StrandedRunWoken);
                self.prefetch(&key);
            }
        }
    }

    pub(super) fn next_scan(&mut self) -> Option<Job> {
        let due = self.timers.first_due.filter(|due| *due <= self.now.wall)?;
        self.scan_allowed_at().filter(|at| *at <= self.now.steady)?;
        let timers = &mut self.timers;
        let is_first = |cursor: &Option<Wake>| cursor.as_ref().is_some_and(|wake| wake.due == due);
        let partition = timers.cursors.iter().position(is_first)?;
        // The cursor is empty during the scan, so that evictions meanwhile are not overwritten.
        let from = timers.cursors[partition].take()?;
        timers.first_due = timers.cursors.iter().flatten().map(|wake| wake.due).min();
        timers.is_scanning = true;
        timers.last_scan = self.now.steady;
        let partition = partition as PartitionId;
        Some(Job::Scan(Scan {
            partition,
            from,
            until: self.now.wall,
            limit: self.timers.runs_per_scan,
        }))
    }

    pub(super) fn on_scanned(&mut self, Scanned { partition, due, next }: Scanned) {
        self.timers.is_scanning = false;
        if let Some(next) = next {
            self.timers.rewind(partition.into(), next);
        }
        if self.is_working() {
            for key in due {
                self.reach(Rare::WokenFromStore);
                self.prefetch(&key);
            }
        }
    }
}

//! With the faults over, everything must finish.

use std::time::Duration;

use perdure_core::{Key, Run};
use perdure_engine::{Ask, offline};

use super::patience::Patience;
use super::{HOUR, Simulation, YEAR};
use crate::check::compare_store;
use crate::workload::{LISTENER, Program};
use crate::{Coverage, clients, crowd};

const MAX_CALM_TICKS: u32 = 300_000;

/// The listener never finishes, and entities have only their delayed signals left to do.
fn is_unfinished(key: &Key, run: &Run) -> bool {
    match (&run.entity, &run.gate) {
        _ if *key == crowd::promise_schedule_key() => true,
        (Some(entity), _) => entity.backlog > 0 || entity.holder.is_some(),
        (_, Some(gate)) => gate.holders() > 0,
        _ if key.id() == LISTENER => run.wake().is_some() || run.parked.is_some(),
        _ => run.outcome().is_none(),
    }
}

impl Simulation {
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
        let mut patience = Patience::default();
        for _ in 0..MAX_CALM_TICKS {
            let (batches, before) = (self.record.lock().batches, self.time);
            let has_acted = self.tick(oversleep);
            if self.record.lock().batches > batches {
                oversleep = Duration::ZERO;
            }
            let due = self.fleet.due().or(self.crowd.due()).or(self.outside.lock().due());
            if has_acted || due.is_some() {
                continue;
            }
            let (duties, idle) = (self.record.lock().promises.duties(), self.time - before);
            if patience.wait(duties, idle, self.may_lose_offers) || self.wind_up_promises() {
                oversleep = Duration::ZERO;
                continue;
            }
            // A timer set while the clock was a year ahead is not waited for in half seconds.
            oversleep = (oversleep * 2).max(Duration::from_millis(1));
            let record = self.record.lock();
            let unfinished: Vec<_> =
                record.all().filter(|(key, run)| is_unfinished(key, run)).collect();
            if unfinished.is_empty() && self.clients.are_all_answered() && self.crowd.is_idle() {
                let left =
                    self.process.as_ref().map_or(0, |process| process.driver.tracked_tasks());
                assert_eq!(left, 0, "the driver keeps track of tasks that are over");
                return self.fleet.check_idle();
            }
            let is_asleep =
                self.process.as_ref().is_some_and(|process| process.driver.idle_for() == HOUR);
            let is_stuck = self.time > began + 100 * YEAR
                || (is_asleep && !unfinished.iter().any(|(key, _)| record.needs_resuming(key)));
            let shown = |(key, run): &(&_, &Run)| {
                format!(
                    "{key}: {:?}",
                    (&run.parked, &run.pending, &run.suspicion, &run.extra, &run.entity, &run.open)
                )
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

    /// Ends what would otherwise last for ever, and returns whether there was any of it.
    fn wind_up_promises(&mut self) -> bool {
        let (record, schedule) = (self.record.lock(), crowd::promise_schedule_key());
        if record.run(&schedule).is_none() || record.needs_resuming(&schedule) {
            return self.crowd.is_idle() && self.crowd.settle_strays(&record);
        }
        drop(record);
        self.ask(crowd::delete_promise_schedule());
        true
    }

    /// Whatever the clock has done, the schedule must be due again within its period.
    fn end_schedule(&mut self) {
        let (key, began) = (clients::schedule_key(), self.time);
        let mut was_due = false;
        for _ in 0..MAX_CALM_TICKS {
            let is_idle = !self.tick(Duration::ZERO) && self.time > began + Duration::from_secs(1);
            let record = self.record.lock();
            let Some(schedule) = record.run(&key) else { if is_idle { return } else { continue } };
            let soon = self.now().wall + 1000 + clients::SCHEDULE_PERIOD.as_millis() as u64 * 2;
            was_due |= schedule.alarm().is_some_and(|due| due <= soon);
            let is_parked = record.needs_resuming(&key);
            drop(record);
            if is_idle && is_parked {
                self.ask((key.clone(), Ask::Resume { accept_changes: false }));
            } else if is_idle && was_due {
                self.ask(clients::delete_schedule());
            }
        }
        panic!("the schedule does not go on");
    }

    /// Lets every run finish, shuts down, and checks what is stored.
    pub fn finish(mut self) -> Coverage {
        self.faults.lock().planned = None;
        self.end_schedule();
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
        record.check_entities();
        let listener = record
            .runs()
            .find(|(key, _)| key.id() == LISTENER)
            .and_then(|(_, run)| run.extra.as_ref());
        let heard = listener
            .and_then(|extra| extra.progress.as_ref())
            .map_or(0, |(_, count)| serde_json::from_slice(count).expect("a number"));
        assert!(heard >= self.clients.signalled, "only {heard} of the signals arrived");
        let mut coverage = record.coverage.clone();
        coverage.merge(&self.faults.lock().coverage);
        coverage.merge(&self.fleet.coverage);
        coverage.merge(&self.crowd.coverage);
        coverage.merge(&record.promises.coverage);
        coverage
    }
}

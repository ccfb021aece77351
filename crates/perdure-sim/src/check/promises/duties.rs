//! What the engine owes: wake-ups, news for listeners, whole leases, and a schedule's promises.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use perdure_core::event::TaskChange;
use perdure_core::{Address, Key, Millis, Run};
use serde::Deserialize;

use super::view::{Phase, View};
use super::{Cause, Promises};
use crate::crowd::{self, SCHEDULED_EVERY, SCHEDULED_PREFIX};

#[derive(Default)]
pub(super) struct Duties {
    /// For each pending promise, the tasks that it wakes.
    callbacks: BTreeMap<Key, BTreeSet<Key>>,
    unwoken: BTreeSet<Key>,
    /// Each with the number of the last checkpoint before the settlement.
    pub untold: BTreeMap<(Key, Address), u64>,
    /// The earliest that each lease may end.
    leases: BTreeMap<Key, Duration>,
    uncreated: BTreeSet<Key>,
}

impl Duties {
    pub fn forget(&mut self, removed: &Key) {
        self.untold.retain(|(key, _), _| key != removed);
        self.callbacks.values_mut().for_each(|tasks| _ = tasks.remove(removed));
    }
}

impl Promises {
    pub(super) fn note_duties(&mut self, old: Option<&View>, new: &View, cause: Cause) {
        let (key, life) = (&new.promise.key, (new.promise.key.clone(), new.incarnation));
        self.duties.uncreated.remove(key);
        if !new.is(&Phase::Suspended) {
            self.duties.unwoken.remove(key);
        }
        match cause {
            Cause::Listener(address) => _ = self.listeners.entry(life).or_default().insert(address),
            Cause::Task(TaskChange::Awaits(promise)) => self.await_promise(new, promise),
            Cause::Task(TaskChange::Suspended(promises)) => {
                promises.into_iter().for_each(|promise| self.await_promise(new, promise))
            }
            Cause::Task(TaskChange::Acquired(lease, _)) => {
                let began = self.clock.earliest();
                let ago = Duration::from_millis(self.clock.wall - began + 2);
                let end = self.clock.steady + Duration::from_millis(lease.length);
                self.duties.leases.insert(key.clone(), end.saturating_sub(ago));
            }
            Cause::Task(TaskChange::Released) => assert!(
                self.released.contains(&(key.clone(), new.version()))
                    || self.clock.has_jumped
                    || self.duties.leases[key] <= self.clock.steady,
                "a lease was cut short: {old:?}"
            ),
            _ if old.is_some_and(View::is_pending) && !new.is_pending() => {
                let listeners = self.listeners.get(&life).into_iter().flatten();
                self.duties
                    .untold
                    .extend(listeners.map(|to| ((key.clone(), to.clone()), self.checkpoint)));
                for task in self.duties.callbacks.remove(key).unwrap_or_default() {
                    self.wake(self.view(&task).cloned().as_ref());
                }
            }
            _ => {}
        }
    }

    fn await_promise(&mut self, task: &View, promise: Key) {
        if self.view(&promise).is_some_and(View::is_pending) {
            self.duties.callbacks.entry(promise).or_default().insert(task.promise.key.clone());
        } else {
            self.wake(Some(task));
        }
    }

    fn wake(&mut self, task: Option<&View>) {
        let waits = |task: &&View| {
            task.is(&Phase::Suspended) && !task.is_delegated && !task.promise.terms.is_timer
        };
        self.duties.unwoken.extend(task.filter(waits).map(|task| task.promise.key.clone()));
    }

    /// A heartbeat counts for certain only if it is answered before the lease could have ended.
    pub fn note_heartbeat(&mut self, tasks: &[(Key, u64)], sent_at: Duration) {
        for (key, version) in tasks {
            if let Some(View { task: Some((Phase::Acquired(lease), held)), .. }) = self.view(key)
                && held == version
                && self.clock.steady < self.duties.leases[key]
            {
                let end = sent_at + Duration::from_millis(lease.length - 2);
                self.duties.leases.insert(key.clone(), end);
            }
        }
    }

    /// Every time that the schedule has passed must get its promise.
    pub(in crate::check) fn note_schedule(&mut self, schedule: &Run) {
        #[derive(Default, Deserialize)]
        struct State {
            plan: Option<Plan>,
            next: Option<Millis>,
        }
        #[derive(Deserialize)]
        struct Plan {
            anchor: Millis,
        }
        let State { plan, next } = serde_json::from_slice(&schedule.input).unwrap_or_default();
        let (Some(Plan { anchor }), Some(next)) = (plan, next) else { return };
        let times = (anchor..next).step_by(SCHEDULED_EVERY as usize).skip(1);
        let keys = times.map(|time| crowd::key(&format!("{SCHEDULED_PREFIX}{time}")));
        self.duties.uncreated.extend(keys.filter(|key| !self.histories.contains_key(key)));
    }

    /// For when the server stops. Only the news in the log's tail is sent again, and a listener asks
    /// again for the rest.
    pub fn excuse_news_before(&mut self, checkpoint: u64) {
        self.duties.untold.retain(|_, after| *after >= checkpoint);
    }

    /// What the engine must do soon if every worker is connected, and none holds a task.
    pub fn duties(&self) -> BTreeSet<String> {
        let Duties { unwoken, untold, uncreated, .. } = &self.duties;
        let of_tasks = self.current().filter_map(|View { promise, task, .. }| match task {
            Some((Phase::Pending, 0)) if promise.terms.not_before > Some(self.clock.wall) => None,
            Some((Phase::Pending, version)) => Some(format!("offer {} at {version}", promise.key)),
            Some((Phase::Acquired(_), version)) => {
                Some(format!("end the lease of {} at {version}", promise.key))
            }
            _ => None,
        });
        let overdue = self
            .current()
            .filter(|view| view.is_pending() && view.promise.terms.deadline <= self.clock.wall);
        of_tasks
            .chain(overdue.map(|view| format!("time out {}", view.promise.key)))
            .chain(unwoken.iter().map(|task| format!("wake {task}")))
            .chain(untold.keys().map(|(key, to)| format!("tell {to} of {key}")))
            .chain(uncreated.iter().map(|key| format!("create {key}")))
            .collect()
    }
}

//! Finds the run that keeps killing the process or its worker, and lets the others finish.
//!
//! A run whose work lives through crashes without progress becomes a suspect. Suspects are taken
//! up a group at a time, each after a durable note, so that the next crash narrows them down.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use perdure_core::event::Death;
use perdure_core::{Custody, Event, Key, Pipelining, Resident, event};

use super::Driver;
use super::commits::Held;
use crate::Rare;

/// Equally suspected runs are split into this many groups. So however many they are, they hold
/// each other up for only this many trials, and each crash leaves this many times fewer.
const GROUPS: usize = 8;
/// A trial lasts this long, and four times as long for each crash that came after one had ended.
/// So slow innocents hold up the others briefly, and a slow killer is caught in the end.
const FIRST_TRIAL: Duration = Duration::from_millis(100);
const LONGEST_TRIAL: Duration = Duration::from_secs(300);
/// How long nothing runs ahead of the log after repeated crashes. A turn that runs ahead can kill
/// the process before its cause is durable, which would leave no evidence.
const WARY_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Suspects {
    /// The most suspected first.
    waiting: BTreeSet<(Reverse<u32>, Key)>,
    /// The runs on trial, and when their trial ends.
    trial: Option<(Vec<Key>, Duration)>,
    /// The size of the groups, and the count of crashes that it was chosen for.
    groups: (usize, u32),
    wary_until: Option<Duration>,
}

impl Suspects {
    #[inline]
    pub fn is_wary(&self) -> bool {
        self.wary_until.is_some()
    }
}

impl Driver {
    pub(super) fn beware_of_crash_loop(&mut self) {
        if self.partitions.0.iter().any(|partition| partition.head.crashes_in_a_row >= 2) {
            self.suspects.wary_until = Some(self.now.steady + WARY_FOR);
        }
    }

    /// Takes up the work of a run that was just loaded, counting any crash that it lived through.
    pub(super) fn revive(&mut self, key: &Key) {
        let partition = &self.partitions.0[self.partition_of(key)];
        let run = &partition.runs[key].run;
        let is_own = self.remote.pools.has_own_work(key, run);
        if is_own
            && (run.suspicion.is_stale(partition.head.crashes)
                || run.permitted_steps().next().is_some())
        {
            self.count_death(key, Death::Process);
        } else if !is_own && run.suspicion.is_stale(0) {
            self.count_death(key, Death::Server);
        } else {
            let resident = self.partitions.get(key).expect("the run is in memory");
            resident.local.awaits_trial = resident.run.suspicion.is_suspect();
            self.offer_work_again(key);
        }
    }

    pub(super) fn suspect_of_killing_worker(&mut self, key: &Key) {
        if self.partitions.get(key).is_some_and(|resident| resident.run.has_work()) {
            let running = self.running_with_permit(key);
            self.count_death(key, Death::Worker(running));
        }
    }

    /// A worker has come back with the run's attempt, so it was only cut off. Else a long step
    /// would be parked for a connection that often drops.
    pub(super) fn acquit(&mut self, key: &Key) {
        let partition = self.partition_of(key);
        let run = &self.partitions.0[partition].runs[key].run;
        if run.suspicion.crashes > 0 && !self.remote.pools.has_own_work(key, run) {
            self.submit(partition, Event::Acquitted(event::Acquitted { run: key.clone() }));
        }
    }

    fn count_death(&mut self, key: &Key, death: Death) {
        // The count must be durable before the work can kill the process again.
        let (pipelining, conviction) = match death {
            Death::Process => (Pipelining::Off, Rare::ParkedAsKiller),
            Death::Server | Death::Worker(_) => (self.pipelining(), Rare::ParkedAsWorkerKiller),
        };
        self.submit_to(
            self.partition_of(key),
            Event::Revived(event::Revived { run: key.clone(), death }),
            pipelining,
        );
        let resident = self.partitions.get(key).expect("the run is in memory");
        if let Some(parked) = &resident.run.parked {
            tracing::error!("run {key} is parked: {}", parked.reason);
            self.reach(conviction);
        } else if resident.run.suspicion.is_suspect() {
            resident.local.awaits_trial = true;
            self.offer_work_again(key);
        }
    }

    /// Offers the run's turn and steps once all that has happened is durable, or a suspect for trial.
    pub(super) fn offer_work_again(&mut self, key: &Key) {
        let Resident { run, local, .. } = self.partitions.get(key).expect("the run is in memory");
        if local.awaits_trial {
            self.suspects.waiting.insert((Reverse(run.suspicion.crashes), key.clone()));
        } else {
            let mut effects = Vec::new();
            run.outstanding(key, &mut effects);
            effects.into_iter().for_each(|effect| self.commits.hold(Held::Effect(effect)));
        }
    }

    pub(super) fn trial_deadline(&self) -> Option<Duration> {
        let suspects = &self.suspects;
        let next = (!suspects.waiting.is_empty()).then_some(Duration::ZERO);
        let trial = suspects.trial.as_ref().map(|(_, until)| *until).or(next);
        [trial, suspects.wary_until].into_iter().flatten().min()
    }

    pub(super) fn try_suspects(&mut self) {
        self.suspects.wary_until.take_if(|until| *until <= self.now.steady);
        if let Some((mut group, until)) = self.suspects.trial.take() {
            while let Some(key) = group.last() {
                let run = self.partitions.get(key).map(|resident| &resident.run);
                let run = run.filter(|run| run.suspicion.is_on_trial());
                if run.is_some_and(|run| run.has_work()) && self.now.steady < until {
                    return self.suspects.trial = Some((group, until));
                } else if run.is_some() {
                    let trial = event::Trial { run: key.clone(), custody: Custody::Free };
                    self.submit(self.partition_of(key), Event::Trial(trial));
                }
                group.pop();
            }
        }
        self.begin_trial();
    }

    fn begin_trial(&mut self) {
        let Suspects { waiting, groups, .. } = &mut self.suspects;
        let Some(&(Reverse(crashes), _)) = waiting.first() else { return };
        // More may have been loaded since the last trial began, so the size can only grow.
        let alike = waiting.iter().take_while(|(other, _)| other.0 == crashes).count();
        let size = alike.div_ceil(GROUPS).max(if groups.1 == crashes { groups.0 } else { 0 });
        *groups = (size, crashes);
        let (mut group, mut stranded, mut late_crashes) = (Vec::new(), Vec::new(), 0);
        for (_, key) in std::iter::from_fn(|| waiting.pop_first()).take(size.min(alike)) {
            let Some(resident) = self.partitions.get(&key).filter(|found| found.local.awaits_trial)
            else {
                continue;
            };
            // Without a worker, its trial would pass with nothing tried.
            let has_chance = !resident.run.has_work()
                || self.remote.pools.lacks(&key, &resident.run).any(|lack| lack.is_none());
            if !has_chance {
                stranded.push(key);
            } else {
                resident.local.awaits_trial = false;
                late_crashes = late_crashes.max(resident.run.suspicion.late_crashes);
                group.push(key);
            }
        }
        stranded.into_iter().for_each(|key| self.strand(key));
        let custody = if group.len() == 1 { Custody::TriedAlone } else { Custody::TriedInGroup };
        for key in &group {
            let trial = Event::Trial(event::Trial { run: key.clone(), custody });
            self.submit_to(self.partition_of(key), trial, Pipelining::Off);
        }
        let length =
            FIRST_TRIAL.saturating_mul(4u32.saturating_pow(late_crashes)).min(LONGEST_TRIAL);
        self.suspects.trial = (!group.is_empty()).then(|| (group, self.now.steady + length));
    }
}

//! Finds the run that keeps killing the process, and lets the others finish.
//!
//! A run whose work lives through crashes without progress becomes a suspect. Suspects are taken
//! up one at a time, each after a durable note, so that the next crash has a name on it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use perdure_core::{Event, Key, Pipelining, event};

use super::Driver;
use super::commits::Held;
use crate::Rare;

/// A trial lasts this long after two crashes, and four times as long after each further one. So
/// slow innocents hold up the others briefly, and a slow killer is caught in the end.
const FIRST_TRIAL: Duration = Duration::from_millis(100);
/// More suspects than this share the time of this many trials.
const FULL_TRIALS: usize = 100;
const LONGEST_TRIAL: Duration = Duration::from_secs(600);
/// How long nothing runs ahead of the log after repeated crashes. A turn that runs ahead can kill
/// the process before its cause is durable, which would leave no evidence.
const WARY_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Suspects {
    /// The most suspected first.
    waiting: BTreeSet<(Reverse<u32>, Key)>,
    /// The run on trial, and when its trial ends.
    trial: Option<(Key, Duration)>,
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
        let index = self.partition_of(key);
        let partition = &self.partitions.0[index];
        let run = &partition.runs[key].run;
        if run.suspicion.is_stale(partition.head.crashes) {
            // The count must be durable before the work can kill the process again.
            self.submit_to(
                index,
                Event::Revived(event::Revived { run: key.clone() }),
                Pipelining::Off,
            );
        } else if !run.suspicion.is_suspect() {
            let mut effects = Vec::new();
            run.outstanding(key, &mut effects);
            effects.into_iter().for_each(|effect| self.commits.hold(Held::Effect(effect)));
        }
        let resident = self.partitions.get(key).expect("the run is in memory");
        if let Some(parked) = &resident.run.parked {
            tracing::error!("run {key} is parked: {}", parked.reason);
            self.reach(Rare::ParkedAsKiller);
        } else if resident.run.suspicion.is_suspect() {
            resident.local.awaits_trial = true;
            self.suspects
                .waiting
                .insert((Reverse(resident.run.suspicion.crashes_on_trial), key.clone()));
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
        if let Some((key, until)) = self.suspects.trial.clone() {
            let run = self.partitions.get(&key).map(|resident| &resident.run);
            let run = run.filter(|run| run.suspicion.on_trial);
            if run.is_some_and(|run| run.has_work()) && self.now.steady < until {
                return;
            } else if run.is_some() {
                self.submit(
                    self.partition_of(&key),
                    Event::Trial(event::Trial { run: key, begins: false }),
                );
            }
            self.suspects.trial = None;
        }
        while let Some((_, key)) = self.suspects.waiting.pop_first() {
            let Some(resident) = self.partitions.get(&key) else { continue };
            if std::mem::take(&mut resident.local.awaits_trial) {
                let factor = 4u32.saturating_pow(resident.run.suspicion.crashes.saturating_sub(2));
                let length = FIRST_TRIAL.saturating_mul(factor).min(LONGEST_TRIAL);
                let length = length / (1 + self.suspects.waiting.len() / FULL_TRIALS) as u32;
                self.suspects.trial = Some((key.clone(), self.now.steady + length));
                let index = self.partition_of(&key);
                let trial = Event::Trial(event::Trial { run: key, begins: true });
                return self.submit_to(index, trial, Pipelining::Off);
            }
        }
    }
}

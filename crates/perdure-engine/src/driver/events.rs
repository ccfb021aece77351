//! The one path by which state changes: queue the event for the log, apply it, route its effects.

use perdure_core::event::Record;
use perdure_core::{Effect, Event, Key, Pipelining};

use super::Driver;
use super::commits::Held;
use crate::batch;

impl Driver {
    #[inline]
    pub(super) fn submit(&mut self, partition: usize, event: Event) {
        self.submit_to(partition, event, self.pipelining());
    }

    #[inline]
    pub(super) fn partition_of(&self, key: &Key) -> usize {
        key.partition(self.partitions.0.len() as u16).into()
    }

    pub(super) fn submit_to(&mut self, index: usize, event: Event, pipelining: Pipelining) {
        let partition = &mut self.partitions.0[index];
        let position = partition.head.position + 1;
        let record = Record { partition: partition.head.id, position, event };
        batch::push_record(self.commits.open_bytes(), &record, &self.staging.written);
        self.checkpoints.count_event();

        let mut effects = std::mem::take(&mut self.effects);
        let mut stopped = None;
        if let Some(resident) = partition.apply(position, record.event, &mut effects) {
            resident.local.batch = self.commits.open_number();
            self.memory.account(resident, self.now.steady);
            self.timers.arm(resident);
            if resident.run.parked.is_some() || resident.run.outcome().is_some() {
                stopped = Some(resident.key.clone());
            }
        }
        for effect in effects.drain(..) {
            // If a channel's messages waited at some times and not at others, they would overtake.
            let is_message = matches!(effect, Effect::Send { .. });
            if effect.waits_for_log(if is_message { self.settings.pipelining } else { pipelining })
            {
                self.commits.hold(Held::Effect(effect));
            } else {
                self.perform(effect);
            }
        }
        self.effects = effects;
        if let Some(key) = stopped {
            self.answer_waiters(&key);
            self.retire(&key);
        }
    }

    /// Only queues work, so that no event is submitted in the middle of another.
    #[inline]
    pub(super) fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Turn { run, .. } => self.turns.offer(run),
            Effect::Step { run, call, .. } => self.steps.offer(run, call),
            Effect::StopStep { run, call } => self.stop_step(run, call),
            Effect::Send { from, to, sequence, message } => {
                self.messages.send(from, to, sequence, message)
            }
        }
    }

    /// Lets go of a run if it has finished.
    pub(super) fn retire(&mut self, key: &Key) {
        let batch = self.commits.open_number();
        if let Some(resident) = self.checkpoints.retire(self.partitions.of(key), key, batch) {
            self.memory.release(resident);
        }
    }
}

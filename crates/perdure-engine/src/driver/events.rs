//! The one path by which state changes: queue the event for the log, apply it, route its effects.

use perdure_core::event::Record;
use perdure_core::{Effect, Event, Key, Kind, Pipelining};

use super::Driver;
use super::clocks::is_clocked;
use super::commits::Held;
use crate::{Notice, Tidings, batch};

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
        let mut noted = None;
        // A turn's steps are new, so nothing has offered them before.
        let is_turn = matches!(record.event, Event::Turn(_));
        if let Some(resident) = partition.apply(position, record.event, &mut effects) {
            resident.local.batch = self.commits.open_number();
            self.memory.account(resident, self.now.steady);
            self.timers.arm(resident);
            let has_stopped = resident.run.parked.is_some() || resident.is_over();
            let (key, is_watched) = (&resident.key, self.replies.is_watched(&resident.key));
            if has_stopped || is_watched || is_clocked(key) {
                noted = Some((key.clone(), has_stopped, is_watched));
            }
        }
        for effect in effects.drain(..) {
            if let Effect::Answer { ticket, outcome } = &effect {
                let (now, life) = (self.now.steady, self.settings.receipt_life);
                match self.partitions.0[index].head.receipts.contains_key(ticket) {
                    true => self.receipts.note_answer(index, *ticket, outcome, now, life),
                    false => self.receipts.forget(*ticket),
                }
            }
            // If a channel's messages waited at some times and not at others, they would overtake.
            let is_message = matches!(effect, Effect::Send { .. });
            if effect.waits_for_log(if is_message { self.settings.pipelining } else { pipelining })
            {
                if !is_turn && let Effect::Step { promise, .. } = &effect {
                    self.steps.hold_until(promise, self.commits.open_number());
                }
                self.commits.hold(Held::Effect(effect));
            } else {
                self.perform(effect);
            }
        }
        self.effects = effects;
        let Some((key, has_stopped, is_watched)) = noted else { return };
        if is_watched {
            self.answer_watchers(&key);
        }
        if has_stopped {
            self.answer_waiters(&key);
            self.retire(&key);
        } else if is_clocked(&key) {
            self.review(&key);
        }
    }

    /// Only queues work, so that no event is submitted in the middle of another.
    #[inline]
    pub(super) fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Turn { run, .. } => self.turns.offer(run),
            Effect::Step { promise, .. } => self.steps.offer(promise),
            Effect::StopStep(promise) => self.stop_step(promise),
            Effect::AbandonStep { incarnation, call } => self.abandon_step((incarnation, call)),
            Effect::Answer { ticket, outcome } => self.answer_ticket(ticket, outcome),
            Effect::Task(run) => self.track_task(&run),
            Effect::Notify { to, promise } => {
                self.notify(Notice { to: *to, tidings: Tidings::Settled(promise) })
            }
            Effect::Send { from, to, sequence, message } => {
                self.messages.send(from, to, sequence, message)
            }
        }
    }

    /// Lets go of a run if it has finished.
    pub(super) fn retire(&mut self, key: &Key) {
        let batch = self.commits.open_number();
        if let Some(resident) = self.checkpoints.retire(self.partitions.of(key), key, batch) {
            if key.kind() != Kind::Run {
                self.removal.batch = batch;
            }
            self.memory.release(resident);
        }
    }
}

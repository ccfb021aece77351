//! The futures that stay at a worker between their turns.

use std::collections::VecDeque;

use perdure_core::{Delivery, Payload};

use super::task::{Chore, Ending, Offer};
use super::{Executor, Task, TaskEnd};
use crate::job::turn::{Code, discard};
use crate::{Coroutine, Produced, Report, Sequel, StayId, TurnOrder};

/// What a future takes beside what it knows of.
const FIXED_BYTES: usize = 1024;

/// For each turn that it would have to replay, a future outlasts this many turns of others.
const KEPT_PER_TURN: u64 = 8;

#[derive(Default)]
pub(super) struct Stays {
    stays: foldhash::HashMap<StayId, Stay>,
    /// Those that may have a task.
    ready: VecDeque<StayId>,
    discards: Vec<Box<dyn Coroutine>>,
    /// Counts uses, to tell the least recent.
    clock: u64,
    used: usize,
    budget: usize,
}

struct Stay {
    serial: u64,
    /// Absent while a task has it.
    code: Option<Code>,
    /// The number of its next turn.
    number: u64,
    turn: Turn,
    /// The server sends one ahead of the replay, and no more.
    page: Option<Payload>,
    expects_pages: bool,
    /// By that count: its last use, and longer for a long replay.
    kept_until: u64,
    weight: usize,
}

enum Turn {
    None,
    Offered(Offer),
    UnderWay { is_sequel: bool },
}

impl Stays {
    pub fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    pub fn has_tasks(&self) -> bool {
        !(self.ready.is_empty() && self.discards.is_empty())
    }

    /// Returns whether the future is here, and at that very turn.
    fn offer(&mut self, id: StayId, number: u64, offer: Offer) -> bool {
        let stay = self
            .stays
            .get_mut(&id)
            .filter(|stay| stay.number == number && matches!(stay.turn, Turn::None));
        let Some(stay) = stay else { return false };
        stay.turn = Turn::Offered(offer);
        self.ready.push_back(id);
        true
    }

    pub fn offer_sequel(
        &mut self,
        Sequel { stay, number, time, now }: Sequel,
        delivery: Delivery,
    ) -> bool {
        self.offer(
            stay,
            number,
            Offer { now: now.max(time), deliveries: vec![delivery], is_sequel: true },
        )
    }

    pub fn add_page(&mut self, id: StayId, entries: Payload, is_last: bool) {
        if let Some(stay) = self.stays.get_mut(&id) {
            (stay.page, stay.expects_pages) = (Some(entries), !is_last);
            self.ready.push_back(id);
        }
    }

    pub fn forget(&mut self, id: StayId) {
        let Some(stay) = self.stays.remove(&id) else { return };
        self.used -= stay.weight;
        if let Some(Code::Cached(coroutine)) = stay.code {
            self.discards.push(coroutine);
        }
    }

    pub fn forget_all(&mut self) {
        let mut all: Vec<StayId> = self.stays.keys().copied().collect();
        all.sort();
        all.into_iter().for_each(|id| self.forget(id));
    }

    pub fn drop_all(mut self) {
        self.forget_all();
        self.discards.into_iter().for_each(discard);
    }

    /// Frees a quarter of the budget at once, so that the cost of sorting is spread thin.
    pub fn relieve_memory(&mut self) {
        if self.used <= self.budget {
            return;
        }
        let idle = self.stays.iter().filter(|(_, stay)| matches!(stay.turn, Turn::None));
        let mut idle: Vec<_> = idle.map(|(id, stay)| (stay.kept_until, *id)).collect();
        idle.sort();

        for (_, id) in idle {
            if self.used <= self.budget / 4 * 3 {
                break;
            }
            self.forget(id);
        }
    }
}

impl Executor {
    pub(super) fn on_turn(
        &mut self,
        TurnOrder { stay: id, number, now, deliveries, opening }: TurnOrder,
    ) {
        let stays = &mut self.stays;
        if let Some((activation, expects_pages)) = opening.map(|opening| *opening) {
            stays.forget(id);
            stays.clock += 1;
            let (serial, code) = (stays.clock, Some(Code::Fresh(Box::new(activation))));
            stays.stays.insert(
                id,
                Stay {
                    serial,
                    code,
                    number,
                    turn: Turn::None,
                    page: None,
                    expects_pages,
                    kept_until: serial,
                    weight: 0,
                },
            );
        }
        if !stays.offer(id, number, Offer { now, deliveries, is_sequel: false }) {
            stays.forget(id);
            self.report(Report::Missing(id));
        }
    }

    #[inline]
    pub fn next_task(&mut self) -> Option<Task> {
        while let Some(id) = self.stays.ready.pop_front() {
            let has_task = |stay: &&mut Stay| {
                matches!(stay.turn, Turn::Offered(_))
                    && (stay.page.is_some() || !stay.expects_pages)
            };
            let Some(stay) = self.stays.stays.get_mut(&id).filter(has_task) else { continue };
            let Some(code) = stay.code.take() else { continue };
            let (ticket, page) = ((id, stay.serial), stay.page.take());
            let turn = match &stay.turn {
                &Turn::Offered(Offer { is_sequel, .. }) if !stay.expects_pages => {
                    std::mem::replace(&mut stay.turn, Turn::UnderWay { is_sequel })
                }
                _ => {
                    self.report(Report::WantsPage(id));
                    Turn::None
                }
            };
            let turn = if let Turn::Offered(offer) = turn { Some(offer) } else { None };
            return Some(Task(Chore::Advance { ticket, code, page, turn }));
        }
        self.stays.discards.pop().map(|coroutine| Task(Chore::Discard(coroutine)))
    }

    #[inline]
    pub fn on_task_end(&mut self, TaskEnd(end): TaskEnd) {
        let Some(((id, serial), ending)) = end else { return };
        let stays = &mut self.stays;
        let Some(stay) = stays.stays.get_mut(&id).filter(|stay| stay.serial == serial) else {
            if let Ending::Replayed(coroutine) | Ending::Turned(.., Some(coroutine)) = ending {
                stays.discards.push(coroutine);
            }
            return;
        };
        let is_sequel = matches!(stay.turn, Turn::UnderWay { is_sequel: true });
        let report = match ending {
            Ending::Replayed(coroutine) => {
                stay.code = Some(Code::Cached(coroutine));
                return stays.ready.push_back(id);
            }
            Ending::Turned(consumed, produced, Some(coroutine)) => {
                // A giant counts for a quarter of the budget, or it would be dropped and replayed again and again.
                let weight =
                    (FIXED_BYTES + coroutine.memory()).min(FIXED_BYTES.max(stays.budget / 4));
                (stays.used, stays.clock) = (stays.used + weight - stay.weight, stays.clock + 1);
                (stay.code, stay.number, stay.turn) =
                    (Some(Code::Cached(coroutine)), stay.number + 1, Turn::None);
                let replay = if let Produced::Function(_) = produced { stay.number } else { 0 };
                (stay.kept_until, stay.weight) = (stays.clock + KEPT_PER_TURN * replay, weight);
                return self.report(Report::Turn(id, consumed, produced, is_sequel));
            }
            Ending::Turned(consumed, produced, None) => {
                Report::Turn(id, consumed, produced, is_sequel)
            }
            // The server may have declined the sequel, and must not park the run for a turn that never was.
            Ending::Stuck(_) if is_sequel => Report::Missing(id),
            Ending::Stuck(reason) => Report::Stuck(id, reason),
        };
        stays.forget(id);
        self.report(report);
    }
}

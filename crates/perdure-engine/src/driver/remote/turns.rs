//! Turns on workers. A run's future stays at one, which then gets only the new deliveries.

use std::collections::BTreeSet;

use perdure_core::limits::MAX_BATCH_BYTES;
use perdure_core::{Delivery, Incarnation, Key, Millis, Payload, Pipelining, Resident};

use super::{Remote, Route};
use crate::driver::staging::Bulky;
use crate::driver::turns::{activation, history, now_of};
use crate::driver::{Driver, Local};
use crate::history::History;
use crate::job::pages::{ReadPage, Reader};
use crate::job::turn::{Future, Stop, TurnEnd};
use crate::{Order, Produced, Rare, Sequel, StayId, TurnOrder, WorkerId, vetting};

/// A turn that a worker is taking.
pub(super) struct TurnAway {
    key: Key,
    incarnation: Incarnation,
    number: u64,
    time: Millis,
    deliveries: usize,
    /// The clock that a sequel sees.
    seen: Option<Millis>,
    /// What is left of the journal to send, unless a job is reading it.
    history: Option<Box<History>>,
}

impl TurnAway {
    fn new(Resident { key, run, .. }: &Resident<Local>, time: Millis, deliveries: usize) -> Self {
        Self {
            key: key.clone(),
            incarnation: run.incarnation,
            number: run.turns,
            time,
            deliveries,
            seen: None,
            history: None,
        }
    }

    fn stop(self, stop: Stop) -> TurnEnd {
        TurnEnd { key: self.key, incarnation: self.incarnation, result: Err(stop) }
    }
}

impl Remote {
    pub(super) fn has_turn_credit(&self) -> bool {
        let mut crowded = self.crowded.iter().filter_map(|id| self.workers.get(id));
        crowded.any(|worker| worker.turns.len() < worker.introduction.max_turns as usize)
    }

    fn take_turn(&mut self, id: WorkerId, stay: StayId) -> Option<TurnAway> {
        self.workers.get_mut(&id)?.turns.remove(&stay)
    }
}

impl Driver {
    /// Orders a turn over the first `count` deliveries, or lets it wait.
    pub(in crate::driver) fn send_turn(&mut self, key: Key, route: Route, count: usize) {
        let (resident, remote) =
            (self.partitions.get(&key).expect("the run is in memory"), &mut self.remote);
        let holder = remote.holder(resident.local.future.as_ref());
        let load =
            |id| Some(remote.workers[&id].turns.len() + remote.workers[&id].waiting_turns.len());
        let picked = holder
            .map(|(id, _)| id)
            .or_else(|| remote.pools.get(&route)?.pick(resident.run.version(), load));
        let Some((id, worker)) = picked.and_then(|id| Some((id, remote.workers.get_mut(&id)?)))
        else {
            return if !self.delegate_run(&key) {
                self.strand(key)
            };
        };
        if worker.turns.len() >= worker.introduction.max_turns as usize {
            worker.waiting_turns.push_back(key);
            remote.crowded.insert(id);
            return self.reach(Rare::TurnWaitedForCredit);
        }

        let sizes = resident
            .run
            .inbox
            .iter()
            .take(count)
            .scan(0, |sum, delivery| Some(std::mem::replace(sum, *sum + delivery.size())));
        let count = sizes.take_while(|before| *before < MAX_BATCH_BYTES).count();
        let (mut turn, future) =
            (TurnAway::new(resident, self.now.wall, count), resident.local.future.take());
        let (stay, opening) = match holder {
            Some((_, stay)) => (stay, None),
            None => {
                self.memory.discard(future);
                (remote.stays, turn.history) = (remote.stays + 1, history(resident));
                (
                    remote.stays,
                    Some(Box::new((
                        activation(resident, &mut self.random),
                        turn.history.is_some(),
                    ))),
                )
            }
        };
        let (run, has_pages) = (&resident.run, turn.history.is_some());
        let deliveries = run.inbox.iter().take(count).cloned().collect();
        let order = TurnOrder {
            stay,
            number: run.turns,
            now: now_of(run, self.now.wall),
            deliveries,
            opening,
        };
        self.turns.begin(&mut resident.local, self.now.steady);
        worker.turns.insert(stay, turn);
        remote.order(id, Order::Turn(order));
        if has_pages {
            self.read_page_for(id, stay);
        }
    }

    /// Puts turns that waited for credit back at the head of the queue.
    pub(in crate::driver) fn release_waiting_turns(&mut self) {
        let Remote { workers, crowded, .. } = &mut self.remote;
        crowded.retain(|id| {
            let Some(worker) = workers.get_mut(id) else { return false };
            let credit =
                (worker.introduction.max_turns as usize).saturating_sub(worker.turns.len());
            let released = worker.waiting_turns.drain(..credit.min(worker.waiting_turns.len()));
            released.rev().for_each(|key| self.turns.offer_first(key));
            !worker.waiting_turns.is_empty()
        });
    }

    /// Lets the worker that runs a step go on to the next turn, if nothing else is likely to come first.
    pub(super) fn allow_sequel(&mut self, key: &Key, id: WorkerId) -> Option<Sequel> {
        let runs_ahead = self.pipelining() != Pipelining::Off && !self.commits.is_far_behind();
        let Resident { run, local, .. } = self.partitions.get(key)?;
        let is_clear = run.pending.len() == 1
            && run.inbox.is_empty()
            && !run.suspicion.is_suspect()
            && !run.is_suspended();
        let (_, stay) = self
            .remote
            .holder(local.future.as_ref())
            .filter(|(holder, _)| *holder == id && runs_ahead && is_clear)?;
        Some(Sequel { stay, number: run.turns, time: self.now.wall, now: run.now })
    }

    /// Takes a sequel as the run's turn, if it is the turn that would have been ordered. If not, the
    /// worker's future is a turn ahead, and it will answer the next order with [`Report::Missing`](crate::Report::Missing).
    pub(super) fn on_sequel(
        &mut self,
        id: WorkerId,
        key: &Key,
        sequel: Sequel,
        delivery: Delivery,
    ) {
        let resident = self.partitions.get(key).filter(|Resident { run, local, .. }| {
            let is_holder = matches!(local.future, Some(Future::Away(holder, stay)) if (holder, stay) == (id, sequel.stay));
            is_holder && run.fits_turn(sequel.number, 1) && run.inbox.front() == Some(&delivery) && !local.awaits_trial
        });
        let (Some(resident), Some(worker)) = (resident, self.remote.workers.get_mut(&id)) else {
            return self.reach(Rare::SequelDeclined);
        };
        worker.turns.insert(
            sequel.stay,
            TurnAway { seen: Some(sequel.time), ..TurnAway::new(resident, self.now.wall, 1) },
        );
        resident.local.future = None;
        self.turns.begin(&mut resident.local, self.now.steady);
        self.reach(Rare::SequelTaken);
    }

    pub(super) fn on_remote_turn(
        &mut self,
        id: WorkerId,
        stay: StayId,
        consumed: u32,
        produced: Produced,
        is_sequel: bool,
    ) {
        let awaited = self.remote.workers[&id]
            .turns
            .get(&stay)
            .filter(|turn| turn.seen.is_some() == is_sequel);
        let Some(turn) = awaited.is_some().then(|| self.remote.take_turn(id, stay)).flatten()
        else {
            return self.reach(Rare::LateReport);
        };
        let fits = (consumed as usize) <= turn.deliveries && (consumed > 0 || turn.number == 0);
        if let Err(fault) = vetting::turn(&turn.key, &produced).and(if fits {
            Ok(())
        } else {
            Err("it is not the one that was ordered")
        }) {
            self.remote.order(id, Order::Forget(stay));
            return self.on_turn_end(turn.stop(Stop::Park(format!(
                "its worker sent a turn that cannot be taken: {fault}"
            ))));
        }
        let TurnAway { key, incarnation, number, time, seen, .. } = turn;
        let future = (!produced.is_last()).then_some(Future::Away(id, stay));
        let event = produced.into_event(
            key.clone(),
            number,
            time,
            seen.filter(|seen| *seen != time),
            consumed,
        );
        self.take_in(Bulky::Turn(TurnEnd { key, incarnation, result: Ok((event, future)) }));
    }

    pub(super) fn on_stuck(&mut self, id: WorkerId, stay: StayId, reason: String) {
        if let Some(turn) = self.remote.take_turn(id, stay) {
            self.on_turn_end(turn.stop(Stop::Park(reason)));
        }
    }

    pub(super) fn on_missing(&mut self, id: WorkerId, stay: StayId) {
        if let Some(turn) = self.remote.take_turn(id, stay) {
            self.reach(Rare::FutureMissing);
            self.on_turn_end(turn.stop(Stop::Lost));
        }
    }

    /// Returns their runs.
    pub(super) fn recall_turns(
        &mut self,
        turns: foldhash::HashMap<StayId, TurnAway>,
    ) -> BTreeSet<Key> {
        let mut turns: Vec<_> = turns.into_iter().collect();
        turns.sort_by_key(|(stay, _)| *stay);
        let runs = turns.iter().map(|(_, turn)| turn.key.clone()).collect();
        turns.into_iter().for_each(|(_, turn)| self.on_turn_end(turn.stop(Stop::Lost)));
        runs
    }

    pub(super) fn read_page_for(&mut self, id: WorkerId, stay: StayId) {
        let turn = self.remote.workers.get_mut(&id).and_then(|worker| worker.turns.get_mut(&stay));
        if let Some(history) = turn.and_then(|turn| turn.history.take()) {
            self.pages.push_back(ReadPage {
                history,
                bytes: self.settings.page_bytes,
                reader: Reader::Worker(id, stay),
            });
        }
    }

    pub(in crate::driver) fn send_page(
        &mut self,
        id: WorkerId,
        stay: StayId,
        history: Box<History>,
        entries: perdure_storage::Result<Payload>,
    ) {
        let Some(mut turn) = self.remote.take_turn(id, stay) else { return };
        match entries {
            Ok(entries) => {
                turn.history = history.next_number().map(|_| history);
                self.reached[Rare::JournalPaged as usize] += u64::from(turn.history.is_some());
                self.remote.order(id, Order::Page(stay, entries, turn.history.is_none()));
                self.remote
                    .workers
                    .entry(id)
                    .and_modify(|worker| drop(worker.turns.insert(stay, turn)));
            }
            Err(error) => {
                self.remote.order(id, Order::Forget(stay));
                self.on_turn_end(turn.stop(Stop::Storage(error)));
            }
        }
    }
}

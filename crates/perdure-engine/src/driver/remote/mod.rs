//! Workers: other processes that take turns and run steps. They come and go.
//!
//! Nothing about them is stored. A worker's lease is its connection, and what arrives for work that
//! it no longer has is dropped.

mod pools;
mod steps;
mod stranded;
mod turns;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use perdure_core::{Key, Millis, Text};

pub(super) use self::pools::{Pools, Route};
pub(super) use self::steps::Placement;
use super::Driver;
use crate::job::turn::Future;
use crate::{
    Craft, Introduction, Line, News, Order, Rare, Report, Settings, StayId, WorkerId, WorkerStatus,
    moment,
};

pub(super) struct Remote {
    pub pools: Pools,
    workers: BTreeMap<WorkerId, Worker>,
    /// Those that have orders to be sent.
    addressed: Vec<WorkerId>,
    /// Those that drain, until they are told that nothing is left.
    draining: Vec<WorkerId>,
    stays: StayId,
    /// Those that have turns waiting for their credit.
    crowded: BTreeSet<WorkerId>,
    backlogs: steps::Backlogs,
    orphans: steps::Orphans,
    stranded: stranded::Stranded,
}

pub(crate) struct Worker {
    namespace: Text,
    introduction: Box<Introduction>,
    since: Millis,
    line: Line,
    orders: Vec<Order>,
    turns: foldhash::HashMap<StayId, turns::TurnAway>,
    waiting_turns: VecDeque<Key>,
    steps: usize,
    is_draining: bool,
}

impl Remote {
    pub fn new(settings: &Settings) -> Self {
        let (workers, addressed, draining, stays, crowded, backlogs, orphans, stranded) =
            Default::default();
        Self {
            pools: Pools::new(settings),
            workers,
            addressed,
            draining,
            stays,
            crowded,
            backlogs,
            orphans,
            stranded,
        }
    }

    pub fn order(&mut self, id: WorkerId, order: Order) {
        if let Some(worker) = self.workers.get_mut(&id) {
            self.addressed.extend(worker.orders.is_empty().then_some(id));
            worker.orders.push(order);
        }
    }

    pub fn name_of(&self, id: WorkerId) -> Option<String> {
        Some(self.workers.get(&id)?.introduction.name.clone())
    }

    /// Where the future is, if that worker still takes work.
    fn holder(&self, future: Option<&Future>) -> Option<(WorkerId, StayId)> {
        let &Future::Away(id, stay) = future? else { return None };
        self.workers.get(&id).filter(|worker| !worker.is_draining).map(|_| (id, stay))
    }

    pub fn disconnect_all(&mut self) {
        self.workers.clear();
    }

    pub fn statuses(&self, namespace: &Text) -> Vec<WorkerStatus> {
        self.workers
            .values()
            .filter(|worker| worker.namespace == *namespace)
            .map(Worker::status)
            .collect()
    }
}

impl Worker {
    fn status(&self) -> WorkerStatus {
        let Introduction { name, skills, groups, max_steps, .. } = &*self.introduction;
        let of = |craft| skills.iter().filter(move |skill| skill.craft == craft);
        WorkerStatus {
            name: name.clone(),
            since: moment(self.since),
            groups: groups.iter().map(ToString::to_string).collect(),
            functions: of(Craft::Function)
                .map(|skill| (skill.name.to_string(), skill.version))
                .collect(),
            steps: of(Craft::Step).map(|skill| skill.name.to_string()).collect(),
            entities: of(Craft::Entity).map(|skill| skill.name.to_string()).collect(),
            running_steps: self.steps,
            max_steps: *max_steps as usize,
            is_draining: self.is_draining,
        }
    }
}

impl Driver {
    pub(super) fn on_news(&mut self, id: WorkerId, news: News) {
        match news {
            News::Joined { namespace, introduction, line } if self.starts_steps() => {
                let (orders, turns, waiting_turns, steps, is_draining) = Default::default();
                self.admit_worker(
                    id,
                    Worker {
                        namespace,
                        introduction,
                        since: self.now.wall,
                        line,
                        orders,
                        turns,
                        waiting_turns,
                        steps,
                        is_draining,
                    },
                );
            }
            News::Joined { .. } => {}
            News::Reports(reports) => {
                reports.into_iter().for_each(|report| self.on_report(id, report))
            }
            News::Gone => self.dismiss_worker(id, true),
        }
    }

    fn admit_worker(&mut self, id: WorkerId, mut worker: Worker) {
        tracing::info!("worker {:?} has connected", worker.introduction.name);
        let (is_first, has_new_limit) = self.remote.pools.join(id, &worker);
        let groups = worker.introduction.groups.clone();
        let orphans = std::mem::take(&mut worker.introduction.orphans);
        let (namespace, is_new) = (worker.namespace.clone(), !worker.introduction.is_returning);
        self.remote.workers.insert(id, worker);
        self.remote.order(id, Order::Welcome);
        self.remote.backlogs.has_new_credit = true;
        self.clocks.wants_review |= has_new_limit;
        self.note_orphans(id, orphans);
        if is_new {
            self.retry_parked(namespace.clone());
        }
        if is_first {
            self.rescue_stranded(&namespace);
            self.place_offers_again(&namespace, &groups);
        }
    }

    fn on_report(&mut self, id: WorkerId, report: Report) {
        if !self.remote.workers.contains_key(&id) {
            return self.reach(Rare::LateReport);
        }
        match report {
            Report::Turn(stay, consumed, produced, is_sequel) => {
                self.on_remote_turn(id, stay, consumed, produced, is_sequel)
            }
            Report::Stuck(stay, reason) => self.on_stuck(id, stay, reason),
            Report::Missing(stay) => self.on_missing(id, stay),
            Report::WantsPage(stay) => self.read_page_for(id, stay),
            Report::Attempt(attempt, result, sequel) => {
                self.on_remote_attempt(id, attempt, result, sequel)
            }
            Report::Heartbeat(attempt, progress) => self.on_remote_heartbeat(id, attempt, progress),
            Report::Misbehaved(run, incarnation, reason) => {
                if run.namespace() == self.remote.workers[&id].namespace.as_bytes() {
                    self.on_misbehaviour(run, incarnation, reason);
                }
            }
            Report::Draining => self.drain_worker(id),
            Report::Leaving => self.dismiss_worker(id, false),
        }
    }

    /// Returns whether it was getting work until now.
    fn withdraw_worker(&mut self, id: WorkerId) -> bool {
        let Some(worker) = self.remote.workers.get_mut(&id).filter(|worker| !worker.is_draining)
        else {
            return false;
        };
        worker.is_draining = true;
        worker.waiting_turns.drain(..).for_each(|key| self.turns.offer(key));
        let (stranded, was_limited) = self.remote.pools.leave(id, worker);
        stranded.into_iter().for_each(|promise| self.steps.offer(promise));
        self.clocks.wants_review |= was_limited;
        true
    }

    fn drain_worker(&mut self, id: WorkerId) {
        if self.withdraw_worker(id) {
            self.remote.draining.push(id);
        }
    }

    /// Its work moves on. If it died, each run that it was working on may be the cause.
    fn dismiss_worker(&mut self, id: WorkerId, has_died: bool) {
        self.withdraw_worker(id);
        let Some(Worker { introduction, namespace, turns, .. }) = self.remote.workers.remove(&id)
        else {
            return;
        };
        self.remote.orphans.forget(id);
        let mut runs = self.recall_steps(id);
        runs.extend(self.recall_turns(turns));
        if has_died {
            tracing::warn!(
                "worker {:?} is lost; runs whose work moves on: {}",
                introduction.name,
                runs.len()
            );
            runs.iter().for_each(|key| self.suspect_of_killing_worker(key));
        } else {
            tracing::info!("worker {:?} has left", introduction.name);
        }
        // While old and new code overlapped, a run may have parked for meeting the wrong one.
        if self
            .remote
            .workers
            .values()
            .any(|other| other.namespace == namespace && !other.is_draining)
        {
            self.retry_parked(namespace);
        }
    }

    pub(super) fn has_remote_work(&self) -> bool {
        !self.remote.addressed.is_empty()
            || self.memory.has_forgotten()
            || (self.remote.backlogs.is_ready() && self.starts_steps())
            || self.remote.has_turn_credit()
    }

    /// Each worker's orders leave together.
    pub(super) fn send_orders(&mut self) {
        for (id, stay) in self.memory.take_forgotten() {
            self.remote.order(id, Order::Forget(stay));
        }
        let Remote { workers, draining, .. } = &mut self.remote;
        let is_idle = |id: &mut WorkerId| {
            workers.get(id).is_none_or(|worker| worker.steps == 0 && worker.turns.is_empty())
        };
        for id in draining.extract_if(.., is_idle).collect::<Vec<_>>() {
            self.remote.order(id, Order::Drained);
            self.reach(Rare::WorkerDrained);
        }
        for id in self.remote.addressed.drain(..) {
            // If the connection has ended, the news of that is on its way.
            if let Some(worker) = self.remote.workers.get_mut(&id) {
                (worker.line)(std::mem::take(&mut worker.orders));
            }
        }
    }
}

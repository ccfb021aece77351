//! Clients that wait for something to happen to a run. The run itself may be evicted meanwhile.

use perdure_core::{Key, KeyMap, Outcome, ParkCause, Resident, Run, Ticket};
use smallvec::SmallVec;

use super::remote::Pools;
use super::{Driver, Local};
use crate::{Answer, EntityStatus, Refusal, Reply};

#[derive(Default)]
pub(super) struct Replies {
    /// These are looked at only when a run stops, and the watchers after each of its events.
    results: KeyMap<SmallVec<Reply, 1>>,
    watchers: KeyMap<Vec<(Watch, Reply)>>,
    tickets: foldhash::HashMap<Ticket, SmallVec<Reply, 1>>,
}

#[derive(Clone, Copy)]
pub(super) enum Watch {
    Progress {
        after: Option<u64>,
    },
    /// For an entity to have taken this many deliveries.
    Consumed {
        count: u64,
        is_patient: bool,
    },
}

type Heard = Option<Result<Answer, Refusal>>;

/// What a client that waits for the run's result is told, if the wait is over.
pub(super) fn ending(run: &Run) -> Heard {
    match (run.outcome(), &run.parked) {
        (Some(outcome), _) => Some(Ok(Answer::Finished(outcome.clone()))),
        (None, Some(parked)) => Some(Err(Refusal::Parked {
            reason: parked.reason.clone(),
            until_resumed: parked.cause == ParkCause::KillsProcess,
        })),
        (None, None) => None,
    }
}

impl Watch {
    pub fn answer(self, Resident { key, run, .. }: &Resident<Local>, pools: &Pools) -> Heard {
        match self {
            Self::Progress { after } => {
                let progress = run.extra.as_ref().and_then(|extra| extra.progress.as_ref());
                match progress.filter(|(number, _)| Some(*number) > after) {
                    later if later.is_some() || after.is_none() => {
                        Some(Ok(Answer::Progress(later.cloned())))
                    }
                    _ => Some(ending(run)?.map(|_| Answer::Progress(None))),
                }
            }
            Self::Consumed { count, is_patient } => {
                let needs_worker = pools.lack_of_turn(key, run).is_some();
                let is_over =
                    run.consumed >= count || !run.wants_turn() || (needs_worker && !is_patient);
                is_over.then(|| Ok(Answer::Entity(EntityStatus::of(run, needs_worker).into())))
            }
        }
    }
}

impl Replies {
    pub fn refuse_all(&mut self, refusal: &Refusal) {
        let results = self.results.drain().flat_map(|(_, replies)| replies);
        let watchers =
            self.watchers.drain().flat_map(|(_, watchers)| watchers).map(|(_, reply)| reply);
        for reply in
            results.chain(watchers).chain(self.tickets.drain().flat_map(|(_, replies)| replies))
        {
            let _ = reply.send(Err(refusal.clone()));
        }
    }

    pub fn is_anyone_waiting(&self) -> bool {
        let watchers = self.watchers.values().flatten().map(|(_, reply)| reply);
        let mut all =
            self.results.values().flatten().chain(watchers).chain(self.tickets.values().flatten());
        all.any(|reply| !reply.is_closed())
    }

    #[inline]
    pub fn is_watched(&self, key: &Key) -> bool {
        !self.watchers.is_empty() && self.watchers.contains_key(key)
    }

    /// Clients that gave up are forgotten whenever the list would otherwise grow.
    pub fn wait_for_result(&mut self, key: Key, reply: Reply) {
        let replies = self.results.entry(key).or_default();
        if replies.len() == replies.capacity() {
            replies.retain(|reply| !reply.is_closed());
        }
        replies.push(reply);
    }

    pub fn watch(&mut self, key: Key, watch: Watch, reply: Reply) {
        let watchers = self.watchers.entry(key).or_default();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|(_, reply)| !reply.is_closed());
        }
        watchers.push((watch, reply));
    }
}

impl Driver {
    /// A new one is random, because the tickets of an earlier process may still be in some inbox.
    pub(super) fn issue_ticket(&mut self, reply: Reply, of_receipt: Option<Ticket>) -> Ticket {
        let ticket = of_receipt.unwrap_or_else(|| self.random.u64(..));
        let replies = self.replies.tickets.entry(ticket).or_default();
        replies.retain(|reply| !reply.is_closed());
        replies.push(reply);
        ticket
    }

    pub(super) fn answer_ticket(&mut self, ticket: Ticket, outcome: Outcome) {
        for reply in self.replies.tickets.remove(&ticket).unwrap_or_default() {
            self.commits.reply(
                self.commits.open_number(),
                reply,
                Ok(Answer::Finished(outcome.clone())),
            );
        }
    }

    pub(super) fn answer_waiters(&mut self, key: &Key) {
        let Some(replies) = self.replies.results.remove(key) else { return };
        let resident = self.partitions.get(key).expect("the run has just changed");
        for reply in replies {
            let answer = ending(&resident.run).expect("the run has finished or parked");
            self.commits.reply(resident.local.batch, reply, answer);
        }
    }

    pub(super) fn answer_watchers(&mut self, key: &Key) {
        let resident = self.partitions.get(key).expect("the run has just changed");
        for (watch, reply) in self.replies.watchers.remove(key).unwrap_or_default() {
            match watch.answer(resident, &self.remote.pools) {
                Some(answer) => self.commits.reply(resident.local.batch, reply, answer),
                None => self.replies.watch(key.clone(), watch, reply),
            }
        }
    }
}

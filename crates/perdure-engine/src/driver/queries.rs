//! Lists and counts. Each is given the changes that the store does not have, and reads the rest there.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Driver;
use crate::job::search::{Search, Searched};
use crate::{Answer, Job, Query, Refusal, Reply, vetting};

const MAX_WAITING: usize = 10_000;

#[derive(Default)]
pub(super) struct Queries {
    waiting: VecDeque<(Query, Reply)>,
    /// While a search is under way, the checkpoint with this number is not written.
    pub held_checkpoint: Option<u64>,
}

impl Queries {
    pub fn is_ready(&self) -> bool {
        !self.waiting.is_empty() && self.held_checkpoint.is_none()
    }

    pub fn refuse_all(&mut self, refusal: &Refusal) {
        self.waiting.drain(..).for_each(|(_, reply)| drop(reply.send(Err(refusal.clone()))));
    }
}

impl Driver {
    pub(super) fn on_query(&mut self, query: Query, reply: Reply) {
        let is_full = self.queries.waiting.len() >= MAX_WAITING;
        let misfit = vetting::bounds(&query).err().map(|why| Refusal::Invalid(why.into()));
        match self.refusal_of_requests().or(misfit).or(is_full.then_some(Refusal::Overloaded)) {
            Some(refusal) => drop(reply.send(Err(refusal))),
            None => self.queries.waiting.push_back((query, reply)),
        }
    }

    pub(super) fn next_search(&mut self) -> Option<Job> {
        let (query, reply) =
            self.queries.is_ready().then(|| self.queries.waiting.pop_front())??;
        let (frozen, open) = self.checkpoints.unstored();
        let live = self.partitions.0.iter_mut().flat_map(|partition| partition.relistings());
        let live = Arc::new(live.filter(|change| query.matches(change.row())).collect());
        self.queries.held_checkpoint = Some(open.number());
        Some(Job::Search(Box::new(Search {
            query,
            reply,
            batch: self.commits.last_change(),
            expired_packs: self.expired_packs(),
            frozen: frozen.map(|frozen| (frozen.number(), frozen.relistings().to_vec())),
            later: open.relistings().iter().cloned().chain([live]).collect(),
        })))
    }

    pub(super) fn on_searched(&mut self, Searched { reply, batch, page }: Searched) {
        self.queries.held_checkpoint = None;
        let page = page.map_err(|error| self.fail(error));
        match (self.refusal_of_requests(), page) {
            (None, Ok(page)) => self.commits.reply(batch, reply, Ok(Answer::Page(Box::new(page)))),
            (refusal, _) => drop(reply.send(Err(refusal.unwrap_or(Refusal::Closed)))),
        }
    }
}

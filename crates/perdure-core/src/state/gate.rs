//! The limits of one function or step: who has a permit, and who gets the next.
//!
//! The most urgent go first. Among equals the tenants take turns, so none can starve another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use minicbor::{Decode, Encode};

use crate::codec;
use crate::message::ClaimId;
use crate::{Limit, Millis, PromiseRef, Quota, Text};

/// Microseconds since the epoch, so that rates over a thousand a second can be spaced.
type Micros = u64;

/// How late a timer may be without the rate falling behind.
const SLACK: Micros = 5000;

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Gate {
    #[n(0)]
    lanes: BTreeMap<Text, Lane>,
    /// The lanes that their own quota lets go on, by rank and then by when they were last served.
    #[n(1)]
    ready: BTreeSet<(i16, u64, Text)>,
    /// The lanes that wait for their own rate.
    #[n(2)]
    resting: BTreeSet<(Micros, Text)>,
    #[n(3)]
    holders: BTreeMap<ClaimId, Text>,
    /// Finding these in their queues would take too long, so they are skipped, or swept out together.
    #[n(4)]
    withdrawn: BTreeSet<ClaimId>,
    #[n(5)]
    next_at: Micros,
    #[n(6)]
    now: Micros,
    #[cbor(n(7), decode_with = "codec::count")]
    served: u64,
    #[cbor(n(8), decode_with = "codec::count")]
    pub waiting: usize,
    /// A new gate is shut until the engine has said what its limit is.
    #[n(9)]
    limit: Option<Limit>,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
struct Lane {
    #[n(0)]
    queues: BTreeMap<i16, VecDeque<PromiseRef>>,
    #[cbor(n(1), decode_with = "codec::count")]
    holders: usize,
    #[n(2)]
    next_at: Micros,
    #[cbor(n(3), decode_with = "codec::count")]
    served: u64,
}

impl Quota {
    fn has_room(self, holders: usize) -> bool {
        self.concurrency.is_none_or(|most| holders < most as usize)
    }

    fn after_permit(self, next_at: Micros, now: Micros) -> Micros {
        let due = if next_at.saturating_add(SLACK) < now { now } else { next_at };
        self.interval.map_or(0, |interval| due.saturating_add(interval))
    }

    /// For a new limit, or a clock that went back.
    fn clamp(self, next_at: Micros, now: Micros) -> Micros {
        self.interval.map_or(0, |interval| next_at.min(now.saturating_add(interval)))
    }
}

impl Gate {
    pub fn limit(&self) -> Option<Limit> {
        self.limit
    }

    pub fn holders(&self) -> usize {
        self.holders.len()
    }

    pub(crate) fn set_limit(&mut self, limit: Limit) {
        self.limit = Some(limit);
        self.next_at = limit.all.clamp(self.next_at, self.now);
        let now = self.now;
        self.change_all(|lane| lane.next_at = limit.each.clamp(lane.next_at, now));
    }

    pub(crate) fn enqueue(&mut self, claim: PromiseRef, tenant: Text, rank: i16) {
        self.waiting += 1;
        self.change(tenant, |lane| lane.queues.entry(rank).or_default().push_back(claim));
    }

    pub(crate) fn release(&mut self, claim: &PromiseRef) {
        match self.holders.remove(&claim.claim()) {
            Some(tenant) => {
                self.change(tenant, |lane| lane.holders = lane.holders.saturating_sub(1))
            }
            None => drop(self.withdrawn.insert(claim.claim())),
        }
        if self.withdrawn.len() * 2 > self.waiting + self.lanes.len() {
            let withdrawn = std::mem::take(&mut self.withdrawn);
            self.waiting = self.waiting.saturating_sub(withdrawn.len());
            self.change_all(|lane| {
                lane.queues.retain(|_, queue| {
                    queue.retain(|claim| !withdrawn.contains(&claim.claim()));
                    !queue.is_empty()
                })
            });
        }
    }

    fn has_next(&self) -> bool {
        !self.ready.is_empty()
            && self.limit.is_some_and(|limit| limit.all.has_room(self.holders.len()))
    }

    /// Permits are given only when a timer fires, since only then is the time known.
    pub(crate) fn due(&self) -> Option<Millis> {
        let rested = self.resting.first().map(|(time, _)| *time);
        rested
            .into_iter()
            .chain(self.has_next().then_some(self.next_at))
            .min()
            .map(|due| due.div_ceil(1000))
    }

    pub(crate) fn set_time(&mut self, time: Millis) {
        let before = std::mem::replace(&mut self.now, time.saturating_mul(1000));
        if let Some(limit) = self.limit.filter(|_| self.now < before) {
            self.set_limit(limit);
        }
        while self.resting.first().is_some_and(|(until, _)| *until <= self.now)
            && let Some((_, tenant)) = self.resting.pop_first()
        {
            self.change(tenant, |_| {});
        }
    }

    /// Gives out the next permit, if the limit allows one now.
    pub(crate) fn grant(&mut self) -> Option<PromiseRef> {
        while self.has_next() && self.next_at <= self.now {
            let (Limit { all, each }, (.., tenant)) = (self.limit?, self.ready.pop_first()?);
            let claim = self.change(tenant.clone(), |lane| {
                let mut queue = lane.queues.first_entry()?;
                let claim = queue.get_mut().pop_front();
                if queue.get().is_empty() {
                    queue.remove();
                }
                claim
            })?;
            self.waiting = self.waiting.saturating_sub(1);
            let name = claim.claim();
            if self.withdrawn.remove(&name) {
                continue;
            }
            self.served += 1;
            let (now, served) = (self.now, self.served);
            self.next_at = all.after_permit(self.next_at, now);
            self.holders.insert(name, tenant.clone());
            self.change(tenant, |lane| {
                (lane.holders, lane.served) = (lane.holders + 1, served);
                lane.next_at = each.after_permit(lane.next_at, now);
            });
            return Some(claim);
        }
        None
    }

    fn change_all(&mut self, mut change: impl FnMut(&mut Lane)) {
        for tenant in self.lanes.keys().cloned().collect::<Vec<_>>() {
            self.change(tenant, &mut change);
        }
    }

    /// Changes a lane, and files it where it then belongs.
    fn change<T>(&mut self, tenant: Text, change: impl FnOnce(&mut Lane) -> T) -> T {
        let new = || Lane { served: self.served, ..Lane::default() };
        let lane = self.lanes.entry(tenant.clone()).or_insert_with(new);
        let place = |lane: &Lane| Some((*lane.queues.keys().next()?, lane.served, tenant.clone()));
        if let Some(place) = place(lane) {
            self.ready.remove(&place);
        }
        self.resting.remove(&(lane.next_at, tenant.clone()));
        let result = change(lane);
        if lane.next_at > self.now {
            self.resting.insert((lane.next_at, tenant));
        } else if lane.queues.is_empty() && lane.holders == 0 {
            self.lanes.remove(&tenant);
        } else if self.limit.unwrap_or_default().each.has_room(lane.holders) {
            self.ready.extend(place(lane));
        }
        result
    }
}

//! Offers each pending task until someone acquires it, and ends the leases that are not renewed.
//!
//! All of this is derived from the tasks' state, and lasts while their runs are out of memory.

use std::collections::{BTreeMap, BTreeSet};

use perdure_core::{Address, Key, KeyMap, Lease, Millis, TaskState, Text};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::outlets::Lane;
use crate::driver::Driver;
use crate::driver::commits::Held;
use crate::{Answer, Ask, Craft, Leg, Notice, OpenAsk, OutletId, Rare, Refusal, Request, Tidings};

const OFFER_AGAIN_AFTER: Millis = 30_000;
/// A worker that lacks the function gives the task back at once. Once each has, the next offer waits.
const FIRST_PAUSE: Millis = 20;
const LONGEST_PAUSE: Millis = 5000;
const EXPIRED_AT_ONCE: usize = 1024;

#[derive(Default)]
pub(super) struct Offers {
    tasks: KeyMap<Tracked>,
    dues: BTreeSet<(Millis, Key)>,
    /// The tasks that wait for an outlet with room, in the order in which they came.
    queues: BTreeMap<Lane, BTreeMap<u64, Key>>,
    queued: u64,
    /// The lanes in which an offer may be able to leave.
    ready: BTreeSet<Lane>,
    /// The tasks that went back to the process that gave them up, for want of another.
    sent_back: BTreeSet<Key>,
}

struct Tracked {
    version: u64,
    target: Address,
    function: Text,
    phase: Phase,
    due: Option<Millis>,
    /// How often in a row its lease has ended with nothing settled, and whose the last one was.
    releases: u32,
    shunned: Option<Text>,
    /// The answer to its last request for a native worker, which tells whether that still waits.
    delegation: Option<oneshot::Receiver<Result<Answer, Refusal>>>,
}

#[derive(PartialEq)]
enum Phase {
    /// It is offered once the log has caught up, and then no earlier than this.
    Undurable(Millis),
    /// It waits for the time that its client chose.
    Delayed,
    Resting,
    Queued(u64),
    Sent(OutletId),
    Leased(Lease),
}

impl Offers {
    pub fn first_due(&self) -> Option<Millis> {
        self.dues.first().map(|(due, _)| *due)
    }

    pub fn due(&self, key: &Key) -> Option<Millis> {
        self.tasks.get(key)?.due
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn entries(&self) -> usize {
        self.tasks.len() + self.dues.len() + self.queues.len()
    }

    pub fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn wake(&mut self, lane: Lane) {
        if self.queues.contains_key(&lane) {
            self.ready.insert(lane);
        }
    }

    pub fn queued(&self) -> impl Iterator<Item = Notice> {
        self.queues.values().flat_map(BTreeMap::values).map(|key| self.tasks[key].notice(key))
    }
}

impl Tracked {
    fn notice(&self, key: &Key) -> Notice {
        Notice { to: self.target.clone(), tidings: Tidings::Offer(key.clone(), self.version) }
    }
}

impl Driver {
    /// The one way in which a phase changes, which keeps the indexes true.
    fn set_phase(&mut self, key: &Key, phase: Phase, due: Option<Millis>) {
        let (offers, outlets) = (&mut self.open.offers, &mut self.open.outlets);
        let Some(task) = offers.tasks.get_mut(key) else { return };
        let lane = || Lane::of(key, &task.target);
        if let Some(old) = task.due {
            offers.dues.remove(&(old, key.clone()));
        }
        offers.dues.extend(due.map(|due| (due, key.clone())));
        if let Phase::Queued(place) = task.phase
            && let std::collections::btree_map::Entry::Occupied(mut queue) =
                offers.queues.entry(lane())
        {
            queue.get_mut().remove(&place);
            if queue.get().is_empty() {
                queue.remove();
            }
        }
        if let Phase::Queued(place) = phase {
            offers.queues.entry(lane()).or_default().insert(place, key.clone());
            offers.ready.insert(lane());
        }
        task.due = due;
        if let Phase::Sent(outlet) = std::mem::replace(&mut task.phase, phase) {
            offers.sent_back.remove(key);
            outlets.withdraw(outlet, key).for_each(|lane| offers.wake(lane));
        }
    }

    /// Follows a change of the task's state.
    pub(in crate::driver) fn track_task(&mut self, key: &Key) {
        let run = &self.partitions.of(key).runs[key].run;
        let Some((task, terms)) = run.live_task().zip(run.terms()) else {
            self.set_phase(key, Phase::Resting, None);
            return drop(self.open.offers.tasks.remove(key));
        };
        let Some(target) = &terms.target else { return };
        let tracked = self.open.offers.tasks.entry(key.clone()).or_insert_with(|| Tracked {
            version: 0,
            target: target.clone(),
            function: run.function.clone(),
            phase: Phase::Resting,
            due: None,
            releases: 0,
            shunned: None,
            delegation: None,
        });
        tracked.version = task.version;
        if let TaskState::Leased(lease) = &task.state {
            let (phase, end) =
                (Phase::Leased(lease.clone()), self.now.wall.saturating_add(lease.length));
            return self.set_phase(key, phase, Some(end));
        }
        let mut earliest = terms.not_before.filter(|_| task.version == 0).unwrap_or(0);
        if let Phase::Leased(lease) = &tracked.phase {
            (tracked.releases, tracked.shunned) =
                (tracked.releases.saturating_add(1), Some(lease.holder.clone()));
            let others = self.open.outlets.size_of(&Lane::of(key, target)).max(1);
            if let Some(rounds) = (tracked.releases as usize).checked_sub(others + 1) {
                earliest = self.now.wall + (FIRST_PAUSE << rounds.min(16)).min(LONGEST_PAUSE);
            }
        }
        self.commits.hold(Held::Offer(key.clone(), task.version));
        self.set_phase(key, Phase::Undurable(earliest), None);
    }

    /// For a task that has come into memory. One that is not known yet was there before a restart.
    pub(in crate::driver) fn take_up_task(&mut self, key: &Key) {
        if key.is_rooted() && !self.open.offers.tasks.contains_key(key) {
            self.track_task(key);
        }
    }

    pub(in crate::driver) fn on_durable_offer(&mut self, key: Key, version: u64) {
        match self.open.offers.tasks.get(&key).filter(|task| task.version == version) {
            Some(&Tracked { phase: Phase::Undurable(earliest), .. })
                if earliest > self.now.wall =>
            {
                self.reach(Rare::OfferPutOff);
                // The clock may have gone back since a pause was set.
                let (phase, due) = match version {
                    0 => (Phase::Delayed, earliest),
                    _ => (Phase::Resting, earliest.min(self.now.wall + LONGEST_PAUSE)),
                };
                self.set_phase(&key, phase, Some(due));
            }
            Some(Tracked { phase: Phase::Undurable(_), .. }) => self.place_offer(key),
            _ => {}
        }
    }

    /// A native worker that has the function, and is in the group, comes before the group's outlets.
    pub(super) fn place_offer(&mut self, key: Key) {
        if self.native_craft(&key).is_none() {
            return self.queue_offer(&key);
        }
        // It waits for room as a new run does, and is asked for again if it was refused.
        self.set_phase(&key, Phase::Resting, Some(self.now.wall + LONGEST_PAUSE));
        let Some(Tracked { delegation, .. }) = self.open.offers.tasks.get_mut(&key) else { return };
        if !delegation
            .as_mut()
            .is_some_and(|last| matches!(last.try_recv(), Err(TryRecvError::Empty)))
        {
            let (reply, answer) = oneshot::channel();
            *delegation = Some(answer);
            let ask = Ask::Open(Box::new(OpenAsk::Leg(Leg::Delegate)));
            self.wait_for_room(Request { run: key, ask, reply });
        }
    }

    fn queue_offer(&mut self, key: &Key) {
        self.open.offers.queued += 1;
        self.set_phase(key, Phase::Queued(self.open.offers.queued), None);
    }

    pub(super) fn native_craft(&self, key: &Key) -> Option<(Craft, Text)> {
        let Tracked { target: Address::Group(group, _), function, .. } =
            self.open.offers.tasks.get(key)?
        else {
            return None;
        };
        Some((self.remote.pools.craft_in_group(key, function, group)?, group.clone()))
    }

    /// The outlet has done with the offer, which then takes none of its room.
    pub(in crate::driver) fn on_offer_passed(&mut self, outlet: OutletId, task: &Key) {
        self.open.outlets.withdraw(outlet, task).for_each(|lane| self.open.offers.wake(lane));
    }

    /// A process that gave a task up may be frozen, or lack its function. So a newcomer is offered it at once.
    pub(super) fn offer_to_newcomer(&mut self, group: &Lane) {
        let Offers { sent_back, tasks, .. } = &self.open.offers;
        let ours = sent_back.iter().filter(|key| Lane::of(key, &tasks[*key].target) == *group);
        ours.cloned().collect::<Vec<_>>().into_iter().for_each(|key| self.place_offer(key));
    }

    /// A native worker has come with a function that had none.
    pub(in crate::driver) fn place_offers_again(&mut self, namespace: &Text, groups: &[Text]) {
        for group in groups {
            let lane = Lane { namespace: namespace.clone(), group: group.clone(), process: None };
            let queued = self.open.offers.queues.get(&lane).into_iter().flat_map(BTreeMap::values);
            let native: Vec<Key> =
                queued.filter(|key| self.native_craft(key).is_some()).cloned().collect();
            native.into_iter().for_each(|key| self.place_offer(key));
        }
    }

    /// For a task whose native worker has gone again.
    pub(super) fn queue_if_resting(&mut self, key: &Key) {
        if self.open.offers.tasks.get(key).is_some_and(|task| task.phase == Phase::Resting) {
            self.queue_offer(key);
        }
    }

    pub(super) fn send_offers(&mut self) {
        while !self.skipping.is_paused
            && let Some(lane) = self.open.offers.ready.pop_first()
        {
            while let Some((_, key)) =
                self.open.offers.queues.get(&lane).and_then(BTreeMap::first_key_value)
            {
                let task = &self.open.offers.tasks[key];
                let Some(outlet) =
                    self.open.outlets.pick(&lane, &task.target, task.shunned.as_ref(), true)
                else {
                    self.reach(Rare::OfferWaitedForOutlet);
                    break;
                };
                let is_sent_back = task.shunned.is_some()
                    && self.open.outlets.process_of(outlet) == task.shunned.as_ref();
                let (key, notice) = (key.clone(), task.notice(key));
                self.set_phase(&key, Phase::Sent(outlet), Some(self.now.wall + OFFER_AGAIN_AFTER));
                self.open.offers.sent_back.extend(is_sent_back.then_some(key));
                self.open.outlets.send(outlet, notice);
            }
        }
    }

    pub(super) fn expire_offers(&mut self) {
        for _ in 0..EXPIRED_AT_ONCE {
            let is_due =
                |(due, _): &&(Millis, Key)| *due <= self.now.wall && !self.skipping.holds_timers();
            let Some((_, key)) = self.open.offers.dues.first().filter(is_due).cloned() else {
                return;
            };
            let Tracked { version, phase: Phase::Leased(lease), .. } =
                &self.open.offers.tasks[&key]
            else {
                self.place_offer(key);
                continue;
            };
            // The lease counts until the release is applied, which is tried again if the disk is full.
            let (version, phase) = (*version, Phase::Leased(lease.clone()));
            self.set_phase(&key, phase, Some(self.now.wall + LONGEST_PAUSE));
            self.reach(Rare::LeaseExpired);
            self.go_on_to(key, OpenAsk::Release(version), oneshot::channel().0);
        }
    }

    pub(in crate::driver) fn renew_leases(&mut self, holder: &Text, tasks: Vec<(Key, u64)>) {
        for (key, version) in tasks {
            if let Some(Tracked { version: held, phase: Phase::Leased(lease), .. }) =
                self.open.offers.tasks.get(&key)
                && (*held, &lease.holder) == (version, holder)
            {
                let (phase, end) =
                    (Phase::Leased(lease.clone()), self.now.wall.saturating_add(lease.length));
                self.set_phase(&key, phase, Some(end));
            }
        }
    }

    /// What was set while the clock was ahead could be far off.
    pub(in crate::driver) fn review_offers(&mut self) {
        let longest = |key: &Key| match &self.open.offers.tasks[key] {
            Tracked { phase: Phase::Leased(lease), .. } => lease.length,
            Tracked { phase: Phase::Delayed, .. } => Millis::MAX,
            Tracked { phase: Phase::Resting, .. } => LONGEST_PAUSE,
            _ => OFFER_AGAIN_AFTER,
        };
        let bounded = self
            .open
            .offers
            .dues
            .iter()
            .map(|(due, key)| (*due, key, self.now.wall.saturating_add(longest(key))));
        let far: Vec<_> = bounded
            .filter(|(due, _, latest)| due > latest)
            .map(|(due, key, latest)| (due, key.clone(), latest))
            .collect();
        for (due, key, latest) in far {
            let Offers { tasks, dues, .. } = &mut self.open.offers;
            dues.remove(&(due, key.clone()));
            tasks.get_mut(&key).into_iter().for_each(|task| task.due = Some(latest));
            dues.insert((latest, key));
        }
    }

    /// A sentence that says whom the task waits for, if it has no outlet.
    pub(in crate::driver) fn lack_of_task(&self, key: &Key) -> Option<String> {
        let Tracked { target, phase: Phase::Queued(_), .. } = self.open.offers.tasks.get(key)?
        else {
            return None;
        };
        (!self.open.outlets.has(&Lane::of(key, target)))
            .then(|| format!("no worker is connected at {target}"))
    }
}

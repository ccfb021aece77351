//! The streams that are open, by the addresses that lead to them. Nothing about them is stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use perdure_core::{Address, Key, Millis, Text};

use crate::driver::Driver;
use crate::{Notice, Outlet, OutletId, Rare, Tidings, WorkerStatus, moment};

/// Past these, the oldest news that found no stream is dropped. Its listener asks again by itself.
const MAX_UNDELIVERED: usize = 10_000;
const MAX_UNDELIVERED_BYTES: usize = 64 << 20;

/// The outlets that a notice may take: those of a namespace's group, and of one process if it is named.
/// Without any of these, those for URLs.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Lane {
    pub namespace: Text,
    pub group: Text,
    pub process: Option<Text>,
}

#[derive(Default)]
pub(super) struct Outlets {
    open: BTreeMap<OutletId, Connected>,
    /// The oldest first. A lane exists for as long as it has one.
    lanes: foldhash::HashMap<Lane, Members>,
    undelivered: VecDeque<Notice>,
    undelivered_bytes: usize,
    /// How many of them are for each lane, so that a new stream seldom has to look through them.
    undelivered_by_lane: foldhash::HashMap<Lane, usize>,
}

#[derive(Default)]
struct Members {
    ids: Vec<OutletId>,
    picks: usize,
}

struct Connected {
    outlet: Outlet,
    /// That of its process alone.
    lane: Lane,
    since: Millis,
    /// The tasks that it has been offered, and that nobody has acquired.
    offers: BTreeSet<Key>,
}

impl Lane {
    pub fn of(key: &Key, address: &Address) -> Self {
        let (group, process) = match address {
            Address::Group(group, _) => (group.clone(), None),
            Address::Process(group, process) => (group.clone(), Some(process.clone())),
            Address::Url(_) => return Self::default(),
        };
        Self { namespace: Text::from_bytes(key.namespace()), group, process }
    }

    /// The lane itself, and that of its whole group.
    fn and_group(&self) -> impl Iterator<Item = Self> + use<> {
        let group = self.process.as_ref().map(|_| Self { process: None, ..self.clone() });
        [self.clone()].into_iter().chain(group)
    }
}

impl Outlets {
    pub fn has(&self, lane: &Lane) -> bool {
        self.lanes.contains_key(lane)
    }

    pub fn offers(&self) -> usize {
        self.open.values().map(|connected| connected.offers.len()).sum()
    }

    pub fn size_of(&self, lane: &Lane) -> usize {
        self.lanes.get(lane).map_or(0, |members| members.ids.len())
    }

    pub fn process_of(&self, id: OutletId) -> Option<&Text> {
        self.open.get(&id)?.lane.process.as_ref()
    }

    /// A process may connect again before its old stream is seen to be dead.
    fn newest(&self, lane: &Lane) -> Option<OutletId> {
        self.lanes.get(lane)?.ids.last().copied()
    }

    /// The process that the address prefers, or else the members in turn, and of two the less busy. The
    /// process that gave the task up last comes after all others.
    pub fn pick(
        &mut self,
        lane: &Lane,
        to: &Address,
        shunned: Option<&Text>,
        needs_room: bool,
    ) -> Option<OutletId> {
        let members = self.lanes.get_mut(lane)?;
        members.picks = members.picks.wrapping_add(1);
        let Members { ids, picks } = &self.lanes[lane];
        let has_room =
            |id: &OutletId| !needs_room || self.open[id].offers.len() < self.open[id].outlet.window;
        let is_welcome = |id: &OutletId| shunned.is_none() || self.process_of(*id) != shunned;
        if let Address::Group(_, Some(process)) = to
            && let Some(id) = self.newest(&Lane { process: Some(process.clone()), ..lane.clone() })
            && has_room(&id)
            && is_welcome(&id)
        {
            return Some(id);
        }
        let (passed, ahead) = ids.split_at(picks % ids.len());
        let in_turn = || {
            let newest =
                ahead.iter().chain(passed).filter_map(|id| self.newest(&self.open[id].lane));
            newest.filter(has_room)
        };
        let least_busy =
            in_turn().filter(is_welcome).take(2).min_by_key(|id| self.open[id].offers.len());
        least_busy.or_else(|| in_turn().next())
    }

    pub fn send(&mut self, id: OutletId, notice: Notice) {
        let Some(connected) = self.open.get_mut(&id) else { return };
        if let Tidings::Offer(task, _) = &notice.tidings {
            connected.offers.insert(task.clone());
        }
        (connected.outlet.line)(notice);
    }

    /// Returns the lanes that have room again.
    pub fn withdraw(&mut self, id: OutletId, task: &Key) -> impl Iterator<Item = Lane> + use<> {
        let was_full = self.open.get_mut(&id).and_then(|connected| {
            let was_full = connected.offers.len() >= connected.outlet.window;
            (connected.offers.remove(task) && was_full).then(|| connected.lane.and_group())
        });
        was_full.into_iter().flatten()
    }

    fn keep(&mut self, notice: Notice) {
        self.undelivered_bytes += notice.payload_bytes();
        *self.undelivered_by_lane.entry(Lane::of(notice.key(), &notice.to)).or_default() += 1;
        self.undelivered.push_back(notice);
        while self.undelivered.len() > MAX_UNDELIVERED
            || (self.undelivered_bytes > MAX_UNDELIVERED_BYTES && self.undelivered.len() > 1)
        {
            self.undelivered.pop_front().iter().for_each(|oldest| self.count_out(oldest));
        }
    }

    fn count_out(&mut self, notice: &Notice) {
        self.undelivered_bytes -= notice.payload_bytes();
        let lane = Lane::of(notice.key(), &notice.to);
        if let Some(count) = self.undelivered_by_lane.remove(&lane).filter(|count| *count > 1) {
            self.undelivered_by_lane.insert(lane, count - 1);
        }
    }

    fn take_undelivered(&mut self, is_wanted: impl Fn(&Notice) -> bool) -> Vec<Notice> {
        let (taken, kept): (Vec<_>, Vec<_>) = self.undelivered.drain(..).partition(is_wanted);
        self.undelivered = kept.into();
        taken.iter().for_each(|notice| self.count_out(notice));
        taken
    }
}

impl Driver {
    pub(in crate::driver) fn on_outlet(&mut self, id: OutletId, outlet: Option<Box<Outlet>>) {
        match outlet {
            Some(outlet) if self.is_working() => self.open_outlet(id, *outlet),
            Some(_) => {}
            None => self.close_outlet(id),
        }
    }

    fn open_outlet(&mut self, id: OutletId, outlet: Outlet) {
        let own =
            outlet.member.clone().map_or_else(Lane::default, |[namespace, group, process]| Lane {
                namespace,
                group,
                process: Some(process),
            });
        let outlets = &mut self.open.outlets;
        let group = Lane { process: None, ..own.clone() };
        let is_first = !outlets.has(&group);
        let replaced = outlets.newest(&own);
        own.and_group().for_each(|lane| outlets.lanes.entry(lane).or_default().ids.push(id));
        outlets.open.insert(
            id,
            Connected { outlet, lane: own.clone(), since: self.now.wall, offers: BTreeSet::new() },
        );
        own.and_group().for_each(|lane| self.open.offers.wake(lane));
        replaced.into_iter().for_each(|old| self.recall_offers(old));
        self.offer_to_newcomer(&group);
        if own.and_group().any(|lane| self.open.outlets.undelivered_by_lane.contains_key(&lane)) {
            self.send_undelivered(|lane| own.and_group().any(|ours| ours == *lane));
        }
        if is_first && own.process.is_some() {
            self.rescue_stranded(&own.namespace);
        }
    }

    fn close_outlet(&mut self, id: OutletId) {
        let outlets = &mut self.open.outlets;
        let Some(own) = outlets.open.get(&id).map(|connected| connected.lane.clone()) else {
            return;
        };
        for lane in own.and_group() {
            let Some(members) = outlets.lanes.get_mut(&lane) else { continue };
            members.ids.retain(|member| *member != id);
            if members.ids.is_empty() {
                outlets.lanes.remove(&lane);
            }
            self.open.offers.wake(lane);
        }
        self.recall_offers(id);
        self.open.outlets.open.remove(&id);
    }

    /// What the stream was sent may never have arrived.
    fn recall_offers(&mut self, id: OutletId) {
        let offers = self.open.outlets.open.get_mut(&id).map(|old| std::mem::take(&mut old.offers));
        for task in offers.unwrap_or_default() {
            self.reach(Rare::OfferRecalled);
            self.place_offer(task);
        }
    }

    /// News of a settlement is kept until a stream opens that can take it.
    pub(in crate::driver) fn notify(&mut self, notice: Notice) {
        let (lane, outlets) = (Lane::of(notice.key(), &notice.to), &mut self.open.outlets);
        match outlets.pick(&lane, &notice.to, None, false).filter(|_| !self.skipping.is_paused) {
            Some(id) => outlets.send(id, notice),
            None => {
                outlets.keep(notice);
                self.reach(Rare::NoticeKept);
            }
        }
    }

    fn send_undelivered(&mut self, is_open: impl Fn(&Lane) -> bool) {
        let is_wanted = |notice: &Notice| is_open(&Lane::of(notice.key(), &notice.to));
        self.open
            .outlets
            .take_undelivered(is_wanted)
            .into_iter()
            .for_each(|notice| self.notify(notice));
    }

    pub(in crate::driver) fn resume_delivery(&mut self) {
        self.send_undelivered(|_| true);
    }

    /// The notices of the namespace that wait for a stream.
    pub(in crate::driver) fn undelivered(
        &mut self,
        namespace: &Text,
        drops_news: bool,
    ) -> Vec<Notice> {
        let is_ours = |notice: &Notice| notice.key().namespace() == namespace.as_bytes();
        if drops_news {
            self.open.outlets.take_undelivered(is_ours);
        }
        let news = self.open.outlets.undelivered.iter().cloned();
        self.open.offers.queued().chain(news).filter(is_ours).collect()
    }

    pub(in crate::driver) fn has_outlet(&self, key: &Key, group: &Text) -> bool {
        self.open.outlets.has(&Lane::of(key, &Address::Group(group.clone(), None)))
    }

    pub(in crate::driver) fn outlet_statuses(
        &self,
        namespace: &Text,
    ) -> impl Iterator<Item = WorkerStatus> {
        let ours =
            self.open.outlets.open.values().filter(move |open| open.lane.namespace == *namespace);
        ours.filter_map(|Connected { lane, since, .. }| {
            let (functions, steps, entities, running_steps, max_steps, is_draining) =
                Default::default();
            Some(WorkerStatus {
                name: lane.process.as_ref()?.to_string(),
                since: moment(*since),
                groups: vec![lane.group.to_string()],
                functions,
                steps,
                entities,
                running_steps,
                max_steps,
                is_draining,
            })
        })
    }
}

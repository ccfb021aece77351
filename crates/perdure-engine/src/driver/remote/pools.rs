//! Who can do a piece of work: this process, or the workers of one pool.

use std::collections::BTreeMap;

use perdure_core::{
    ANY_VERSION, CallId, FIRST_VERSION, Incarnation, Key, KeyMap, Limit, Options, PendingStep,
    PromiseRef, Quota, Run, Text, WHOLE_RUN,
};

use super::Worker;
use crate::driver::rotation::Rotation;
use crate::{Craft, Settings, Skill, WorkerId};

/// What a piece of work asks of a worker, apart from a version.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Route {
    namespace: Text,
    craft: Craft,
    name: Text,
    group: Option<Text>,
}

pub(crate) struct Pools {
    takes_workers: bool,
    own: foldhash::HashMap<Text, Vec<Skill>>,
    /// A pool exists for as long as it has a member.
    pools: foldhash::HashMap<Route, Pool>,
}

#[derive(Default)]
pub(crate) struct Pool {
    /// By version.
    members: BTreeMap<u32, Vec<WorkerId>>,
    /// As its latest member has it.
    pub limit: Option<Limit>,
    picks: usize,
    /// The steps that wait for a member's credit. Their runs take turns.
    runs: Rotation<Key>,
    calls: KeyMap<Rotation<(Incarnation, CallId)>>,
}

impl Route {
    fn new(key: &Key, craft: Craft, name: &Text, options: &Options) -> Self {
        Self {
            namespace: Text::from_bytes(key.namespace()),
            craft,
            name: name.clone(),
            group: options.group.clone(),
        }
    }

    /// Every route that leads to a worker.
    fn all_to(worker: &Worker) -> impl Iterator<Item = (Self, &Skill)> {
        let groups = || worker.introduction.groups.iter().cloned().map(Some).chain([None]);
        worker.introduction.skills.iter().flat_map(move |skill @ Skill { craft, name, .. }| {
            groups().map(move |group| {
                (
                    Self {
                        namespace: worker.namespace.clone(),
                        craft: *craft,
                        name: name.clone(),
                        group,
                    },
                    skill,
                )
            })
        })
    }

    fn lack(&self, version: u32, has_others: bool) -> String {
        let word = match self.craft {
            Craft::Function => "function",
            Craft::Step => "step",
            Craft::Entity => "entity",
        };
        let group =
            self.group.as_ref().map_or(String::new(), |group| format!(" in group `{group}`"));
        let version = if version > FIRST_VERSION || has_others {
            format!("version {version} of ")
        } else {
            String::new()
        };
        format!("no worker{group} has {version}{word} `{}`", self.name)
    }
}

impl Pools {
    pub fn new(settings: &Settings) -> Self {
        let mut own = foldhash::HashMap::<Text, Vec<Skill>>::default();
        settings
            .skills
            .iter()
            .for_each(|skill| own.entry(skill.name.clone()).or_default().push(skill.clone()));
        Self { takes_workers: settings.takes_workers, own, pools: Default::default() }
    }

    /// Beside workers, this process's code serves the default namespace. Built-in code serves all.
    fn own(&self, key: &Key, name: &Text) -> &[Skill] {
        let applies = || {
            !self.takes_workers || name.as_bytes().starts_with(b"$") || key.namespace().is_empty()
        };
        self.own.get(name).filter(|_| applies()).map_or(&[], Vec::as_slice)
    }

    /// Absent if the work is for this process.
    #[inline]
    fn route(
        &self,
        key: &Key,
        craft: Craft,
        name: &Text,
        version: u32,
        options: &Options,
    ) -> Option<Route> {
        let fits = |skill: &Skill| {
            skill.craft == craft && (skill.version == version || version == ANY_VERSION)
        };
        let is_remote = self.takes_workers
            && (options.group.is_some() || !self.own(key, name).iter().any(fits));
        is_remote.then(|| Route::new(key, craft, name, options))
    }

    #[inline]
    pub fn route_of_turn(&self, key: &Key, run: &Run) -> Option<Route> {
        let craft = if run.entity.is_some() { Craft::Entity } else { Craft::Function };
        self.route(key, craft, &run.function, run.version(), run.options())
    }

    #[inline]
    pub fn route_of_step(&self, key: &Key, step: &PendingStep) -> Option<Route> {
        self.route(key, Craft::Step, &step.name, FIRST_VERSION, step.options())
    }

    /// Whether the group's workers have a function or a step of this name. Built-in code is for no one else.
    pub fn craft_in_group(&self, key: &Key, name: &Text, group: &Text) -> Option<Craft> {
        if self.pools.is_empty() || name.as_bytes().starts_with(b"$") {
            return None;
        }
        let options = Options { group: Some(group.clone()), ..Options::default() };
        let is_there =
            |craft: &Craft| self.pools.contains_key(&Route::new(key, *craft, name, &options));
        [Craft::Function, Craft::Step].into_iter().find(is_there)
    }

    pub fn get(&mut self, route: &Route) -> Option<&mut Pool> {
        self.pools.get_mut(route)
    }

    /// A sentence that says which worker the work needs, if there is none.
    fn lack(&self, route: Option<Route>, version: u32) -> Option<String> {
        let has_member = |route: &Route| {
            self.pools
                .get(route)
                .is_some_and(|pool| version == ANY_VERSION || pool.members.contains_key(&version))
        };
        route
            .filter(|route| !has_member(route))
            .map(|route| route.lack(version, self.pools.contains_key(&route)))
    }

    pub fn lack_of_turn(&self, key: &Key, run: &Run) -> Option<String> {
        self.lack(
            self.route_of_turn(key, run).filter(|_| run.wants_turn() || awaits_permit(run)),
            run.version(),
        )
    }

    pub fn lack_of_step(&self, key: &Key, step: &PendingStep) -> Option<String> {
        self.lack(self.route_of_step(key, step), FIRST_VERSION)
    }

    /// The version that a run is to have and whether it is limited, if its options do not say so yet.
    #[inline]
    pub fn binding(&self, key: &Key, function: &Text, options: &Options) -> Option<(u32, bool)> {
        let wanted = options.version.unwrap_or(FIRST_VERSION);
        let (latest, is_limited) = match self.route(key, Craft::Function, function, wanted, options)
        {
            Some(route) => {
                let pool = self.pools.get(&route)?;
                (*pool.members.keys().next_back()?, pool.limit.is_some())
            }
            // Without workers, every caller has this process's code, and so knows its limit.
            None if wanted != ANY_VERSION && !self.takes_workers => return None,
            None => {
                let functions =
                    self.own(key, function).iter().filter(|skill| skill.craft == Craft::Function);
                functions.map(|skill| (skill.version, skill.limit.is_some())).max()?
            }
        };
        let version = if wanted == ANY_VERSION { latest } else { wanted };
        (version != wanted || (is_limited && !options.is_limited)).then_some((version, is_limited))
    }

    /// Whether this process limits a step of its own, which its caller on a worker did not know.
    #[inline]
    pub fn lacks_own_permit(&self, key: &Key, step: &PendingStep) -> bool {
        let is_limited = |skill: &Skill| skill.craft == Craft::Step && skill.limit.is_some();
        self.takes_workers
            && !step.options().is_limited
            && self.own(key, &step.name).iter().any(is_limited)
    }

    /// Without a worker the gate is shut. Permits would pile up, and all be used when one comes.
    pub fn limit_of_gate(&self, gate: &Key, name: &Text, current: Limit) -> Limit {
        let own = self
            .own(gate, name)
            .iter()
            .find(|skill| skill.craft != Craft::Entity)
            .map(|skill| skill.limit);
        let of_pool =
            |craft| Some(self.pools.get(&Route::new(gate, craft, name, Options::of(&None)))?.limit);
        let known = own.or_else(|| of_pool(Craft::Step)).or_else(|| of_pool(Craft::Function));
        let shut = Limit { all: Quota { concurrency: Some(0), ..current.all }, ..current };
        known.unwrap_or(self.takes_workers.then_some(shut)).unwrap_or_default()
    }

    /// Whether the step has a gate, and that is shut.
    pub fn is_shut_out(&self, key: &Key, step: &PendingStep) -> bool {
        step.options().is_limited
            && self.limit_of_gate(key, &step.name, Limit::default()).all.concurrency == Some(0)
    }

    /// Returns whether some work now has a worker that had none, and whether a limit may have changed.
    pub fn join(&mut self, id: WorkerId, worker: &Worker) -> (bool, bool) {
        let (mut is_first, mut has_new_limit) = (false, false);
        for (route, skill) in Route::all_to(worker) {
            let pool = self.pools.entry(route).or_default();
            has_new_limit |= std::mem::replace(&mut pool.limit, skill.limit) != skill.limit
                || pool.members.is_empty();
            let members = pool.members.entry(skill.version).or_default();
            is_first |= members.is_empty();
            members.push(id);
        }
        (is_first, has_new_limit)
    }

    /// Returns the steps that waited in pools of which it was the last member, and whether one of
    /// those had a limit.
    pub fn leave(&mut self, id: WorkerId, worker: &Worker) -> (Vec<PromiseRef>, bool) {
        let (mut stranded, mut was_limited) = (Vec::new(), false);
        for (route, _) in Route::all_to(worker) {
            let Some(pool) = self.pools.get_mut(&route) else { continue };
            pool.members.retain(|_, members| {
                members.retain(|member| *member != id);
                !members.is_empty()
            });
            if pool.members.is_empty() {
                stranded.extend(std::iter::from_fn(|| pool.dequeue()));
                was_limited |= pool.limit.is_some();
                self.pools.remove(&route);
            }
        }
        (stranded, was_limited)
    }
}

impl Pool {
    pub fn has(&self, worker: WorkerId) -> bool {
        self.members.values().any(|members| members.contains(&worker))
    }

    /// Takes the members in turn, and of two that have room the less loaded. So one that is slow or
    /// frozen gets little. `load` is absent for a member without room.
    pub fn pick(
        &mut self,
        version: u32,
        load: impl Fn(WorkerId) -> Option<usize>,
    ) -> Option<WorkerId> {
        let members = self.members.get(&version)?;
        self.picks = self.picks.wrapping_add(1);
        let (passed, ahead) = members.split_at(self.picks % members.len());
        let loaded = ahead.iter().chain(passed).filter_map(|id| Some((load(*id)?, *id)));
        loaded.take(2).min_by_key(|(load, _)| *load).map(|(_, id)| id)
    }

    pub fn has_backlog(&self) -> bool {
        self.runs.len() > 0
    }

    pub fn enqueue(
        &mut self,
        PromiseRef { run, incarnation, call }: PromiseRef,
        options: &Options,
    ) {
        let (rank, tenant) = (options.rank(), options.tenant.clone().unwrap_or_default());
        let calls = self.calls.entry(run.clone()).or_default();
        if calls.len() == 0 {
            self.runs.push(rank, tenant.clone(), run);
        }
        calls.push(rank, tenant, (incarnation, call));
    }

    pub fn dequeue(&mut self) -> Option<PromiseRef> {
        let run = self.runs.pop()?;
        let calls = self.calls.get_mut(&run)?;
        let (incarnation, call) = calls.pop()?;
        match calls.peek() {
            Some((rank, tenant)) => self.runs.push(rank, tenant.clone(), run.clone()),
            None => drop(self.calls.remove(&run)),
        }
        Some(PromiseRef { run, incarnation, call })
    }
}

fn awaits_permit(run: &Run) -> bool {
    run.is_unstarted() && run.claim(WHOLE_RUN).is_some()
}

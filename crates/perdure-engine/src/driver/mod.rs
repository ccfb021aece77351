//! The driver: every decision of the engine, with no thread, clock or disk of its own.
//!
//! Each file adds one concern to [`Driver`], with that concern's state beside it.

mod attempts;
mod checkpoints;
mod clocks;
mod commits;
mod events;
mod intake;
mod journals;
mod loading;
mod memory;
mod messages;
mod open;
mod queries;
mod receipts;
mod remote;
mod removal;
mod replies;
mod requests;
mod room;
mod rotation;
mod shutdown;
mod skipping;
mod staging;
mod steps;
mod suspects;
mod timers;
mod turns;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use perdure_core::{
    CallId, Effect, Event, Incarnation, Key, Millis, Partition, Pipelining, Resident,
};
use perdure_storage::Storage;
use strum::EnumCount;

pub use self::skipping::Shift;
use self::staging::Bulky;
use crate::job::pages::ReadPage;
use crate::job::turn::Future;
use crate::recovery::Recovered;
use crate::{
    Answer, AttemptEnd, AttemptId, Command, Done, Job, News, Outlet, OutletId, Rare, Refusal,
    Reply, Request, Settings, WorkerId,
};

/// The time, from both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// May jump either way. Sleeps and retries follow it.
    pub wall: Millis,
    /// Never goes back. The engine's own housekeeping follows it.
    pub steady: Duration,
}

pub enum Input {
    Request(Request),
    Command(Command, Reply),
    /// A client has sent its request with this receipt only once, and will not send it again.
    Received(Key, u64),
    Worker(WorkerId, News),
    /// A stream of notices has opened, or without one, has ended.
    Outlet(OutletId, Option<Box<Outlet>>),
    /// An outlet that paces its offers has passed on that of this task.
    OfferPassed(OutletId, Key),
    Attempt(AttemptEnd),
    Heartbeat(AttemptId),
    Shift {
        shift: Shift,
        reply: Reply,
    },
    Done(Box<Done>),
    /// A function was seen to misbehave between its turns.
    Misbehaved {
        run: Key,
        incarnation: Incarnation,
        reason: String,
    },

    /// Running steps get `grace` to finish. The reply comes once storage is closed.
    Shutdown {
        grace: Duration,
        reply: Reply,
    },
}

impl Input {
    pub(crate) fn refuse(self, refusal: &Refusal) {
        if let Self::Request(Request { reply, .. })
        | Self::Command(_, reply)
        | Self::Shift { reply, .. }
        | Self::Shutdown { reply, .. } = self
        {
            let _ = reply.send(Err(refusal.clone()));
        }
    }
}

/// What the driver keeps beside a loaded run. None of it survives the process.
#[derive(Default)]
pub(crate) struct Local {
    future: Option<Future>,
    /// When the turn that is under way began.
    turn_since: Option<Duration>,
    /// The run was resumed during that turn, so the turn's complaint may no longer hold.
    is_turn_outdated: bool,
    /// How many of the run's deliveries are durable, once its start is. Kept only under `Off`.
    durable_deliveries: Option<u64>,
    running_steps: usize,
    queued_steps: rotation::Rotation<CallId>,
    in_step_queue: bool,
    /// A suspect does nothing until its trial.
    awaits_trial: bool,
    /// Some of its work found no worker, and is offered again when one comes.
    is_stranded: bool,
    /// The calls below this were made before it was loaded, so a worker may still be running them.
    first_new_call: CallId,
    /// The steps that had a permit by then. Unless one is adopted, it asks again, as the limit may have changed.
    old_permits: BTreeSet<CallId>,
    /// The run's entry among the alarms.
    alarm: Option<Millis>,
    /// The batch that holds its last change.
    batch: u64,
    /// The last batch of the last checkpoint that it was frozen in.
    frozen_in: u64,
    last_used: Duration,
    /// What it counts for in the memory budget.
    weight: usize,
}

pub struct Driver {
    settings: Settings,
    now: Now,
    random: fastrand::Rng,
    partitions: Partitions,
    /// Scratch space for one event's effects.
    effects: Vec<Effect>,
    commits: commits::Commits,
    checkpoints: checkpoints::Checkpoints,
    intake: intake::Intake,
    replies: replies::Replies,
    queries: queries::Queries,
    receipts: receipts::Receipts,
    pages: VecDeque<ReadPage>,
    remote: remote::Remote,
    open: open::OpenPromises,
    clocks: clocks::Clocks,
    skipping: skipping::Skipping,
    turns: turns::Turns,
    steps: steps::Steps,
    messages: messages::Messages,
    loading: loading::Loading,
    timers: timers::Timers,
    memory: memory::Memory,
    suspects: suspects::Suspects,
    removal: removal::Removal,
    room: room::Room,
    staging: staging::Staging,
    reached: [u64; Rare::COUNT],
    phase: shutdown::Phase,
    shutdown_replies: Vec<Reply>,
}

struct Partitions(Vec<Partition<Local>>);

impl Partitions {
    #[inline]
    fn of(&mut self, key: &Key) -> &mut Partition<Local> {
        let id = key.partition(self.0.len() as u16);
        &mut self.0[usize::from(id)]
    }

    #[inline]
    fn get(&mut self, key: &Key) -> Option<&mut Resident<Local>> {
        self.of(key).runs.get_mut(key).map(Box::as_mut)
    }

    /// In order.
    fn keys_where(&self, is_wanted: impl Fn(&Resident<Local>) -> bool) -> Vec<Key> {
        let residents = self.0.iter().flat_map(|partition| partition.runs.values());
        let mut keys: Vec<Key> = residents
            .filter(|resident| is_wanted(resident))
            .map(|resident| resident.key.clone())
            .collect();
        keys.sort();
        keys
    }
}

impl Driver {
    pub(crate) fn new(
        recovered: Recovered,
        Storage { log, identity, .. }: Storage,
        settings: Settings,
        seed: u64,
        now: Now,
    ) -> Self {
        let Recovered { partitions, changes, news, events, bytes } = recovered;
        let count = partitions.len();
        let mut driver = Self {
            memory: memory::Memory::new(settings.run_memory()),
            remote: remote::Remote::new(&settings),
            settings,
            now,
            random: fastrand::Rng::with_seed(seed),
            partitions: Partitions(partitions),
            effects: Vec::new(),
            commits: commits::Commits::new(log),
            checkpoints: checkpoints::Checkpoints::new(
                changes,
                identity.fingerprint,
                bytes,
                events,
            ),
            intake: Default::default(),
            replies: Default::default(),
            queries: Default::default(),
            receipts: Default::default(),
            pages: Default::default(),
            open: Default::default(),
            clocks: Default::default(),
            skipping: Default::default(),
            turns: Default::default(),
            steps: Default::default(),
            messages: Default::default(),
            loading: Default::default(),
            timers: timers::Timers::new(count),
            suspects: Default::default(),
            removal: Default::default(),
            room: Default::default(),
            staging: Default::default(),
            reached: [0; Rare::COUNT],
            phase: shutdown::Phase::Open,
            shutdown_replies: Vec::new(),
        };
        driver.skipping.offset = driver.settings.clock_offset;
        driver.set_time(now);
        for partition in 0..count {
            driver.submit_to(partition, Event::Opened, driver.pipelining());
        }
        driver.remote.note_opening(driver.partitions.0[0].head.epoch);
        if driver.settings.takes_workers {
            driver.remote.await_orphans(now.steady + driver.settings.claims_within);
        }
        news.into_iter().for_each(|news| driver.commits.hold(commits::Held::Effect(news)));
        driver.take_up_receipts();
        driver.beware_of_crash_loop();
        driver.removal.on_freeze(driver.expired_packs());
        driver.removal.look_soon();
        driver.clocks.wants_review = true;
        let keys = driver.partitions.keys_where(|_| true);
        keys.iter().for_each(|key| driver.take_up(key));
        driver
    }

    /// Sets the time for the inputs that follow.
    pub fn set_time(&mut self, now: Now) {
        self.skipping.unpinned = now.wall.saturating_add_signed(self.skipping.offset);
        let wall = self.skipping.pinned.unwrap_or(self.skipping.unpinned);
        self.note_clock(wall);
        self.now = Now { wall, ..now };
    }

    pub fn handle(&mut self, input: Input) {
        match input {
            Input::Request(request) => self.on_request(request),
            Input::Attempt(end) => self.take_in(Bulky::Attempt(end)),
            Input::Command(command, reply) => self.on_command(command, reply),
            Input::Received(run, receipt) => self.confirm_receipt(&run, receipt),
            Input::Worker(id, news) => self.on_news(id, news),
            Input::Outlet(id, outlet) => self.on_outlet(id, outlet),
            Input::OfferPassed(id, task) => self.on_offer_passed(id, &task),
            Input::Heartbeat(id) => self.on_heartbeat(id),
            Input::Shift { shift, reply } => self.on_shift(shift, reply),
            Input::Done(done) => self.on_done(*done),
            Input::Misbehaved { run, incarnation, reason } => {
                self.on_misbehaviour(run, incarnation, reason)
            }

            Input::Shutdown { grace, reply } => self.on_shutdown(grace, reply),
        }
    }

    fn on_command(&mut self, command: Command, reply: Reply) {
        let answer = match command {
            Command::Query(query) => return self.on_query(*query, reply),
            Command::Checkpoint => return self.on_checkpoint_request(reply),
            Command::Workers(namespace) => {
                let mut workers = self.remote.statuses(&namespace);
                workers.extend(self.outlet_statuses(&namespace));
                workers.sort_by_key(|worker| worker.since);
                Answer::Workers(workers)
            }
            Command::Renew(holder, tasks) => {
                self.renew_leases(&holder, tasks);
                Answer::Done
            }
            Command::Undelivered { namespace, drops_news } => {
                Answer::Notices(self.undelivered(&namespace, drops_news))
            }
            Command::Committed => Answer::Committed(self.committed().0, self.committed().1),
        };
        let _ = reply.send(self.refusal_of_requests().map_or(Ok(answer), Err));
    }

    #[inline]
    pub fn on_done(&mut self, done: Done) {
        match done {
            Done::Turn(end) => self.take_in(Bulky::Turn(end)),
            Done::Discard | Done::Task(_) => {}
            Done::ReadPage(page) => self.on_page(*page),
            Done::Load(Ok(loaded)) => self.on_loaded(loaded),
            Done::Scan(Ok(scanned)) => self.on_scanned(scanned),
            Done::FindExpired(Ok(expiry)) => self.on_expiry(expiry),
            Done::FindClocked(Ok(keys)) => self.on_clocked(keys),
            Done::Search(searched) => self.on_searched(*searched),
            Done::CheckRoom(result) => self.on_room_checked(result),
            Done::Load(Err(error))
            | Done::Scan(Err(error))
            | Done::FindExpired(Err(error))
            | Done::FindClocked(Err(error)) => self.fail(error),
            Done::Commit(committed) => self.on_committed(committed),
            Done::Checkpoint(result) => self.on_checkpoint_end(result),
        }
    }

    /// Does what the inputs and the time have made possible. Call it after each group of inputs,
    /// and again after the jobs from [`Self::next_job`].
    pub fn advance(&mut self) {
        if self.is_working() {
            self.skip_time();
            self.review_clocked();
            self.check_attempts();
            self.write_piece();
            self.fire_alarms();
            self.wake_dormant();
            self.advance_open();
            self.deliver_messages();
            self.try_suspects();
            self.give_up_on_orphans();
            self.release_waiting_turns();
            self.expire_receipts();
            self.relieve_memory();
            self.admit_requests();
            self.report_slow_turns();
            self.report_stalled_checkpoint();
        }
        self.advance_shutdown();
    }

    /// A job that is usually over in microseconds. Running all of them before the next commit lets
    /// a result and the turn that it causes share one sync.
    #[inline]
    pub fn next_job(&mut self) -> Option<Job> {
        if !self.is_working() {
            return None;
        }
        self.next_room_check()
            .or_else(|| self.next_load())
            .or_else(|| self.next_search())
            .or_else(|| self.next_turn())
            .or_else(|| self.pages.pop_front().map(Job::ReadPage))
            .or_else(|| self.next_scan())
            .or_else(|| self.next_discard())
            .or_else(|| self.next_removal())
            .or_else(|| self.next_clocked_search())
    }

    /// How long the driver can be left alone if no input comes.
    pub fn idle_for(&self) -> Duration {
        if self.is_working() && self.has_work_at_hand() {
            return Duration::ZERO;
        }
        let deadlines =
            [self.commit_deadline(), self.checkpoint_deadline(), self.shutdown_deadline()];
        let while_working = [
            self.timer_deadline(),
            self.memory_deadline(),
            self.intake_deadline(),
            self.trial_deadline(),
            self.slow_turn_deadline(),
            self.stall_deadline(),
            self.removal_deadline(),
            self.room_deadline(),
            self.check_deadline(),
            self.remote.orphan_deadline(),
            self.receipts.deadline(),
        ];
        let while_working = while_working.into_iter().filter(|_| self.is_working());
        let first = deadlines.into_iter().chain(while_working).flatten().min();
        first.map_or(Duration::from_secs(3600), |at| at.saturating_sub(self.now.steady))
    }

    fn has_work_at_hand(&self) -> bool {
        self.has_turns()
            || self.has_loads()
            || self.has_messages()
            || self.has_discards()
            || self.has_piece()
            || self.has_remote_work()
            || self.has_open_work()
            || !self.pages.is_empty()
            || self.steps.has_offers()
            || self.queries.is_ready()
            || self.has_clocked_search()
            || self.clocks.wants_review
            || self.skip_target().is_some()
    }

    /// How many times the path has been taken.
    pub fn reached(&self, path: Rare) -> u64 {
        self.reached[path as usize]
    }

    fn reach(&mut self, path: Rare) {
        self.reached[path as usize] += 1;
    }

    #[inline]
    fn pipelining(&self) -> Pipelining {
        if self.suspects.is_wary() { Pipelining::Off } else { self.settings.pipelining }
    }
}

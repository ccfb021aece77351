//! Serves a request about an open promise, once that is in memory or known to be absent.

use perdure_core::event::{self, TaskChange};
use perdure_core::limits::MAX_BACKLOG;
use perdure_core::{
    Beginning, Event, Failure, Key, Options, PromiseRef, Promised, Resident, Run, Settlement,
};

use tokio::sync::oneshot;

use crate::driver::Driver;
use crate::{
    Answer, Ask, Fence, Inspection, Leg, OpenAsk, Rare, Refusal, Reply, Request, Standing,
};

impl Driver {
    pub(in crate::driver) fn serve_open(&mut self, key: Key, ask: OpenAsk, reply: Reply) {
        let is_read = matches!(ask, OpenAsk::Get | OpenAsk::Inspect);
        if let Some(refusal) = self.commits.full_disk().filter(|_| !is_read) {
            return drop(reply.send(Err(refusal)));
        } else if !matches!(ask, OpenAsk::Inspect) && self.is_overdue(&key) {
            return self.serve_overdue(Request { run: key, ask: Ask::Open(Box::new(ask)), reply });
        }
        let mut batch = 0;
        if let Some(Fence { task, version }) = ask.fence() {
            let is_overdue = self.is_overdue(task);
            match self.partitions.get(task) {
                Some(found) if found.run.is_held_at(*version) && !is_overdue => {
                    let gap = matches!(ask, OpenAsk::Create(..))
                        .then(|| self.now.steady - found.local.last_used);
                    self.open.pacing.note_request(self.now.steady, gap);
                    batch = found.local.batch
                }
                _ => {
                    let (task, version) = (task.clone(), *version);
                    return self.go_on_to(
                        task,
                        OpenAsk::Leg(Leg::Vouch(version, key, ask.into())),
                        reply,
                    );
                }
            }
        }
        let Some(Resident { run, local, .. }) = self.partitions.get(&key) else {
            return self.serve_absent_open(key, ask, batch, reply);
        };
        let (is_pending, batch) = (run.returned.is_none(), batch.max(local.batch));
        match ask {
            OpenAsk::Settle(settlement, _) if is_pending => {
                self.settle_open(key, settlement, reply)
            }
            OpenAsk::Listen(_)
                if run.open.as_ref().is_some_and(|open| open.listeners.len() >= MAX_BACKLOG) =>
            {
                self.commits.reply(batch, reply, Err(Refusal::Overloaded))
            }
            OpenAsk::Listen(address)
                if is_pending
                    && run.open.as_ref().is_some_and(|open| !open.listeners.contains(&address)) =>
            {
                let listened = event::Listened { run: key.clone(), address };
                self.submit(self.partition_of(&key), Event::Listened(listened));
                self.show_open(&key, 0, reply);
            }
            OpenAsk::Create(beginning, Some(fence)) => {
                self.meet_existing(key, beginning, fence, reply)
            }
            OpenAsk::Get | OpenAsk::Create(..) | OpenAsk::Settle(..) | OpenAsk::Listen(_) => {
                self.show_open(&key, batch, reply)
            }
            OpenAsk::Callback(task) => {
                let awaited = standing(&key, run);
                self.go_on_to(task, OpenAsk::Leg(Leg::Await(awaited, batch)), reply);
            }
            OpenAsk::Leg(Leg::Probe(task, mut suspension)) => {
                suspension.checked += 1;
                suspension.settled_in = suspension.settled_in.max((!is_pending).then_some(batch));
                self.go_on_to(task, OpenAsk::Suspend(suspension), reply);
            }
            OpenAsk::Inspect => {
                let inspection = Some(Box::new(Inspection {
                    listeners: run.open.iter().flat_map(|open| open.listeners.clone()).collect(),
                    awaited: run.task().iter().flat_map(|task| task.awaited().cloned()).collect(),
                    due: self.open.offers.due(&key),
                }));
                let standing = Box::new(Standing { inspection, ..*standing(&key, run) });
                self.commits.reply(batch, reply, Ok(Answer::Promise(standing)));
            }
            ask => self.serve_task(key, ask, reply),
        }
    }

    /// Nothing may come between the two, or a purge could take the promise that was just created.
    pub(in crate::driver) fn serve_overdue(&mut self, request: Request) {
        self.reach(Rare::DeadlineAppliedOnTouch);
        self.fire_timers(request.run.clone());
        self.load_for(request);
    }

    fn serve_absent_open(&mut self, key: Key, ask: OpenAsk, batch: u64, reply: Reply) {
        let refusal = match (ask, &self.room.shortage) {
            // A task that is under way may go on, so that it can finish and be purged.
            (OpenAsk::Create(_, None) | OpenAsk::CreateAndAcquire(..), Some(shortage)) => {
                shortage.clone()
            }
            (OpenAsk::Create(beginning, fence), _) => {
                self.create_open(&key, beginning, fence);
                return self.serve_open(key, OpenAsk::Get, reply);
            }
            (OpenAsk::CreateAndAcquire(beginning, lease), _) => {
                self.create_open(&key, beginning.clone(), None);
                return self.serve_open(key, OpenAsk::CreateAndAcquire(beginning, lease), reply);
            }
            (OpenAsk::Settle(_, Some(_)) | OpenAsk::Leg(Leg::Probe(..) | Leg::Await(..)), _) => {
                // It also tells of the promise that the request was first at.
                let unfit = Refusal::Unfit(format!("no promise has the id {key}"));
                return self.commits.reply(self.commits.last_change(), reply, Err(unfit));
            }
            _ => Refusal::NotFound,
        };
        self.commits.reply(batch.max(self.removal.batch), reply, Err(refusal));
    }

    /// A task calls a promise that exists. Usually it is replaying, and made the promise itself.
    fn meet_existing(&mut self, key: Key, beginning: Beginning, fence: Fence, reply: Reply) {
        let run_of = |key| &self.partitions.0[self.partition_of(key)].runs[key];
        let (Resident { run: task, local, .. }, Resident { run, .. }) =
            (&**run_of(&fence.task), &**run_of(&key));
        let (maker, batch) =
            (run.parent.as_ref().filter(|parent| parent.run == fence.task), local.batch);
        let is_own = maker.is_some_and(|maker| maker.incarnation == task.incarnation);
        if is_own || task.task().is_some_and(|task| task.waits_for(&key)) {
            return self.show_open(&key, batch, reply);
        } else if maker.is_none() || !key.shares_root(&fence.task) {
            self.change_task(fence.task, TaskChange::Follows(key.clone()));
            return self.show_open(&key, self.commits.open_number(), reply);
        }
        // It has outlasted a removed run of the same id, and its result is not this run's.
        let is_pending = run.returned.is_none();
        if is_pending && run.task().is_some() && !run.terms().is_some_and(|terms| terms.is_timer) {
            let conflict = format!(
                "promise {key} belongs to an earlier run with this id, and has not finished"
            );
            return self.commits.reply(
                self.commits.last_change(),
                reply,
                Err(Refusal::Conflict(conflict)),
            );
        }
        self.reach(Rare::LeftoverPromiseReplaced);
        if is_pending {
            self.settle_open(
                key.clone(),
                Settlement { outcome: Err(Failure::cancelled()), time: 0, wrapping: None },
                oneshot::channel().0,
            );
            self.is_at_hand(&key);
        }
        self.purge(key.clone(), None, true, oneshot::channel().0);
        self.go_on_to(key, OpenAsk::Create(beginning, Some(fence)), reply);
    }

    /// Both events are in one batch, so neither commits without the other.
    fn create_open(&mut self, key: &Key, beginning: Beginning, fence: Option<Fence>) {
        let deadline = Options::of(&beginning.options).terms.as_ref().map(|terms| terms.deadline);
        let beginning = Beginning { time: self.now.wall.min(deadline.unwrap_or(0)), ..beginning };
        let parent = fence.map(|Fence { task, .. }| {
            let Run { incarnation, calls, .. } =
                self.partitions.get(&task).expect("it is held").run;
            let promised = Promised::new(key.clone(), beginning.function.clone(), &beginning.input);
            self.change_task(task.clone(), TaskChange::Called(Box::new(promised)));
            Box::new(PromiseRef { run: task, incarnation, call: calls })
        });
        let start =
            event::Start { run: key.clone(), incarnation: self.random.u64(..), beginning, parent };
        self.submit(self.partition_of(key), Event::Start(start));
    }

    /// The answer is made first, because the promise leaves memory as it settles.
    pub(super) fn settle_open(&mut self, key: Key, settlement: Settlement, reply: Reply) {
        let settlement = Settlement { time: self.now.wall, ..settlement };
        let mut answer = standing(&key, &self.partitions.get(&key).expect("it is in memory").run);
        answer.promise.settlement = Some(settlement.clone());
        self.submit(
            self.partition_of(&key),
            Event::Settled(event::Settled { run: key, settlement }),
        );
        self.commits.reply(self.commits.open_number(), reply, Ok(Answer::Promise(answer)));
    }

    pub(super) fn show_open(&mut self, key: &Key, batch: u64, reply: Reply) {
        let Resident { run, local, .. } = self.partitions.get(key).expect("it is in memory");
        self.commits.reply(batch.max(local.batch), reply, Ok(Answer::Promise(standing(key, run))));
    }

    pub(in crate::driver) fn is_overdue(&mut self, key: &Key) -> bool {
        let deadline = self.partitions.get(key).and_then(|found| found.run.deadline());
        deadline.is_some_and(|deadline| deadline <= self.now.wall)
    }

    /// Tells an open promise the time, before an event that may settle it and carries none. One that is
    /// past its deadline settles instead, and leaves memory.
    #[inline]
    pub(in crate::driver) fn date_open(&mut self, key: &Key) {
        if key.is_rooted()
            && self.partitions.get(key).is_some_and(|found| found.run.deadline().is_some())
        {
            self.fire_timers(key.clone());
        }
    }
}

pub(super) fn standing(key: &Key, run: &Run) -> Box<Standing> {
    Standing::of(key, run).expect("only an open promise has a rooted key")
}

//! Serves a request about a task: checks its state and version, and logs the change.

use std::time::Duration;

use perdure_core::event::{self, TaskChange};
use perdure_core::limits::MAX_UNSETTLED_BYTES;
use perdure_core::{Asker, Content, Event, Key, Lease, Message, Resident};

use super::promises::standing;
use crate::driver::Driver;
use crate::history::History;
use crate::job::pages::{ReadPage, Reader};
use crate::status::describe_task;
use crate::{Answer, Leg, OpenAsk, Rare, Refusal, Reply, Suspension};

impl Driver {
    /// The promise is in memory, and its deadline has been applied.
    pub(super) fn serve_task(&mut self, key: Key, ask: OpenAsk, reply: Reply) {
        let Resident { run, local, .. } = self.partitions.get(&key).expect("it is in memory");
        let (batch, is_pending) = (local.batch, run.returned.is_none());
        let Some(task) = run.task() else {
            let batch = match ask {
                OpenAsk::Leg(Leg::Await(_, seen_in)) => batch.max(seen_in),
                _ => batch,
            };
            let refusal = match ask {
                OpenAsk::CreateAndAcquire(..) | OpenAsk::Leg(Leg::Await(..)) => {
                    Refusal::Unfit(format!("promise {key} has no target, and so no task"))
                }
                _ => Refusal::NotFound,
            };
            return self.commits.reply(batch, reply, Err(refusal));
        };
        let answer = match ask {
            OpenAsk::CreateAndAcquire(..) if !is_pending => return self.show_open(&key, 0, reply),
            OpenAsk::CreateAndAcquire(_, lease) if run.is_offered() => {
                return self.acquire(key, lease, reply);
            }
            OpenAsk::Acquire(version, lease) if run.is_offered() && task.version == version => {
                return self.acquire(key, lease, reply);
            }
            OpenAsk::Fulfil(version, settlement) if run.is_held_at(version) => {
                return self.settle_open(key, settlement, reply);
            }
            OpenAsk::Suspend(suspension) if run.is_held_at(suspension.version) => {
                return self.suspend(key, suspension, reply);
            }
            OpenAsk::Leg(Leg::Vouch(version, promise, ask)) if run.is_held_at(version) => {
                self.reach(Rare::FenceLoadedItsTask);
                return self.go_on_to(promise, *ask, reply);
            }
            OpenAsk::Leg(Leg::Await(awaited, seen_in)) => {
                if !is_pending || awaited.promise.settlement.is_some() {
                    return self.commits.reply(
                        batch.max(seen_in),
                        reply,
                        Ok(Answer::Promise(awaited)),
                    );
                }
                self.change_task(key, TaskChange::Awaits(awaited.promise.key.clone()));
                Answer::Promise(awaited)
            }
            OpenAsk::Leg(Leg::Delegate) => return self.delegate_task(key),
            OpenAsk::Release(version) if run.is_held_at(version) => {
                self.change_task(key, TaskChange::Released);
                Answer::Done
            }
            OpenAsk::Halt if is_pending => {
                let partition = self.partition_of(&key);
                let message =
                    Box::new(Message { to: key, asker: Asker::Nobody, content: Content::Suspend });
                self.submit(
                    partition,
                    Event::Asked(event::Asked { message, request: None, has_receipt: false }),
                );
                Answer::Done
            }
            OpenAsk::Continue if is_pending && run.is_suspended() => {
                self.resume(event::Resume { run: key, accept_changes: false, is_asked: true });
                Answer::Done
            }
            _ => {
                let conflict = format!("task {key} is {}", describe_task(run).unwrap_or_default());
                return self.commits.reply(batch, reply, Err(Refusal::Conflict(conflict)));
            }
        };
        self.commits.reply(self.commits.open_number(), reply, Ok(answer));
    }

    pub(super) fn change_task(&mut self, run: Key, change: TaskChange) {
        self.submit(self.partition_of(&run), Event::Tasked(event::Tasked { run, change }));
    }

    fn acquire(&mut self, key: Key, lease: Lease, reply: Reply) {
        self.change_task(key.clone(), TaskChange::Acquired(lease, self.now.wall));
        self.hand_over(&key, 0, reply);
    }

    /// Answers with the task and its journal, so that a replay need not ask for each call.
    fn hand_over(&mut self, key: &Key, batch: u64, reply: Reply) {
        let Resident { run, local, .. } = self.partitions.get(key).expect("it is in memory");
        if run.calls == run.pending.len() as u64 {
            return self.show_open(key, batch, reply);
        }
        let reader =
            Reader::Task { reply, batch: batch.max(local.batch), standing: standing(key, run) };
        // A call that is left out is asked for by its id. If retention had removed it, it would run again.
        let age = Duration::from_millis(self.now.wall.saturating_sub(run.started));
        let may_have_lost_calls =
            self.settings.retention.is_some_and(|retention| age >= retention / 2);
        let bytes =
            if may_have_lost_calls { MAX_UNSETTLED_BYTES } else { self.settings.preload_bytes };
        self.pages.push_back(ReadPage { history: Box::new(History::of(key, run)), bytes, reader });
    }

    /// Each awaited promise that is not at hand and pending is visited first, one at a time.
    fn suspend(&mut self, key: Key, mut suspension: Suspension, reply: Reply) {
        while let Some(next) = suspension.awaited.get(suspension.checked) {
            let deadline = self.partitions.get(next).and_then(|found| found.run.deadline());
            if deadline.is_none_or(|deadline| deadline <= self.now.wall) {
                return self.go_on_to(
                    next.clone(),
                    OpenAsk::Leg(Leg::Probe(key, suspension)),
                    reply,
                );
            }
            suspension.checked += 1;
        }
        let Some(batch) = suspension.settled_in else {
            self.change_task(key, TaskChange::Suspended(suspension.awaited));
            return self.commits.reply(self.commits.open_number(), reply, Ok(Answer::Done));
        };
        if self
            .partitions
            .get(&key)
            .and_then(|found| found.run.task())
            .is_some_and(|task| task.resumes > 0)
        {
            self.change_task(key.clone(), TaskChange::WentOn);
        }
        self.reach(Rare::SuspensionDeclined);
        self.hand_over(&key, batch, reply);
    }
}

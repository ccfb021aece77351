//! Clients' requests, and the back pressure on new runs.

use std::collections::VecDeque;
use std::time::Duration;

use perdure_core::{Event, Key, KeyMap, ParkCause, Run, event};
use smallvec::SmallVec;

use super::Driver;
use super::staging::Bulky;
use crate::{Answer, Ask, Refusal, Reply, Request, Status};

/// How many starts may wait for room before more are refused.
const MAX_WAITING_STARTS: usize = 100_000;
const MAX_WAITING_BYTES: usize = 256 << 20;
/// Starts are let in this many at a time, so that their cost is known before more follow.
const ADMITTED_AT_ONCE: usize = 256;

#[derive(Default)]
pub(super) struct Requests {
    /// Purges wait here too, as they also add to the next checkpoint.
    waiting_starts: VecDeque<Request>,
    waiting_bytes: usize,
    /// Clients that wait for a run's result. The run itself may have been evicted.
    waiters: KeyMap<SmallVec<[Reply; 1]>>,
}

impl Requests {
    pub fn refuse_all(&mut self, refusal: &Refusal) {
        let starts = self.waiting_starts.drain(..).map(|request| request.reply);
        for reply in starts.chain(self.waiters.drain().flat_map(|(_, replies)| replies)) {
            let _ = reply.send(Err(refusal.clone()));
        }
    }
}

fn input_bytes(request: &Request) -> usize {
    request.ask.payload().map_or(0, |payload| payload.len())
}

/// What a client that waits for the run is told, if the wait is over.
fn ending(run: &Run) -> Option<Result<Answer, Refusal>> {
    match (run.outcome(), &run.parked) {
        (Some(outcome), _) => Some(Ok(Answer::Finished(outcome.clone()))),
        (None, Some(parked)) => Some(Err(Refusal::Parked {
            reason: parked.reason.clone(),
            until_resumed: parked.cause == ParkCause::KillsProcess,
        })),
        (None, None) => None,
    }
}

impl Driver {
    pub(super) fn on_request(&mut self, request: Request) {
        if let Some(refusal) = self.refusal_of_requests() {
            let _ = request.reply.send(Err(refusal));
        } else if !matches!(request.ask, Ask::Start { .. } | Ask::Purge { .. })
            || self.partitions.get(&request.run).is_some()
        {
            self.take_in(Bulky::Request(request));
        } else if self.requests.waiting_starts.len() < MAX_WAITING_STARTS
            && self.requests.waiting_bytes < MAX_WAITING_BYTES
        {
            self.requests.waiting_bytes += input_bytes(&request);
            self.requests.waiting_starts.push_back(request);
        } else {
            let _ = request.reply.send(Err(Refusal::Overloaded));
        }
    }

    fn has_room(&self) -> bool {
        !(self.commits.is_far_behind()
            || self.checkpoints.is_far_behind(&self.settings, self.staging.recent_bytes())
            || self.is_short_of_memory()
            || self.staging.queued_bytes() > MAX_WAITING_BYTES
            || self.loading.len() >= ADMITTED_AT_ONCE)
    }

    /// Why waiting for room would be in vain, if it would.
    fn blockage(&self) -> Option<Refusal> {
        self.commits.full_disk().or_else(|| self.checkpoints.failure().filter(|_| !self.has_room()))
    }

    pub(super) fn admit_starts(&mut self) {
        let blockage = self.blockage();
        while (blockage.is_some() || self.has_room())
            && let Some(request) = self.requests.waiting_starts.pop_front()
        {
            self.requests.waiting_bytes -= input_bytes(&request);
            match &blockage {
                Some(refusal) => drop(request.reply.send(Err(refusal.clone()))),
                None => self.take_in(Bulky::Request(request)),
            }
        }
    }

    pub(super) fn intake_deadline(&self) -> Option<Duration> {
        let waiting = !self.requests.waiting_starts.is_empty();
        (waiting && (self.has_room() || self.blockage().is_some())).then_some(Duration::ZERO)
    }

    /// The request's run is in memory by now, if it exists.
    pub(super) fn serve(&mut self, Request { run: key, ask, reply }: Request) {
        let partition = self.partition_of(&key);
        let Some(resident) = self.partitions.get(&key) else {
            let Ask::Start { function, input, wait } = ask else {
                return self.commits.reply(self.removal.batch, reply, Err(Refusal::NotFound));
            };
            if let Some(shortage) = &self.room.shortage {
                return drop(reply.send(Err(shortage.clone())));
            }
            let (incarnation, time) = (self.random.u64(..), self.now.wall);
            let start = event::Start { run: key.clone(), incarnation, function, input, time };
            self.submit(partition, Event::Start(start));
            return match wait {
                true => self.wait_for(key, reply),
                false => self.commits.reply(self.commits.open_number(), reply, Ok(Answer::Done)),
            };
        };
        let (run, mut batch) = (&resident.run, resident.local.batch);
        let answer = match ask {
            Ask::Start { function, input, wait } => match run.conflict(&key, &function, &input) {
                Some(conflict) => Some(Err(Refusal::Conflict(conflict))),
                None if wait => ending(run),
                None => Some(Ok(Answer::Done)),
            },
            Ask::Result => ending(run),
            Ask::Purge { only, is_childless } => return self.purge(key, only, is_childless, reply),
            Ask::Status => {
                let busy_for = resident.local.turn_since.map(|since| self.now.steady - since);
                Some(Ok(Answer::Status(Box::new(Status::of(&key, run, busy_for)))))
            }
            Ask::Resume { accept_changes } => {
                // Opening has just resumed a parked run, and it must still hear of the acceptance.
                if run.parked.is_some() || (accept_changes && run.outcome().is_none()) {
                    self.resume(&key, accept_changes);
                    batch = self.commits.open_number();
                }
                Some(Ok(Answer::Done))
            }
        };
        match answer {
            Some(answer) => self.commits.reply(batch, reply, answer),
            None => self.wait_for(key, reply),
        }
    }

    pub(super) fn resume(&mut self, key: &Key, accept_changes: bool) {
        if let Some(resident) = self.partitions.get(key) {
            resident.local.awaits_trial &= resident.run.parked.is_none();
            resident.local.is_turn_outdated = resident.local.turn_since.is_some();
        }
        let resume = event::Resume { run: key.clone(), accept_changes };
        self.submit(self.partition_of(key), Event::Resume(resume));
    }

    fn wait_for(&mut self, key: Key, reply: Reply) {
        let replies = self.requests.waiters.entry(key).or_default();
        // Clients that gave up are forgotten whenever the list would otherwise grow.
        if replies.len() == replies.capacity() {
            replies.retain(|reply| !reply.is_closed());
        }
        replies.push(reply);
    }

    pub(super) fn answer_waiters(&mut self, key: &Key) {
        let Some(replies) = self.requests.waiters.remove(key) else { return };
        let resident = self.partitions.get(key).expect("the run has just changed");
        for reply in replies {
            let answer = ending(&resident.run).expect("the run has finished or parked");
            self.commits.reply(resident.local.batch, reply, answer);
        }
    }
}

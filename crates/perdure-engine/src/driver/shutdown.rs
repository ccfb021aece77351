//! Stopping: in good order when asked, and at once when storage fails.

use std::time::Duration;

use perdure_core::Event;

use super::Driver;
use crate::job::turn::discard;
use crate::{Answer, Refusal, Reply};

pub(super) enum Phase {
    Open,
    /// No step starts, and those that are running may finish until this time.
    Draining(Duration),
    /// The last events are going to the log, and then to a checkpoint.
    Closing,
    /// Nothing more happens. What is in memory may be ahead of the log, and is never used again.
    Stopped(Refusal),
}

impl Driver {
    /// Whether events may still be submitted.
    #[inline]
    pub(super) fn is_working(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Draining(_))
    }

    pub(super) fn starts_steps(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    pub(super) fn has_stopped(&self) -> bool {
        matches!(self.phase, Phase::Stopped(_))
    }

    pub(super) fn refusal_of_requests(&self) -> Option<Refusal> {
        match &self.phase {
            Phase::Open | Phase::Draining(_) => None,
            Phase::Closing => Some(Refusal::Closed),
            Phase::Stopped(refusal) => Some(refusal.clone()),
        }
    }

    pub(super) fn on_shutdown(&mut self, grace: Duration, reply: Reply) {
        self.shutdown_replies.push(reply);
        self.steps.withhold_all();
        let until = self.now.steady.saturating_add(grace);
        match &mut self.phase {
            Phase::Open => self.phase = Phase::Draining(until),
            Phase::Draining(earlier) => *earlier = until.min(*earlier),
            Phase::Closing | Phase::Stopped(_) => {}
        }
    }

    pub(super) fn shutdown_deadline(&self) -> Option<Duration> {
        match self.phase {
            Phase::Draining(until) => {
                Some(if self.steps.running.is_empty() { Duration::ZERO } else { until })
            }
            Phase::Closing if self.is_all_written() => Some(Duration::ZERO),
            _ => None,
        }
    }

    /// The trim's empty batch also seals the log.
    fn is_all_written(&self) -> bool {
        self.commits.is_settled() && self.checkpoints.is_settled() && !self.checkpoints.wants_trim()
    }

    pub(super) fn advance_shutdown(&mut self) {
        if self.shutdown_deadline().is_none_or(|at| at > self.now.steady) {
            return;
        } else if !self.is_working() {
            self.phase = Phase::Stopped(Refusal::Closed);
            return;
        }
        for partition in 0..self.partitions.0.len() {
            self.submit(partition, Event::Closed);
        }
        self.checkpoints.want();
        self.phase = Phase::Closing;
        self.end_work(&Refusal::Closed);
    }

    pub(super) fn fail(&mut self, error: perdure_storage::Error) {
        if self.has_stopped() {
            return;
        }
        tracing::error!("the engine has stopped: {error}");
        let refusal = Refusal::from(&error);
        self.commits.refuse_held_replies(&refusal);
        self.checkpoints.refuse_all(&refusal);
        self.phase = Phase::Stopped(refusal.clone());
        self.end_work(&refusal);
    }

    fn end_work(&mut self, refusal: &Refusal) {
        self.steps.abandon_all();
        self.remote.disconnect_all();
        self.pages.clear();
        self.open.refuse_all(refusal);
        self.stop_staging();
        self.intake.refuse_all(refusal);
        self.replies.refuse_all(refusal);
        self.queries.refuse_all(refusal);
        self.skipping.refuse_all(refusal);
        self.loading.refuse_all(refusal);
    }

    /// Once the driver has stopped and no job is writing: the answer to any further request.
    pub fn stopped(&self) -> Option<Refusal> {
        let is_writing = self.commits.is_committing() || self.checkpoints.is_writing();
        self.refusal_of_requests().filter(|_| self.has_stopped() && !is_writing)
    }

    /// Drops the cached futures and the log. The function returned answers those who asked for
    /// the shutdown, and is to be called once the store is closed too.
    pub fn finish(mut self) -> impl FnOnce() + Send {
        let answer = self.stopped().filter(|refusal| !matches!(refusal, Refusal::Closed));
        let residents =
            self.partitions.0.iter_mut().flat_map(|partition| partition.runs.values_mut());
        residents.for_each(|resident| self.memory.discard(resident.local.future.take()));
        self.memory.take_discards().into_iter().for_each(discard);
        let replies = self.shutdown_replies;
        move || {
            for reply in replies {
                let _ = reply.send(answer.clone().map_or(Ok(Answer::Done), Err));
            }
        }
    }
}

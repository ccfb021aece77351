//! A worker's decisions, with no thread, clock or socket of its own.
//!
//! It takes the driver's [`Order`]s, hands out [`Task`]s and [`Attempt`]s, and makes [`Report`]s of
//! what came of them. It stores nothing, and whatever it drops the driver can order again.

mod attempts;
mod stays;
mod task;

use std::time::Duration;

pub use self::task::{Task, TaskEnd};
use crate::{Answer, Attempt, Done, Input, Introduction, Order, Reply, Report};

pub struct Executor {
    introduction: Introduction,
    now: Duration,
    /// Absent while there is no connection. Whatever is reported then would be for nobody.
    reports: Option<Vec<Report>>,
    stays: stays::Stays,
    attempts: attempts::Attempts,
    phase: Phase,
    /// Whether the server has said that it has nothing left here.
    is_drained: bool,
    shutdown_replies: Vec<Reply>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    /// What it has may finish until this time.
    Draining(Duration),
    Stopped,
}

impl Executor {
    /// `memory` is the budget for cached futures.
    pub fn new(introduction: Introduction, memory: usize) -> Self {
        let (now, reports, attempts, shutdown_replies) = Default::default();
        Self {
            introduction,
            now,
            reports,
            stays: stays::Stays::new(memory),
            attempts,
            phase: Phase::Working,
            is_drained: false,
            shutdown_replies,
        }
    }

    /// Sets the time, by a clock that never goes back, for what follows.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// A connection has begun. This returns what must be sent first.
    pub fn connect(&mut self) -> Introduction {
        self.reports = Some(Vec::new());
        if self.phase != Phase::Working {
            self.report(Report::Draining);
        }
        Introduction { orphans: self.attempts.claim_orphans(self.now), ..self.introduction.clone() }
    }

    /// Futures are of no more use, but attempts go on, as the next connection may adopt them.
    pub fn disconnect(&mut self) {
        (self.reports, self.is_drained) = (None, false);
        self.stays.forget_all();
        self.attempts.orphan_all();
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            _ if self.has_stopped() => {}
            Order::Welcome => self.introduction.is_returning = true,
            Order::Turn(order) => self.on_turn(order),
            Order::Page(stay, entries, is_last) => self.stays.add_page(stay, entries, is_last),
            Order::Forget(stay) => self.stays.forget(stay),
            Order::Attempt(order) => self.attempts.begin(order, self.now),
            Order::Adopt(id) => self.adopt(id),
            Order::Cancel(id) => self.attempts.cancel(id),
            Order::Abandon(id) => self.attempts.abandon(id),
            Order::Drained => self.is_drained = true,
        }
    }

    /// Takes what the application's code and [`Input::Shutdown`] have to say. The rest is for a driver.
    pub fn handle(&mut self, input: Input) {
        match input {
            Input::Attempt(end) => self.on_attempt_end(end),
            Input::Heartbeat(id) => self.pass_on_heartbeat(id),
            Input::Misbehaved { run, incarnation, reason } => {
                self.report(Report::Misbehaved(run, incarnation, reason))
            }
            Input::Done(done) => {
                if let Done::Task(end) = *done {
                    self.on_task_end(end);
                }
            }
            Input::Shutdown { grace, reply } => self.drain(grace, reply),
            _ => {}
        }
    }

    fn drain(&mut self, grace: Duration, reply: Reply) {
        self.shutdown_replies.push(reply);
        let until = self.now.saturating_add(grace);
        match self.phase {
            Phase::Working => {
                self.phase = Phase::Draining(until);
                self.report(Report::Draining);
            }
            Phase::Draining(earlier) => self.phase = Phase::Draining(until.min(earlier)),
            Phase::Stopped => {}
        }
    }

    fn stop(&mut self) {
        self.report(Report::Leaving);
        self.phase = Phase::Stopped;
        self.stays.forget_all();
        self.attempts.abandon_all();
    }

    /// Does what the time has made due.
    pub fn advance(&mut self) {
        self.check_heartbeats();
        self.attempts.drop_unadopted(self.now);
        self.stays.relieve_memory();
        if self.stops_at().is_some_and(|at| at <= self.now) {
            self.stop();
        }
    }

    /// Once drained or without a server, it waits only for the attempts that one may yet adopt.
    fn stops_at(&self) -> Option<Duration> {
        let Phase::Draining(until) = self.phase else { return None };
        let is_done = (self.is_drained || self.reports.is_none()) && self.attempts.is_empty();
        Some(if is_done { Duration::ZERO } else { until })
    }

    /// How long it can be left alone if nothing comes.
    pub fn idle_for(&self) -> Duration {
        let first = [
            self.stays.has_tasks().then_some(Duration::ZERO),
            self.attempts.deadline(),
            self.stops_at(),
        ]
        .into_iter()
        .flatten()
        .min();
        first.map_or(Duration::from_secs(3600), |at| at.saturating_sub(self.now))
    }

    pub fn take_attempts(&mut self, attempts: &mut Vec<Attempt>) {
        attempts.append(&mut self.attempts.unstarted);
    }

    pub fn take_reports(&mut self) -> impl Iterator<Item = Report> {
        self.reports.iter_mut().flat_map(|reports| reports.drain(..))
    }

    #[inline]
    fn report(&mut self, report: Report) {
        if let Some(reports) = &mut self.reports {
            reports.push(report);
        }
    }

    /// Its last reports are still to be sent.
    pub fn has_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    /// Drops the cached futures, and answers those who asked for the shutdown.
    pub fn finish(self) {
        self.stays.drop_all();
        self.shutdown_replies.into_iter().for_each(|reply| drop(reply.send(Ok(Answer::Done))));
    }
}

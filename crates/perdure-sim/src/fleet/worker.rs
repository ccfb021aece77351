//! One life of a worker: its executor, and what its threads would do side by side.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use perdure_engine::{Done, Executor, Host, Input, Mailbox, Task};

use super::Network;
use super::pipe::{Connection, Frame, items};
use crate::steps::Steps;

pub struct Worker {
    pub executor: Executor,
    host: Arc<dyn Host>,
    mailbox: Mailbox,
    pub link: Link,
    /// The executor is left alone until then, unless something comes, so a missed deadline shows.
    wake_at: Duration,
    pub frozen_until: Duration,
    pub inputs: Vec<Input>,
    tasks: Vec<Task>,
    pub steps: Steps,
}

pub enum Link {
    DiallingAt(Duration),
    Connected(Connection),
}

impl Worker {
    pub fn new(executor: Executor, host: Arc<dyn Host>) -> Self {
        let (mailbox, wake_at, frozen_until, inputs, tasks, steps) = Default::default();
        let link = Link::DiallingAt(Duration::ZERO);
        Self { executor, host, mailbox, link, wake_at, frozen_until, inputs, tasks, steps }
    }

    pub fn connection(&self) -> Option<&Connection> {
        if let Link::Connected(connection) = &self.link { Some(connection) } else { None }
    }

    fn drives_at(&self) -> Duration {
        let link = match &self.link {
            Link::DiallingAt(at) => Some(*at),
            Link::Connected(connection) => connection.orders.due(),
        };
        link.unwrap_or(Duration::MAX).min(self.wake_at)
    }

    /// When it next has something to do, if it ever has.
    pub fn due(&self) -> Option<Duration> {
        let is_busy = !(self.inputs.is_empty() && self.tasks.is_empty() && self.mailbox.is_empty())
            || !self.steps.woken().is_empty();
        let due = if is_busy { Duration::ZERO } else { self.drives_at() };
        (due < Duration::MAX).then(|| due.max(self.frozen_until))
    }

    /// Does one of the things that are due.
    pub fn act(&mut self, random: &mut Rng, now: Duration, network: &mut Network) {
        self.mailbox.take(usize::MAX, &mut self.inputs);
        let (steps, host) = (self.steps.woken(), &*self.host);
        let drives = self.inputs.len() + usize::from(self.drives_at() <= now);
        match random.usize(..drives + self.tasks.len() + steps.len()).checked_sub(drives) {
            None => self.drive(random, now, network),
            Some(at) if at < self.tasks.len() => {
                let end = self.tasks.swap_remove(at).run(host, &self.mailbox);
                self.inputs.push(Input::Done(Done::Task(end).into()));
            }
            Some(at) => {
                let end = self.steps.poll(steps[at - self.tasks.len()], host, &self.mailbox);
                self.inputs.extend(end);
            }
        }
    }

    fn drive(&mut self, random: &mut Rng, now: Duration, network: &mut Network) {
        self.executor.set_time(now);
        self.listen(random, now, network);
        let executor = &mut self.executor;
        for _ in 0..random.usize(1..4).min(self.inputs.len()) {
            executor.handle(self.inputs.swap_remove(random.usize(..self.inputs.len())));
        }
        executor.advance();
        let mut attempts = Vec::new();
        executor.take_attempts(&mut attempts);
        attempts.into_iter().for_each(|attempt| self.steps.add(attempt));
        self.tasks
            .extend(std::iter::from_fn(|| (random.u8(..8) > 0).then(|| executor.next_task())?));
        if let Link::Connected(connection) = &self.link {
            connection.reports.send(executor.take_reports(), network.arrival(random, now));
        }
        let idle = executor.idle_for();
        self.wake_at = if idle < Duration::from_secs(3600) { now + idle } else { Duration::MAX };
    }

    fn listen(&mut self, random: &mut Rng, now: Duration, network: &mut Network) {
        match &self.link {
            Link::DiallingAt(at) if *at <= now => {
                let connection = network.dial();
                connection.reports.send([self.executor.connect()], network.arrival(random, now));
                self.link = Link::Connected(connection);
            }
            Link::DiallingAt(_) => {}
            Link::Connected(connection) => match connection.orders.receive(now) {
                Some(Frame::Items(frame)) => {
                    items(&frame).into_iter().for_each(|order| self.executor.obey(order))
                }
                Some(Frame::End) => {
                    connection.reports.close(network.notice(random, now));
                    self.executor.disconnect();
                    self.link = Link::DiallingAt(network.notice(random, now));
                }
                None => {}
            },
        }
    }
}

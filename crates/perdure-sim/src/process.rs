//! One life of the engine. What its threads would do side by side happens here in any order.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use perdure_engine::{Attempt, Driver, Input, Job, Now, Services};

use crate::steps::Steps;

pub struct Process {
    pub driver: Driver,
    services: Services,
    /// The driver is left alone until then, unless an input comes, so a missed deadline shows.
    pub wake_at: Duration,
    pub inputs: Vec<Input>,
    /// From workers. Unlike the other inputs, these keep their order.
    pub news: VecDeque<Input>,
    jobs: Vec<Job>,
    pub steps: Steps,
}

impl Process {
    pub fn new(driver: Driver, services: Services) -> Self {
        let (inputs, news, jobs, steps) = Default::default();
        Self { driver, services, wake_at: Duration::ZERO, inputs, news, jobs, steps }
    }

    pub fn is_waiting_for_storage(&self) -> bool {
        self.jobs.iter().any(is_write)
    }

    /// Does one of the things that could happen next, if there is any.
    /// One in `slowness` chances to finish a write is taken while there is anything else to do.
    pub fn act(
        &mut self,
        random: &mut Rng,
        now: Now,
        slowness: u32,
        check: impl Fn(&Attempt),
    ) -> bool {
        self.services.mailbox.take(usize::MAX, &mut self.inputs);
        let steps = self.steps.woken();
        let drives = self.inputs.len() + self.news.len() + usize::from(self.wake_at <= now.steady);
        let choices = drives + self.jobs.len() + steps.len();
        if choices == 0 {
            return false;
        }
        match random.usize(..choices).checked_sub(drives) {
            None => self.drive(random, now, check),
            Some(at) if at >= self.jobs.len() => {
                let Services { host, mailbox, .. } = &self.services;
                self.inputs.extend(self.steps.poll(steps[at - self.jobs.len()], &**host, mailbox));
            }
            Some(at) if is_write(&self.jobs[at]) && choices > 1 && random.u32(..slowness) > 0 => {}
            Some(at) => {
                let done = self.jobs.swap_remove(at).run(&self.services);
                self.inputs.push(Input::Done(done.into()));
            }
        }
        true
    }

    fn drive(&mut self, random: &mut Rng, now: Now, check: impl Fn(&Attempt)) {
        let Self { driver, inputs, news, .. } = self;
        driver.set_time(now);
        for _ in 0..random.usize(1..4).min(inputs.len() + news.len()) {
            match random.usize(..inputs.len() + news.len()) {
                at if at < inputs.len() => driver.handle(inputs.swap_remove(at)),
                _ => driver.handle(news.pop_front().expect("there is news")),
            }
        }
        driver.advance();
        self.jobs.extend(std::iter::from_fn(|| (random.u8(..8) > 0).then(|| driver.next_job())?));
        let mut attempts = Vec::new();
        driver.take_attempts(&mut attempts);
        for attempt in attempts {
            check(&attempt);
            self.steps.add(attempt);
        }
        self.jobs.extend(driver.next_checkpoint());
        self.jobs.extend((random.u8(..4) > 0).then(|| driver.next_commit()).flatten());
        self.wake_at = now.steady + driver.idle_for();
    }
}

fn is_write(job: &Job) -> bool {
    matches!(job, Job::Commit(_) | Job::Checkpoint(_))
}

//! One life of the engine. What its threads would do side by side happens here in any order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use perdure_engine::{Attempt, AttemptEnd, Driver, Input, Job, Now, Services, StepResult, Work};

use crate::workload::PERMITS;

pub struct Process {
    pub driver: Driver,
    services: Services,
    /// The driver is left alone until then, unless an input comes, so a missed deadline shows.
    pub wake_at: Duration,
    pub inputs: Vec<Input>,
    jobs: Vec<Job>,
    steps: Vec<Step>,
}

struct Step {
    attempt: Attempt,
    work: Option<Work>,
    is_woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Process {
    pub fn new(driver: Driver, services: Services) -> Self {
        let (inputs, jobs, steps) = Default::default();
        Self { driver, services, wake_at: Duration::ZERO, inputs, jobs, steps }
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
        let is_due = |step: &Step| step.is_woken.0.load(Ordering::Relaxed);
        let steps: Vec<_> = (0..self.steps.len()).filter(|at| is_due(&self.steps[*at])).collect();
        let drives = self.inputs.len() + usize::from(self.wake_at <= now.steady);
        let choices = drives + self.jobs.len() + steps.len();
        if choices == 0 {
            return false;
        }
        match random.usize(..choices).checked_sub(drives) {
            None => self.drive(random, now, check),
            Some(at) if at >= self.jobs.len() => self.poll_step(steps[at - self.jobs.len()]),
            Some(at) if is_write(&self.jobs[at]) && choices > 1 && random.u32(..slowness) > 0 => {}
            Some(at) => {
                let done = self.jobs.swap_remove(at).run(&self.services);
                self.inputs.push(Input::Done(done.into()));
            }
        }
        true
    }

    fn drive(&mut self, random: &mut Rng, now: Now, check: impl Fn(&Attempt)) {
        let driver = &mut self.driver;
        driver.set_time(now);
        for _ in 0..random.usize(1..4).min(self.inputs.len()) {
            driver.handle(self.inputs.swap_remove(random.usize(..self.inputs.len())));
        }
        driver.advance();
        self.jobs.extend(std::iter::from_fn(|| (random.u8(..8) > 0).then(|| driver.next_job())?));
        let mut attempts = Vec::new();
        driver.take_attempts(&mut attempts);
        for attempt in attempts {
            check(&attempt);
            self.steps.push(Step { attempt, work: None, is_woken: Arc::new(Flag(true.into())) });
        }
        let is_scarce = |Step { attempt, .. }: &&Step| {
            attempt.name.as_bytes() == b"scarce" && !attempt.stop.is_abandoned()
        };
        assert!(
            self.steps.iter().filter(is_scarce).count() <= PERMITS as usize,
            "a limit was passed"
        );
        self.jobs.extend(driver.next_checkpoint());
        self.jobs.extend((random.u8(..4) > 0).then(|| driver.next_commit()).flatten());
        self.wake_at = now.steady + driver.idle_for();
    }

    fn poll_step(&mut self, at: usize) {
        if let Poll::Ready(result) = self.steps[at].poll(&self.services) {
            let id = self.steps.swap_remove(at).attempt.id;
            self.inputs.push(Input::Attempt(AttemptEnd { id, result }));
        }
    }
}

impl Step {
    fn poll(&mut self, services: &Services) -> Poll<StepResult> {
        let Self { attempt, work, is_woken } = self;
        if let Some(result) = attempt.stop.instead_of_beginning().filter(|_| work.is_none()) {
            return Poll::Ready(result);
        }
        is_woken.0.store(false, Ordering::Relaxed);
        let waker = Waker::from(is_woken.clone());
        match work.get_or_insert_with(|| {
            services.host.attempt(attempt, &services.mailbox).expect("it is registered")
        }) {
            Work::Async(future) => {
                attempt.stop.drive(future.as_mut(), &mut Context::from_waker(&waker))
            }
            Work::Blocking(_) => unreachable!("the workload's steps are async"),
        }
    }
}

fn is_write(job: &Job) -> bool {
    matches!(job, Job::Commit(_) | Job::Checkpoint(_))
}

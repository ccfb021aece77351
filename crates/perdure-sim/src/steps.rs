//! The attempts that one process is running, each polled only once it is woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use perdure_engine::{Attempt, AttemptEnd, Host, Input, Mailbox, StepResult, Work};

#[derive(Default)]
pub struct Steps(Vec<Step>);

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

impl Steps {
    pub fn add(&mut self, attempt: Attempt) {
        self.0.push(Step { attempt, work: None, is_woken: Arc::new(Flag(true.into())) });
    }

    /// Those that are still wanted.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.0.iter().map(|step| &step.attempt).filter(|attempt| !attempt.stop.is_abandoned())
    }

    pub fn woken(&self) -> Vec<usize> {
        (0..self.0.len()).filter(|at| self.0[*at].is_woken.0.load(Ordering::Relaxed)).collect()
    }

    /// Returns the attempt's end, if it has come.
    pub fn poll(&mut self, at: usize, host: &dyn Host, mailbox: &Mailbox) -> Option<Input> {
        let Poll::Ready(result) = self.0[at].poll(host, mailbox) else { return None };
        Some(Input::Attempt(AttemptEnd { id: self.0.swap_remove(at).attempt.id, result }))
    }
}

impl Step {
    fn poll(&mut self, host: &dyn Host, mailbox: &Mailbox) -> Poll<StepResult> {
        let Self { attempt, work, is_woken } = self;
        if let Some(result) = attempt.stop.instead_of_beginning().filter(|_| work.is_none()) {
            return Poll::Ready(result);
        }
        is_woken.0.store(false, Ordering::Relaxed);
        let waker = Waker::from(is_woken.clone());
        match work.get_or_insert_with(|| host.attempt(attempt, mailbox).expect("it is registered"))
        {
            Work::Async(future) => {
                attempt.stop.drive(future.as_mut(), &mut Context::from_waker(&waker))
            }
            Work::Blocking(_) => unreachable!("the workload's steps are async"),
        }
    }
}

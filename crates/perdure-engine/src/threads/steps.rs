//! Runs attempts on the application's tokio runtime.
//!
//! Most of a short step's cost would be its task. So a runner task gives each attempt its first
//! poll, and only one that has to wait becomes a task of its own. While attempts are queued, another
//! runner is always on its way, so a step that holds its runner holds up no other.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use super::blocking::Slots;
use crate::{Attempt, AttemptEnd, AttemptId, Host, Input, Mailbox, StepResult, Work};

/// After this many, a runner ends, so that the application's own tasks get their share.
const ATTEMPTS_PER_RUNNER: usize = 128;

pub(super) struct StepRunner(Arc<Shared>);

struct Shared {
    host: Arc<dyn Host>,
    mailbox: Mailbox,
    runtime: Handle,
    queue: Mutex<Queue>,
    blocking_slots: Slots,
}

#[derive(Default)]
struct Queue {
    attempts: VecDeque<Attempt>,
    /// Whether a runner has been spawned and has not begun.
    is_runner_coming: bool,
}

impl StepRunner {
    pub fn new(host: Arc<dyn Host>, mailbox: Mailbox, runtime: Handle) -> Self {
        let blocking_slots = Slots::new(runtime.metrics().num_workers());
        Self(Arc::new(Shared { host, mailbox, runtime, queue: Mutex::default(), blocking_slots }))
    }

    pub fn start(&self, attempts: &mut Vec<Attempt>) {
        if !attempts.is_empty() {
            let mut queue = self.0.queue.lock();
            queue.attempts.extend(attempts.drain(..));
            self.0.call_runner(queue);
        }
    }
}

impl Shared {
    fn call_runner(self: &Arc<Self>, mut queue: MutexGuard<'_, Queue>) {
        if !queue.attempts.is_empty() && !std::mem::replace(&mut queue.is_runner_coming, true) {
            drop(queue);
            self.runtime.spawn(self.clone().run());
        }
    }

    async fn run(self: Arc<Self>) {
        for taken in 0..ATTEMPTS_PER_RUNNER {
            let Some(attempt) = self.next(taken == 0) else { return };
            self.begin(attempt).await;
        }
    }

    fn next(self: &Arc<Self>, has_just_come: bool) -> Option<Attempt> {
        let mut queue = self.queue.lock();
        queue.is_runner_coming &= !has_just_come;
        let attempt = queue.attempts.pop_front();
        self.call_runner(queue);
        attempt
    }

    async fn begin(self: &Arc<Self>, attempt: Attempt) {
        let work = self.host.attempt(&attempt, &self.mailbox);
        let Attempt { id, promise, stop, .. } = attempt;
        if let Some(result) = stop.instead_of_beginning() {
            return self.end(id, result);
        }
        match work {
            Err(reason) => self.end(id, StepResult::Park(reason)),
            Ok(Work::Async(mut step)) => {
                let first =
                    poll_fn(|context| Poll::Ready(stop.drive(step.as_mut(), context))).await;
                if let Poll::Ready(result) = first {
                    return self.end(id, result);
                }
                let shared = self.clone();
                self.runtime.spawn(async move {
                    let result = poll_fn(|context| stop.drive(step.as_mut(), context)).await;
                    let _ = StepResult::guard(|| drop(step));
                    shared.end(id, result);
                });
            }
            Ok(Work::Blocking(step)) => {
                let shared = self.clone();
                self.runtime.spawn(async move {
                    let _slot = shared.blocking_slots.acquire(promise.incarnation).await;
                    let run = move || match stop.instead_of_beginning() {
                        Some(result) => result,
                        None => StepResult::guard(step).unwrap_or_else(|failed| failed),
                    };
                    // An error means that the runtime is shutting down.
                    if let Ok(result) = shared.runtime.spawn_blocking(run).await {
                        shared.end(id, result);
                    }
                });
            }
        }
    }

    fn end(&self, id: AttemptId, result: StepResult) {
        self.mailbox.send(Input::Attempt(AttemptEnd { id, result }));
    }
}

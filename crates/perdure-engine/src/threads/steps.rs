//! Runs attempts on the application's tokio runtime.
//!
//! Most of a short step's cost would be its task. So a few runner tasks give each attempt its first
//! poll, and only one that has to wait becomes a task of its own.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use perdure_core::PromiseRef;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::{Attempt, AttemptEnd, Host, Input, Mailbox, StepResult, Work};

/// Blocking steps may wait on I/O as well as compute, so there are more than cores.
const BLOCKING_STEPS_PER_CORE: usize = 8;
const MIN_BLOCKING_STEPS: usize = 64;

pub(super) struct StepRunner(Arc<Shared>);

struct Shared {
    host: Arc<dyn Host>,
    mailbox: Mailbox,
    runtime: Handle,
    queue: Mutex<Queue>,
    max_runners: usize,
    blocking_slots: Semaphore,
}

#[derive(Default)]
struct Queue {
    attempts: VecDeque<Attempt>,
    runners: usize,
}

impl StepRunner {
    pub fn new(host: Arc<dyn Host>, mailbox: Mailbox, runtime: Handle) -> Self {
        let max_runners = runtime.metrics().num_workers();
        let blocking_slots =
            Semaphore::new(MIN_BLOCKING_STEPS.max(max_runners * BLOCKING_STEPS_PER_CORE));
        Self(Arc::new(Shared {
            host,
            mailbox,
            runtime,
            queue: Mutex::default(),
            max_runners,
            blocking_slots,
        }))
    }

    pub fn start(&self, attempts: &mut Vec<Attempt>) {
        if attempts.is_empty() {
            return;
        }
        let mut queue = self.0.queue.lock();
        queue.attempts.extend(attempts.drain(..));
        let more = queue.attempts.len().min(self.0.max_runners - queue.runners);
        queue.runners += more;
        drop(queue);
        for _ in 0..more {
            self.0.runtime.spawn(self.0.clone().run());
        }
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        while let Some(attempt) = self.next() {
            self.begin(attempt).await;
            tokio::task::coop::consume_budget().await;
        }
    }

    fn next(&self) -> Option<Attempt> {
        let mut queue = self.queue.lock();
        let attempt = queue.attempts.pop_front();
        queue.runners -= usize::from(attempt.is_none());
        attempt
    }

    async fn begin(self: &Arc<Self>, attempt: Attempt) {
        let work = self.host.attempt(&attempt);
        let Attempt { promise, stop, .. } = attempt;
        match work {
            Err(reason) => self.end(promise, StepResult::Park(reason)),
            Ok(Work::Async(mut step)) => {
                let first =
                    poll_fn(|context| Poll::Ready(stop.drive(step.as_mut(), context))).await;
                if let Poll::Ready(result) = first {
                    return self.end(promise, result);
                }
                let shared = self.clone();
                self.runtime.spawn(async move {
                    let result = poll_fn(|context| stop.drive(step.as_mut(), context)).await;
                    let _ = StepResult::guard(|| drop(step));
                    shared.end(promise, result);
                });
            }
            Ok(Work::Blocking(step)) => {
                let shared = self.clone();
                self.runtime.spawn(async move {
                    let _slot = shared.blocking_slots.acquire().await;
                    let run = move || match stop.should_drop() {
                        true => StepResult::Stopped,
                        false => StepResult::guard(step).unwrap_or_else(|failed| failed),
                    };
                    // An error means that the runtime is shutting down.
                    if let Ok(result) = shared.runtime.spawn_blocking(run).await {
                        shared.end(promise, result);
                    }
                });
            }
        }
    }

    fn end(&self, promise: PromiseRef, result: StepResult) {
        self.mailbox.send(Input::Attempt(AttemptEnd { promise, result }));
    }
}

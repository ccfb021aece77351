//! The loop of the thread that feeds a worker's executor.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::runtime::Handle;

use super::clock::Clock;
use super::relay::{self, Relay, Team};
use super::steps::StepRunner;
use crate::{Done, Executor, Host, Mailbox, Refusal};

/// Reports leave after this many tasks, so that the server has work meanwhile.
const TASKS_PER_ROUND: usize = 256;

/// A worker's way to its server. The leader drives it between tasks, so a turn costs no hand-over,
/// and the lease holds however busy the application's runtime is.
pub trait Link: Send {
    /// Sends the executor's reports, and waits up to `idle` for orders or for the mailbox to fill.
    fn wait(&mut self, executor: &mut Executor, mailbox: &Mailbox, idle: Duration);

    /// Gives the executor what has come.
    fn deliver(&mut self, executor: &mut Executor);

    /// Sends the last reports.
    fn close(self: Box<Self>, executor: &mut Executor);
}

/// A worker that is running. It stops when it is sent [`Input::Shutdown`](crate::Input::Shutdown).
pub struct Working(Arc<Shared>);

struct Shared {
    relay: Relay<State>,
    host: Arc<dyn Host>,
    steps: StepRunner,
    clock: Clock,
}

struct State {
    executor: Executor,
    link: Box<dyn Link>,
}

impl Working {
    /// Steps run on `runtime`.
    pub fn start(
        executor: Executor,
        link: Box<dyn Link>,
        host: Arc<dyn Host>,
        runtime: Handle,
    ) -> Self {
        let mailbox = Mailbox::default();
        let steps = StepRunner::new(host.clone(), mailbox.clone(), runtime);
        let shared = Arc::new(Shared {
            relay: Relay::new(State { executor, link }, mailbox),
            host,
            steps,
            clock: Clock::new(),
        });
        relay::start(&shared);
        Self(shared)
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.0.relay.mailbox
    }
}

/// It stops without waiting for steps.
impl Drop for Working {
    fn drop(&mut self) {
        self.0.relay.stop();
    }
}

impl Team for Shared {
    type State = State;

    fn relay(&self) -> &Relay<State> {
        &self.relay
    }

    fn lead(&self) {
        if let Some(State { mut executor, link }) = self.work() {
            self.relay.mailbox.close(Refusal::Closed);
            link.close(&mut executor);
            executor.finish();
            self.relay.announce_end();
        }
    }
}

impl Shared {
    /// Returns nothing if the lead has passed to another thread.
    fn work(&self) -> Option<State> {
        let (mailbox, mut state) = (&self.relay.mailbox, self.relay.state.lock());
        let (mut inputs, mut attempts) = (Vec::new(), Vec::new());
        loop {
            // A thread that was left behind needs the lock to hand in its task.
            let mut waiting = state.take()?;
            let idle = waiting.executor.idle_for();
            MutexGuard::unlocked(&mut state, || {
                waiting.link.wait(&mut waiting.executor, mailbox, idle)
            });
            let State { executor, link } = state.insert(waiting);
            executor.set_time(self.clock.now().steady);
            link.deliver(executor);
            mailbox.take(usize::MAX, &mut inputs);
            inputs.drain(..).for_each(|input| executor.handle(input));
            executor.advance();
            if executor.has_stopped() {
                return state.take();
            }
            executor.take_attempts(&mut attempts);
            self.steps.start(&mut attempts);
            for _ in 0..TASKS_PER_ROUND {
                let Some(task) = state.as_mut()?.executor.next_task() else { break };
                if let Done::Task(end) =
                    self.relay.run(&mut state, || Done::Task(task.run(&*self.host, mailbox)))?
                {
                    state.as_mut()?.executor.on_task_end(end);
                }
            }
        }
    }
}

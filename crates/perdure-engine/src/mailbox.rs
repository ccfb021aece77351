//! The queue through which every other thread reaches the driver.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::{Input, Refusal};

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
}

#[derive(Default)]
struct Queue {
    inputs: VecDeque<Input>,
    closed: Option<Refusal>,
    waker: Option<Waker>,
}

impl Mailbox {
    #[inline]
    pub fn send(&self, input: Input) {
        self.send_all([input]);
    }

    #[inline]
    pub fn send_all(&self, inputs: impl IntoIterator<Item = Input>) {
        let mut queue = self.0.queue.lock();
        if let Some(refusal) = queue.closed.clone() {
            // The input may own a function's future, whose destructors may send.
            drop(queue);
            return inputs.into_iter().for_each(|input| input.refuse(&refusal));
        }
        let (was_empty, waker) = (queue.inputs.is_empty(), queue.waker.take());
        queue.inputs.extend(inputs);
        drop(queue);
        if let Some(waker) = waker {
            waker.wake();
        } else if was_empty {
            self.0.filled.notify_one();
        }
    }

    /// Moves the oldest inputs into `inputs`.
    pub fn take(&self, limit: usize, inputs: &mut Vec<Input>) {
        let queued = &mut self.0.queue.lock().inputs;
        inputs.extend(queued.drain(..limit.min(queued.len())));
    }

    pub fn is_empty(&self) -> bool {
        self.0.queue.lock().inputs.is_empty()
    }

    /// Returns when there is an input, or after the timeout.
    pub(crate) fn wait(&self, timeout: Duration) {
        let mut queue = self.0.queue.lock();
        if queue.inputs.is_empty() {
            self.0.filled.wait_for(&mut queue, timeout);
        }
    }

    /// For a thread that waits for a socket too.
    pub fn poll_filled(&self, context: &Context<'_>) -> Poll<()> {
        let mut queue = self.0.queue.lock();
        queue.waker = queue.inputs.is_empty().then(|| context.waker().clone());
        if queue.inputs.is_empty() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Refuses what is queued, and whatever is sent from now on.
    pub fn close(&self, refusal: Refusal) {
        let mut queue = self.0.queue.lock();
        queue.closed = Some(refusal.clone());
        let inputs = std::mem::take(&mut queue.inputs);
        drop(queue);
        inputs.into_iter().for_each(|input| input.refuse(&refusal));
    }
}

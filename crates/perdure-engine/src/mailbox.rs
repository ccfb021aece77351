//! The queue through which every other thread reaches the driver.

use std::collections::VecDeque;
use std::sync::Arc;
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
}

impl Mailbox {
    pub fn send(&self, input: Input) {
        let mut queue = self.0.queue.lock();
        if let Some(refusal) = queue.closed.clone() {
            // The input may own a function's future, whose destructors may send.
            drop(queue);
            return input.refuse(&refusal);
        }
        queue.inputs.push_back(input);
        let was_empty = queue.inputs.len() == 1;
        drop(queue);
        if was_empty {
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

    /// Refuses what is queued, and whatever is sent from now on.
    pub fn close(&self, refusal: Refusal) {
        let mut queue = self.0.queue.lock();
        queue.closed = Some(refusal.clone());
        let inputs = std::mem::take(&mut queue.inputs);
        drop(queue);
        inputs.into_iter().for_each(|input| input.refuse(&refusal));
    }
}

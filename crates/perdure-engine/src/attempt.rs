//! One attempt of a step, from the driver's decision to its result.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use minicbor::{Decode, Encode};
use parking_lot::Mutex;
use perdure_core::{
    CallId, Failure, FailureKind, Incarnation, Millis, Outcome, Payload, PromiseRef, Text,
};
use tokio::sync::Notify;

use crate::{AttemptOrder, panic_message};

/// An attempt that has timed out may still end, and must not be taken for the next.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct AttemptId {
    #[n(0)]
    pub(crate) step: (Incarnation, CallId),
    #[n(1)]
    pub serial: u64,
}

impl AttemptId {
    /// As the server knows the attempt that it ordered.
    pub fn of(AttemptOrder { promise, serial, .. }: &AttemptOrder) -> Self {
        Self { step: (promise.incarnation, promise.call), serial: *serial }
    }
}

pub struct Attempt {
    pub id: AttemptId,
    pub promise: PromiseRef,
    pub name: Text,
    pub input: Payload,
    /// One more than the failures recorded so far.
    pub number: u32,
    /// What the last heartbeat of an earlier attempt carried.
    pub progress: Option<Box<Payload>>,
    /// Whether it must beat as it begins, which starts its timeouts.
    pub is_timed: bool,
    pub stop: Arc<StopSignal>,
}

pub enum Work {
    Async(Pin<Box<dyn Future<Output = StepResult> + Send>>),
    Blocking(Box<dyn FnOnce() -> StepResult + Send>),
}

#[derive(Encode, Decode)]
#[cbor(flat)]
pub enum StepResult {
    /// A value, or an error that is not to be retried.
    #[n(0)]
    Settled(#[n(0)] Outcome),

    /// With the delay that the error asks for.
    #[n(1)]
    Failed(#[n(0)] Box<Failure>, #[n(1)] Option<Millis>),

    /// This code cannot run the step, for this reason.
    #[n(2)]
    Park(#[n(0)] String),

    /// The attempt was dropped, as its stop signal asked.
    #[n(3)]
    Stopped,

    /// The engine began to shut down before the attempt did.
    #[n(4)]
    Withheld,

    /// The worker that had the attempt has it no more. It may have run.
    #[n(5)]
    Lost,
}

pub struct AttemptEnd {
    pub id: AttemptId,
    pub result: StepResult,
}

impl StepResult {
    /// Runs some of a step's code, and turns its panic into a failed attempt.
    pub fn guard<T>(code: impl FnOnce() -> T) -> Result<T, Self> {
        catch_unwind(AssertUnwindSafe(code)).map_err(|panic| {
            let message = format!("the step panicked: {}", panic_message(&*panic));
            Self::Failed(Failure::new(FailureKind::Failed, message), None)
        })
    }
}

const CANCELLED: u8 = 1;
const WATCHED: u8 = 2;
const ABANDONED: u8 = 4;
const WITHHELD: u8 = 8;

/// Tells an attempt that its result is no longer wanted, and carries its heartbeats back.
///
/// A step that has looked at the signal is trusted to stop by itself. Any other is dropped.
#[derive(Default)]
pub struct StopSignal {
    flags: AtomicU8,
    runner: AtomicWaker,
    watchers: Notify,
    pulse: Mutex<Pulse>,
}

#[derive(Default)]
struct Pulse {
    has_beaten: bool,
    progress: Option<Box<Payload>>,
    /// Whether the driver will look again without being told.
    is_watched: bool,
}

impl StopSignal {
    /// Returns whether the driver must be sent [`Input::Heartbeat`](crate::Input::Heartbeat).
    pub fn beat(&self, progress: Option<Payload>) -> bool {
        let mut pulse = self.pulse.lock();
        pulse.has_beaten = true;
        pulse.progress = progress.map(Box::new).or(pulse.progress.take());
        !std::mem::replace(&mut pulse.is_watched, true)
    }

    /// Whether it has beaten since this was last called, and with what progress.
    pub(crate) fn take_beat(&self) -> Option<Option<Payload>> {
        let mut pulse = self.pulse.lock();
        pulse.is_watched = std::mem::take(&mut pulse.has_beaten);
        pulse.is_watched.then(|| pulse.progress.take().map(|progress| *progress))
    }

    pub(crate) fn cancel(&self) {
        self.flags.fetch_or(CANCELLED, Ordering::SeqCst);
        self.watchers.notify_waiters();
        self.runner.wake();
    }

    /// The engine has stopped, or no longer waits. The attempt is dropped even if it watches.
    pub(crate) fn abandon(&self) {
        self.flags.fetch_or(ABANDONED, Ordering::SeqCst);
        self.runner.wake();
    }

    /// The engine is shutting down: the attempt may finish, but must not begin.
    pub(crate) fn withhold(&self) {
        self.flags.fetch_or(WITHHELD, Ordering::SeqCst);
    }

    /// The attempt's result, if it is not to begin after all.
    #[inline]
    pub fn instead_of_beginning(&self) -> Option<StepResult> {
        match self.flags.load(Ordering::SeqCst) {
            0 => None,
            CANCELLED => Some(StepResult::Stopped),
            _ => Some(StepResult::Withheld),
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.flags.load(Ordering::SeqCst) & ABANDONED != 0
    }

    pub fn is_cancelled(&self) -> bool {
        self.flags.fetch_or(WATCHED, Ordering::SeqCst) & CANCELLED != 0
    }

    pub async fn cancelled(&self) {
        let notified = self.watchers.notified();
        if !self.is_cancelled() {
            notified.await;
        }
    }

    fn should_drop(&self) -> bool {
        let flags = self.flags.load(Ordering::SeqCst);
        flags & (CANCELLED | WATCHED) == CANCELLED || flags & ABANDONED != 0
    }

    /// Polls a step's future, unless it is to be dropped.
    pub fn drive(
        &self,
        step: Pin<&mut (dyn Future<Output = StepResult> + Send)>,
        context: &mut Context<'_>,
    ) -> Poll<StepResult> {
        if self.should_drop() {
            return Poll::Ready(StepResult::Stopped);
        }
        let poll = StepResult::guard(|| step.poll(context)).unwrap_or_else(Poll::Ready);
        if poll.is_pending() {
            self.runner.register(context.waker());
            if self.should_drop() {
                return Poll::Ready(StepResult::Stopped);
            }
        }
        poll
    }
}

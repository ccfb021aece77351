//! Drives one function's future, through its journal and then through new turns.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll, Waker};

use parking_lot::Mutex;
use perdure_core::{Call, CallId, Delivery, Entry, Failure, FailureKind, Millis, Outcome};
use perdure_engine::{Activation, Coroutine, Mailbox, Produced, Progressed, panic_message};

use super::ledger::{Ledger, Mismatch};
use super::scope::{NOT_DURABLE, Scope};
use super::{Body, Context};
use crate::definition::{Code, Item};
use crate::registry::Registry;

const BYTES_PER_PROMISE: usize = 160;
/// What a future holds on the heap cannot be seen. It is taken to keep its largest result, and this
/// much of the others.
const MAX_ASSUMED_BYTES: usize = 256 << 10;

pub(crate) struct Execution {
    scope: Arc<Scope>,
    waker: Waker,
    body: Body,
    returned: Option<Outcome>,
    accepted: CallId,
    given_bytes: usize,
    largest_given: usize,
    promises: usize,
}

impl Execution {
    pub fn begin(
        item: &'static Item,
        Activation {
            key,
            incarnation,
            input,
            accepted,
            generation,
            first_call,
            patches,
            unsettled,
            ..
        }: Activation,
        registry: Arc<Registry>,
        mailbox: Mailbox,
    ) -> Result<Self, String> {
        let Code::Function { begin, .. } = item.code else { unreachable!("it is a function") };
        let scope = Arc::new(Scope {
            item,
            key,
            incarnation,
            generation,
            registry,
            mailbox,
            ledger: Mutex::new(Ledger::new(first_call, patches, unsettled)),
            is_woken: AtomicBool::new(true),
            is_over: AtomicBool::new(false),
        });
        let body = begin(Context { scope: scope.clone() }, &input)
            .map_err(|error| format!("{item} cannot take its recorded input {input}: {error}"))?;
        let (waker, largest_given) = (scope.clone().into(), input.len());
        Ok(Self {
            scope,
            waker,
            body,
            returned: None,
            accepted,
            given_bytes: 0,
            largest_given,
            promises: 0,
        })
    }

    fn begin_turn(&mut self, now: Millis, is_replaying: bool) -> Result<(), String> {
        let mut ledger = self.scope.ledger.lock();
        (ledger.now, ledger.is_replaying) = (now, is_replaying);
        drop(ledger);
        self.run_until_idle()
    }

    fn deliver(&mut self, delivery: Delivery) -> Result<(), String> {
        self.given_bytes += delivery.payload_bytes().min(self.largest_given);
        self.largest_given = self.largest_given.max(delivery.payload_bytes());
        let mut ledger = self.scope.ledger.lock();
        let waiter = match delivery {
            Delivery::Settled(call, outcome) => ledger.settle(call, outcome),
            Delivery::Cancel => {
                ledger.cancel_run();
                None
            }
            Delivery::Posted(posted) => match ledger.misfit(posted.call, &posted.value) {
                Some(why) => {
                    ledger.rare().notes.refused.push((posted.call, why));
                    None
                }
                None => ledger.settle(posted.call, posted.value),
            },
            Delivery::Errand(_) => unreachable!("only an entity has operations"),
        };
        drop(ledger);
        waiter.into_iter().for_each(Waker::wake);
        self.run_until_idle()
    }

    /// The function reacts fully to each delivery before it gets the next, so that what it does
    /// depends only on their recorded order.
    #[inline]
    fn run_until_idle(&mut self) -> Result<(), String> {
        while self.returned.is_none() && self.scope.is_woken.load(Ordering::Relaxed) {
            self.scope.is_woken.store(false, Ordering::Relaxed);
            let mut context = task::Context::from_waker(&self.waker);
            let poll = catch_unwind(AssertUnwindSafe(|| self.body.as_mut().poll(&mut context)));
            let mut ledger = self.scope.ledger.lock();
            ledger.seal();
            ledger.check()?;
            let next_input = ledger.rare.as_mut().and_then(|rare| rare.next_input.take());
            let complaint = match poll {
                // Its locks and unread signals are given back as it is dropped.
                Ok(_) if next_input.is_some() => {
                    drop(ledger);
                    self.body = Box::pin(std::future::pending());
                    self.scope.ledger.lock().renew_promises();
                    self.finish(next_input.map(Ok));
                    break;
                }
                Ok(Poll::Ready(mut outcome)) => {
                    if let Err(failure) = &mut outcome
                        && failure.kind == FailureKind::Cancelled
                        && !ledger.is_cancelled
                    {
                        *failure = Failure::new(
                            FailureKind::Failed,
                            "a run that it waited for was cancelled",
                        );
                    }
                    let has_undos = ledger.rare.as_ref().is_some_and(|rare| rare.undos.are_due());
                    drop(ledger);
                    match outcome {
                        Err(failure) if has_undos => {
                            self.body =
                                Box::pin(Context { scope: self.scope.clone() }.compensate(failure));
                            self.scope.is_woken.store(true, Ordering::Relaxed);
                        }
                        outcome => self.finish(Some(outcome)),
                    }
                    continue;
                }
                Ok(Poll::Pending)
                    if ledger.is_awaiting() || self.scope.is_woken.load(Ordering::Relaxed) =>
                {
                    continue;
                }
                Ok(Poll::Pending) => NOT_DURABLE.into(),
                // Functions run outside tokio, so its timers, sockets and tasks refuse to start.
                Err(panic) if panic_message(&*panic).contains("context of a Tokio") => {
                    NOT_DURABLE.into()
                }
                Err(panic) => format!("panicked with {:?}", panic_message(&*panic)),
            };
            return Err(format!("{} {complaint}, {}", self.scope.item, ledger.place()));
        }
        Ok(())
    }

    fn finish(&mut self, returned: Option<Outcome>) {
        self.scope.is_over.store(true, Ordering::SeqCst);
        self.returned = returned;
    }

    fn replay_call(&mut self, recorded: &Call) -> Result<(), String> {
        let matched = self.scope.ledger.lock().replay_call(recorded, self.accepted);
        matched.map_err(|mismatch| {
            let Mismatch { position, found } = *mismatch;
            let found = match found {
                Some(found) => found.to_string(),
                None if self.returned.is_some() => "that the function returns first".into(),
                None => "that the function waits without making it".into(),
            };
            format!(
                "{} has changed or is not deterministic: at call {position}, \
                 recorded {recorded}, but found {found}",
                self.scope.item
            )
        })
    }
}

impl Coroutine for Execution {
    fn replay(&mut self, entry: Entry) -> Result<(), String> {
        let _turn = self.scope.enter();
        match entry {
            Entry::Turn(now) => self.begin_turn(now, true),
            Entry::Refused(..) => Ok(()),
Entry::Promised(_) | Entry::Reported(..) => Err("its journal is that of a task".into()),
            Entry::Folded { round, calls, randoms } => {
                self.scope.ledger.lock().replay_fold(round, calls, randoms).ok_or_else(|| {
                    format!("{} has changed or is not deterministic: it does not wait for the loop that its journal has", self.scope.item)
                })
            }
            Entry::Delivered(delivery) => self.deliver(delivery),
            Entry::Called(call) => self.replay_call(&call),
            Entry::Cancelled(call) => {
                self.scope.ledger.lock().replay_cancel(call);
                Ok(())
            }
        }
    }

    fn turn(
        &mut self,
        now: Millis,
        deliveries: &mut dyn Iterator<Item = Delivery>,
    ) -> Result<Produced, String> {
        let _turn = self.scope.enter();
        self.begin_turn(now, false)?;
        while self.returned.is_none()
            && let Some(delivery) = deliveries.next()
        {
            self.deliver(delivery)?;
        }
        let mut ledger = self.scope.ledger.lock();
        ledger.check()?;
        self.promises = ledger.promise_count();
        let (calls, cancels, notes) = ledger.take_new();
        Ok(Produced::Function(Progressed { calls, cancels, returned: self.returned.take(), notes }))
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.body)
            + self.promises * BYTES_PER_PROMISE
            + self.largest_given
            + self.given_bytes.min(MAX_ASSUMED_BYTES)
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        self.scope.is_over.store(true, Ordering::SeqCst);
        let wakers = self.scope.ledger.lock().take_wakers();
        drop(wakers);
    }
}

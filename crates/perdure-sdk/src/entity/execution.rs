//! Runs a batch of an entity's operations.
//!
//! The state is encoded once for the batch, and not after each operation. To undo a failed one, the
//! state is decoded again, and the operations between are repeated.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use perdure_core::event::EntityWork;
use perdure_core::limits::MAX_BATCH_BYTES;
use perdure_core::{Delivery, Entry, Failure, FailureKind, Millis, Operation, Outcome, Payload};
use perdure_engine::{Activation, Coroutine, Produced, panic_message, quietly};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::Outgoing;
use super::{Entity, EntityContext};
use crate::registry::Registry;
use crate::{Error, ErrorKind, Result, json};

#[doc(hidden)]
pub enum Applied {
    Ran { result: Result<Payload>, may_change: bool },
    Unknown,
    Misfit(serde_json::Error),
}

#[doc(hidden)]
#[inline]
pub fn apply<I: DeserializeOwned, O: Serialize>(
    input: &[u8],
    may_change: bool,
    run: impl FnOnce(I) -> Result<O>,
) -> Applied {
    json::decode(input).map_or_else(Applied::Misfit, |input| Applied::Ran {
        result: run(input).and_then(|result| json::of("the result of the operation", &result)),
        may_change,
    })
}

struct Execution<E> {
    cx: EntityContext,
    state: E,
    /// The state as of the last safe point. It is empty if there was none.
    saved: Payload,
    change: Option<Change>,
    /// Whether this turn has saved a deletion.
    was_deleted: bool,
    left_over: usize,
}

#[derive(Clone, Copy)]
enum Change {
    Written,
    Deleted,
}

/// How far the batch had come when the state was last saved.
#[derive(Clone, Copy, Default)]
struct SafePoint {
    operations: usize,
    results: usize,
    outgoing: usize,
    bytes: usize,
    alarm: Option<Millis>,
}

pub(super) fn begin<E: Entity>(
    run: Activation,
    registry: Arc<Registry>,
) -> Result<Box<dyn Coroutine>, String> {
    let Activation { key, incarnation, input: saved, .. } = run;
    let (starts, now, outgoing, deletes, alarm) = Default::default();
    let cx = EntityContext { key, registry, incarnation, starts, now, outgoing, deletes, alarm };
    Ok(Box::new(Execution::<E> {
        cx,
        state: decode(&saved)?,
        saved,
        change: None,
        was_deleted: false,
        left_over: 0,
    }))
}

/// A client that named the operation is told that the fault is its own.
fn failure_of(operation: &Operation, error: Error) -> Box<Failure> {
    let is_refusal = operation.is_untyped && error.kind() == ErrorKind::Invalid;
    let mut failure = error.into_failure();
    if is_refusal {
        failure.kind = FailureKind::Invalid;
    }
    failure
}

fn decode<E: Entity>(saved: &Payload) -> Result<E, String> {
    match saved.is_empty() {
        true => Ok(E::default()),
        false => json::decode(saved).map_err(|error| {
            format!("`{}` cannot take its recorded state {saved}: {error}", E::NAME)
        }),
    }
}

impl<E: Entity> Execution<E> {
    /// The outer error parks the entity: this code cannot run the operation at all.
    #[inline]
    fn run(&mut self, operation: &Operation, input: &Payload) -> Result<Result<Payload>, String> {
        let (name, method) = (E::NAME, &operation.method);
        self.cx.deletes = method.as_bytes() == Operation::DELETE.as_bytes();
        let applied = catch_unwind(AssertUnwindSafe(|| match self.cx.deletes {
            true => Applied::Ran { result: Ok(Payload::null()), may_change: true },
            false => self.state.apply(&mut self.cx, method.as_bytes(), input),
        }));
        match applied {
            Ok(Applied::Ran { result, may_change }) => {
                if self.cx.deletes {
                    (self.state, self.change) = (E::default(), Some(Change::Deleted));
                } else if may_change {
                    self.change = Some(Change::Written);
                }
                Ok(result)
            }
            Ok(Applied::Unknown) if operation.is_untyped => {
                Ok(Err(Error::invalid(format_args!("`{name}` has no operation `{method}`"))))
            }
            Ok(Applied::Misfit(error)) if operation.is_untyped => Ok(Err(Error::invalid(
                format_args!("operation `{method}` cannot take the input {input}: {error}"),
            ))),
            Ok(Applied::Unknown) => Err(format!("`{name}` has no operation `{method}`")),
            Ok(Applied::Misfit(error)) => {
                Err(format!("operation `{method}` cannot take its recorded input {input}: {error}"))
            }
            Err(panic) => Ok(Err(Error::new(format_args!(
                "operation `{method}` panicked: {}",
                panic_message(&*panic)
            )))),
        }
    }

    fn save(&mut self) -> Result<()> {
        match self.change.take() {
            Some(Change::Written) => self.saved = json::of("the state of the entity", &self.state)?,
            Some(Change::Deleted) => (self.saved, self.was_deleted) = (Payload::default(), true),
            None => {}
        }
        Ok(())
    }

    /// Returns how many it ran. It stops early once they have produced much.
    fn run_batch(
        &mut self,
        mut batch: &[(&Operation, &Payload)],
        work: &mut EntityWork,
    ) -> Result<usize, String> {
        let (mut safe, mut tried) = (SafePoint::default(), 0);
        // Set once the state could not be encoded, to find the operation that made it so.
        let mut saves_each = false;
        let mut failed: Option<(usize, Box<Failure>)> = None;
        while safe.operations < batch.len() {
            let end = failed.as_ref().map_or(batch.len(), |(at, _)| *at);
            let mut end = if saves_each { end.min(safe.operations + 1) } else { end };
            let (mut stumbled, mut bytes) = (None, safe.bytes);
            for (at, (operation, input)) in (safe.operations..).zip(&batch[safe.operations..end]) {
                let sent = self.cx.outgoing.len();
                let result = if at < tried {
                    quietly(|| self.run(operation, input))
                } else {
                    self.run(operation, input)
                };
                tried = tried.max(at + 1);
                match result? {
                    Ok(value) => {
                        bytes += value.len()
                            + self.cx.outgoing[sent..].iter().map(Outgoing::size).sum::<usize>();
                        work.results.extend(operation.is_call.then_some(Ok(value)));
                    }
                    Err(error) => {
                        stumbled = Some((at, error));
                        break;
                    }
                }
                if bytes > MAX_BATCH_BYTES
                    && batch.get(at + 1).is_some_and(|(next, _)| !std::ptr::eq(*next, *operation))
                {
                    (batch, end, failed) = (&batch[..=at], at + 1, None);
                    break;
                }
            }
            let is_whole = stumbled.is_none()
                && match self.save() {
                    Ok(()) => true,
                    Err(error) => {
                        stumbled = std::mem::replace(&mut saves_each, true)
                            .then_some((safe.operations, error));
                        false
                    }
                };
            if is_whole {
                let failure = failed.take_if(|(at, _)| *at == end).map(|(_, failure)| failure);
                let operations = end + usize::from(failure.is_some());
                failure
                    .into_iter()
                    .for_each(|failure| self.note_failure(batch[end].0, Err(failure), work));
                let (results, outgoing) = (work.results.len(), self.cx.outgoing.len());
                safe = SafePoint { operations, results, outgoing, bytes, alarm: self.cx.alarm };
            } else {
                failed =
                    stumbled.map(|(at, error)| (at, failure_of(batch[at].0, error))).or(failed);
                (self.state, self.change, self.cx.alarm) = (decode(&self.saved)?, None, safe.alarm);
                self.cx.outgoing.truncate(safe.outgoing);
                work.results.truncate(safe.results);
            }
        }
        Ok(batch.len())
    }

    fn note_failure(&self, operation: &Operation, outcome: Outcome, work: &mut EntityWork) {
        match outcome {
            Err(failure) if !operation.is_call => {
                let error =
                    format!("the signal to `{}` failed: {}", operation.method, failure.message);
                tracing::warn!("entity {}: {error}", self.cx.key);
                work.last_error = Some(error);
            }
            outcome => work.results.push(outcome),
        }
    }
}

impl<E: Entity> Coroutine for Execution<E> {
    fn replay(&mut self, _: Entry) -> Result<(), String> {
        unreachable!("an entity has no journal")
    }

    fn turn(
        &mut self,
        now: Millis,
        deliveries: &mut dyn Iterator<Item = Delivery>,
    ) -> Result<Produced, String> {
        let errands = deliveries.filter_map(|delivery| {
            if let Delivery::Errand(errand) = delivery { Some(errand) } else { None }
        });
        let operations: Vec<_> = errands.map(|errand| errand.operation).collect();
        let batch: Vec<_> = (operations.iter())
            .flat_map(|operation| operation.inputs.iter().map(|input| (&**operation, input)))
            .collect();
        let (mut work, before) = (Box::<EntityWork>::default(), self.saved.clone());
        self.cx.now = now;
        let ran = self.run_batch(&batch, &mut work)?;
        let next = batch.get(ran).and_then(|(next, _)| {
            operations.iter().position(|operation| std::ptr::eq(&**operation, *next))
        });
        self.left_over = next.map_or(0, |next| operations.len() - next);
        let was_deleted = std::mem::take(&mut self.was_deleted);
        work.state = Some(self.saved.clone()).filter(|state| was_deleted || *state != before);
        (work.sends, work.alarm) = (self.cx.take_messages(), self.cx.alarm.take());
        Ok(Produced::Entity(work))
    }

    fn left_over(&self) -> usize {
        self.left_over
    }

    fn memory(&self) -> usize {
        // A decoded value is taken to be a few times as large as its JSON.
        size_of::<Self>()
            + 3 * self.saved.len()
            + self.cx.outgoing.capacity() * size_of::<Outgoing>()
    }
}

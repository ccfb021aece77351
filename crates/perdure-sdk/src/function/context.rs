//! A function's calls, time and randomness.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use perdure_core::{Call, Options, Payload};
use perdure_engine::moment;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Promise;
use super::ledger::{Called, Ledger};
use super::scope::{Scope, foreign};
use crate::definition::{Code, Item};
use crate::registry::Found;
use crate::time::{epoch_millis, millis};
use crate::{Callable, Error, Function, Result};

/// A function's only way to the world: calls, time and randomness that replay the same.
///
/// Pass it by reference to ordinary `async fn` helpers. It works only within its own run.
#[derive(Clone)]
pub struct Context {
    pub(super) scope: Arc<Scope>,
}

impl Context {
    /// Calls a step, or starts a function as a child run, and returns a promise of its result.
    ///
    /// The work starts when this function next waits, whether or not the promise is awaited, and
    /// the run ends only after it has. Several parameters are passed as a tuple, and none as `()`.
    #[inline]
    pub fn call<K, C: Callable<K>>(&self, target: C, input: C::Input) -> Promise<C::Output> {
        self.make_to(self.prepare(target.item(), &input), false)
    }

    /// Like [`call`](Self::call), for a step or a function whose name is known only at run time.
    /// It is an error if nothing of that name is registered, or if the input does not fit it.
    /// On a worker, a name that it lacks is taken for a function of another worker.
    pub fn call_by_name<T: DeserializeOwned>(
        &self,
        name: &str,
        input: impl Serialize,
    ) -> Promise<T> {
        let found = self.scope.registry.by_name(None, name, &input);
        self.make_to(
            found.map(|Found { item, options, input }| match item {
                Some(item) => (call_of(item, options, input), Called::of(item)),
                None => (
                    Call::Function { name: name.into(), input, id: None, options },
                    Called::plain("a function on another worker"),
                ),
            }),
            false,
        )
    }

    /// Starts a function as a detached run, and returns a promise of its id. This run does not wait
    /// for it, and neither cancellation nor termination passes to it.
    pub fn spawn<F: Function>(&self, function: F, input: F::Input) -> Promise<String> {
        self.make_to(self.prepare(function.item(), &input), true)
    }

    /// A promise that settles once `duration` has passed, through any restarts.
    pub fn sleep(&self, duration: Duration) -> Promise<()> {
        self.make(Call::Sleep { duration: millis(duration) }, Called::plain("a sleep"), |_, _| {})
    }

    /// A promise that settles once the clock has reached `time`.
    pub fn sleep_until(&self, time: SystemTime) -> Promise<()> {
        self.make(
            Call::SleepUntil { time: epoch_millis(time) },
            Called::plain("a sleep"),
            |_, _| {},
        )
    }

    /// The time when the function last woke, to the millisecond. It never goes back.
    pub fn now(&self) -> SystemTime {
        moment(self.scope.ledger.lock().now)
    }

    /// The next of this run's random numbers. They are not fit for secrets.
    pub fn random(&self) -> u64 {
        let count = self.scope.use_ledger().map_or(0, |mut ledger| {
            ledger.note_use();
            ledger.randoms += 1;
            ledger.randoms
        });
        xxh3_64_with_seed(
            &count.to_le_bytes(),
            self.scope.incarnation.wrapping_add(self.scope.generation),
        )
    }

    /// This run's id.
    pub fn id(&self) -> String {
        self.scope.key.id().into_owned()
    }

    /// Whether the function is going through its journal again. Use this only to keep from
    /// repeating output; what is logged through `tracing` is held back already.
    pub fn is_replaying(&self) -> bool {
        self.scope.ledger.lock().is_replaying
    }

    #[inline]
    pub(super) fn prepare(
        &self,
        item: &'static Item,
        input: &impl Serialize,
    ) -> Result<(Call, Called)> {
        let input = item.encode_input(input)?;
        let options = self.scope.registry.check(item).map_err(|problem| {
            if let Some(mut ledger) = self.scope.use_ledger() {
                let position = ledger.next_call();
                ledger.fault(|| format!("call {position}: {problem}"));
            }
            Error::invalid(problem)
        })?;
        Ok((call_of(item, options, input), Called::of(item)))
    }

    #[inline]
    fn make_to<T>(&self, prepared: Result<(Call, Called)>, is_detached: bool) -> Promise<T> {
        let (mut call, called) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Promise::refused(error),
        };
        if let Call::Function { options, .. } = &mut call {
            if is_detached {
                options.get_or_insert_default().is_detached = true;
            } else if let Err(error) = self.refuse_in_section(format_args!("call {called}")) {
                return Promise::refused(error);
            }
        }
        self.make(call, called, |_, _| {})
    }

    #[inline]
    pub(super) fn make<T>(
        &self,
        call: Call,
        called: Called,
        then: impl FnOnce(&mut Ledger, u64),
    ) -> Promise<T> {
        let Some(mut ledger) = self.scope.use_ledger() else { return Promise::refused(foreign()) };
        let only_waits = match &call {
            Call::Function { name, .. } => name.as_bytes().is_empty(),
            other => {
                matches!(other, Call::Sleep { .. } | Call::SleepUntil { .. } | Call::Receive { .. })
            }
        };
        let id = ledger.make(call, called);
        then(&mut ledger, id);
        Promise::new(self.scope.clone(), id, called, only_waits)
    }
}

impl Called {
    #[inline]
    fn of(item: &'static Item) -> Self {
        Self { word: item.word(), name: Some(item.name) }
    }
}

#[inline]
fn call_of(item: &Item, options: Option<Box<Options>>, input: Payload) -> Call {
    let name = item.name.into();
    match item.code {
        Code::Function { .. } => Call::Function { name, input, id: None, options },
        Code::Step { speculative, .. } => Call::Step { name, input, speculative, options },
    }
}

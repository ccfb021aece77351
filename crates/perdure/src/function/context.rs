//! Everything that a function may do.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use perdure_core::{Call, Payload};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Promise;
use super::scope::Scope;
use crate::definition::{Code, Item};
use crate::retry::millis;
use crate::{Callable, Error};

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
    pub fn call<K, C: Callable<K>>(&self, target: C, input: C::Input) -> Promise<C::Output> {
        let item = target.item();
        match item.encode_input(&input) {
            Ok(input) => self.make(call_of(item, input), Some(item)),
            Err(error) => Promise::refused(error),
        }
    }

    /// A promise that settles once `duration` has passed, through any restarts.
    pub fn sleep(&self, duration: Duration) -> Promise<()> {
        self.make(Call::Sleep { duration: millis(duration) }, None)
    }

    /// The time when the function last woke, to the millisecond. It never goes back.
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.scope.ledger.lock().now)
    }

    /// The next of this run's random numbers. They are not fit for secrets.
    pub fn random(&self) -> u64 {
        let count = self.scope.use_ledger().map_or(0, |mut ledger| {
            ledger.randoms += 1;
            ledger.randoms
        });
        xxh3_64_with_seed(&count.to_le_bytes(), self.scope.incarnation)
    }

    /// This run's id.
    pub fn id(&self) -> String {
        self.scope.key.id().into_owned()
    }

    fn make<T>(&self, call: Call, item: Option<&'static Item>) -> Promise<T> {
        let Some(mut ledger) = self.scope.use_ledger() else {
            return Promise::refused(Error::invalid("a context works only within its own run"));
        };
        if let Some(Err(problem)) = item.map(|item| self.scope.registry.check(item)) {
            let position = ledger.next_call();
            ledger.fault(|| format!("call {position}: {problem}"));
        }
        Promise::new(self.scope.clone(), ledger.make(call, item), item)
    }
}

#[inline]
fn call_of(item: &Item, input: Payload) -> Call {
    let name = item.name.into();
    match item.code {
        Code::Function { .. } => Call::Function { name, input, id: None },
        Code::Step { speculative, retry, .. } => {
            Call::Step { name, input, speculative, retry: retry.map(|retry| Box::new(retry().0)) }
        }
    }
}

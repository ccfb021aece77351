//! A function's use of entities: calls, signals and critical sections.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use perdure_core::{Call, CallId, Key};

use super::ledger::Called;
use super::scope::{Scope, foreign};
use crate::entity::Addressed;
use crate::{Context, EntityId, Error, Operation, Promise, Result};

/// From a call of [`Context::lock`] until its locks are released.
pub(super) struct Section {
    pub call: CallId,
    entities: Vec<Key>,
    /// The run was cancelled before it had the locks.
    pub is_revoked: bool,
}

/// Holds the locks of [`Context::lock`] until it is dropped, or the run ends in any way.
#[must_use = "the locks are released when this is dropped; keep it with `let _locks = …`"]
pub struct Locks {
    scope: Arc<Scope>,
    call: CallId,
}

/// Await it to get the [`Locks`].
#[must_use = "the locks are held only once this has been awaited"]
pub struct Locking {
    promise: Promise<()>,
    locks: Option<Locks>,
}

impl Context {
    /// Calls an entity's operation, and returns a promise of its result.
    pub fn ask<T>(&self, operation: Operation<T>) -> Promise<T> {
        let asked = self.operation(operation, true).and_then(|(call, called)| {
            let Call::Operation { entity, under, .. } = &call else {
                unreachable!("it is an operation")
            };
            let (entity, is_locked) = (entity.clone(), under.is_some());
            if is_locked {
                return Ok(self.make(call, called, |_, _| {}));
            }
            self.refuse_in_section(format_args!("call entity {entity}, which it has not locked"))?;
            Ok(self.make(call, called, |ledger, call| _ = ledger.rare().asked.insert(call, entity)))
        });
        asked.unwrap_or_else(Promise::refused)
    }

    /// Sends an entity an operation one way. It leaves when this function next waits or returns.
    pub fn send<T>(&self, operation: Operation<T>) -> Result<()> {
        let (call, called) = self.operation(operation, false)?;
        self.scope
            .use_ledger()
            .map(|mut ledger| _ = ledger.record(call, called))
            .ok_or_else(foreign)
    }

    pub(super) fn operation<T>(
        &self,
        operation: Operation<T>,
        is_call: bool,
    ) -> Result<(Call, Called)> {
        let options = operation.options();
        let Addressed { entity, method, input, .. } =
            operation.address(self.scope.key.namespace(), 0, is_call)?;
        let called = Called { word: "operation", name: Some(method) };
        let under = self.lock_on(&entity);
        Ok((
            Call::Operation { entity, method: method.into(), input, is_call, under, options },
            called,
        ))
    }

    fn lock_on(&self, entity: &Key) -> Option<CallId> {
        let ledger = self.scope.ledger.lock();
        let section = ledger.rare.as_ref()?.section.as_ref()?;
        section.entities.binary_search(entity).ok().map(|_| section.call)
    }

    /// The keys, distinct and in order, if locking them cannot deadlock.
    fn lockable(&self, entities: impl IntoIterator<Item: AsRef<EntityId>>) -> Result<Vec<Key>> {
        self.refuse_in_section(format_args!("lock again"))?;
        let keys =
            entities.into_iter().map(|entity| entity.as_ref().key_in(self.scope.key.namespace()));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        keys.sort();
        keys.dedup();
        let ledger = self.scope.ledger.lock();
        let asked = ledger.rare.iter().flat_map(|rare| &rare.asked);
        let others = asked
            .filter(|(call, entity)| ledger.is_held(**call) && keys.binary_search(entity).is_err());
        match others.map(|(_, entity)| entity).min() {
            Some(other) => Err(Error::invalid(format_args!(
                "run {} waits for a call to entity {other}, so it cannot lock others: that could deadlock. Await the call first",
                self.scope.key
            ))),
            None => Ok(keys),
        }
    }

    /// Locks entities. While the [`Locks`] are kept, those run only this run's operations.
    ///
    /// So that it cannot deadlock, a run that holds or awaits locks may not lock more, call another
    /// entity or call a child. Those are errors, and so is locking while a call to another entity is
    /// awaited. Nor should it await an earlier child that uses
    /// the same entities.
    pub fn lock(&self, entities: impl IntoIterator<Item: AsRef<EntityId>>) -> Locking {
        let entities = match self.lockable(entities) {
            Ok(entities) => entities,
            Err(error) => return Locking { promise: Promise::refused(error), locks: None },
        };
        let (call, mut locks) = (Call::Lock { entities: entities.clone(), options: None }, None);
        let promise = self.make(call, Called::plain("a lock"), |ledger, call| {
            ledger.rare().section = Some(Section { call, entities, is_revoked: false });
            locks = Some(Locks { scope: self.scope.clone(), call });
        });
        Locking { promise, locks }
    }

    pub(super) fn refuse_in_section(&self, action: std::fmt::Arguments<'_>) -> Result<()> {
        let ledger = self.scope.ledger.lock();
        let Some(section) = ledger.rare.as_ref().and_then(|rare| rare.section.as_ref()) else {
            return Ok(());
        };
        Err(Error::invalid(format_args!(
            "run {} holds or awaits the locks on {:?}, so it cannot {action}: that could deadlock. \
             Lock everything in one call, or release these first",
            self.scope.key, section.entities
        )))
    }
}

impl Locking {
    /// Gives up after this long, with an error of the kind [`TimedOut`](crate::ErrorKind::TimedOut).
    pub fn timeout(self, duration: Duration) -> Self {
        Self { promise: self.promise.timeout(duration), ..self }
    }
}

impl Future for Locking {
    type Output = Result<Locks>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<Locks>> {
        let granted = ready!(Pin::new(&mut self.promise).poll(context));
        let locks = self.locks.take();
        Poll::Ready(granted.and_then(|()| locks.ok_or_else(foreign)))
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        if let Some(mut ledger) = self.scope.own_ledger() {
            ledger.rare().section = None;
            ledger.cancel(self.call);
        }
    }
}

impl std::fmt::Debug for Locks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Locks").finish_non_exhaustive()
    }
}

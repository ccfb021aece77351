//! What a function's context, promises and waker share, and who may touch it when.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use parking_lot::{Mutex, MutexGuard};
use perdure_core::{Incarnation, Key};
use perdure_engine::{Input, Mailbox};

use super::ledger::Ledger;
use crate::definition::Item;
use crate::registry::Registry;

thread_local! {
    /// The address of the scope whose turn this thread is in.
    static IN_TURN: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Scope {
    pub item: &'static Item,
    pub key: Key,
    pub incarnation: Incarnation,
    pub generation: u64,
    pub registry: Arc<Registry>,
    pub mailbox: Mailbox,
    pub ledger: Mutex<Ledger>,
    pub is_woken: AtomicBool,
    /// Set once the future has ended or is being dropped. Nothing that it does matters then.
    pub is_over: AtomicBool,
}

/// Marks this thread as being in a scope's turn, until it is dropped.
pub(super) struct InTurn;

impl Drop for InTurn {
    fn drop(&mut self) {
        IN_TURN.set(0);
    }
}

impl Scope {
    #[inline]
    pub fn enter(&self) -> InTurn {
        IN_TURN.set(std::ptr::from_ref(self).addr());
        InTurn
    }

    #[inline]
    fn is_in_turn(&self) -> bool {
        IN_TURN.get() == std::ptr::from_ref(self).addr()
    }

    /// The ledger, if the function itself is asking. A destructor that runs on eviction is not.
    #[inline]
    pub fn own_ledger(&self) -> Option<MutexGuard<'_, Ledger>> {
        self.is_in_turn().then(|| self.ledger.lock())
    }

    /// Like [`Self::own_ledger`], and parks the run if other code is using its context or promises.
    #[inline]
    pub fn use_ledger(&self) -> Option<MutexGuard<'_, Ledger>> {
        let ledger = self.own_ledger();
        if ledger.is_none() {
            self.report("let another thread, task or run use its context or a promise");
        }
        ledger
    }

    /// The fault is kept too, so that a turn under way cannot commit what followed from it.
    #[cold]
    fn report(&self, what: &str) {
        if self.is_over.load(Ordering::SeqCst) {
            return;
        }
        let mut ledger = self.ledger.lock();
        let reason = format!("{} {what}, {}", self.item, ledger.place());
        ledger.fault(|| reason.clone());
        drop(ledger);
        let (run, incarnation) = (self.key.clone(), self.incarnation);
        self.mailbox.send(Input::Misbehaved { run, incarnation, reason });
    }
}

pub(super) fn foreign() -> crate::Error {
    crate::Error::invalid("a context and its promises work only within their own run")
}

pub(super) const NOT_DURABLE: &str = "awaited something that is not durable (use `cx.sleep` for \
                                      time, and a step for I/O, tasks and channels to the outside)";

impl Wake for Scope {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    /// Durable promises and plumbing inside the run wake it only during its own turn.
    fn wake_by_ref(self: &Arc<Self>) {
        match self.is_in_turn() {
            true => self.is_woken.store(true, Ordering::Relaxed),
            false => self.report(NOT_DURABLE),
        }
    }
}

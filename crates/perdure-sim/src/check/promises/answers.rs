//! Each answer and notice must have been durably true, and an answer at some time since it was asked for.

use std::collections::BTreeSet;

use perdure_core::{Entry, Key, Millis, Snapshot, codec};
use perdure_engine::{Answer, Notice, OpenAsk, Refusal, Standing, Suspension, Tidings};

use super::Promises;
use super::view::{Phase, View};
use crate::coverage::Feat;

#[derive(Clone, Copy, Default)]
pub struct Asking {
    batches: u64,
    /// The earliest time that the clock has shown since.
    pub earliest: Millis,
}

/// The task that a request needs to be held, and at which version.
fn guard<'a>(key: &'a Key, ask: &'a OpenAsk) -> Option<(&'a Key, u64)> {
    match ask {
        OpenAsk::Create(_, fence) | OpenAsk::Settle(_, fence) => {
            fence.as_ref().map(|fence| (&fence.task, fence.version))
        }
        OpenAsk::Release(version)
        | OpenAsk::Fulfil(version, _)
        | OpenAsk::Suspend(Suspension { version, .. }) => Some((key, *version)),
        _ => None,
    }
}

impl Promises {
    pub fn ask(&mut self, key: &Key, ask: &OpenAsk) -> Asking {
        if let OpenAsk::Release(version) = ask {
            self.released.insert((key.clone(), *version));
        }
        Asking { batches: self.batches, earliest: Millis::MAX }
    }

    fn was(&self, key: &Key, asking: Asking, holds: impl Fn(&View) -> bool) -> bool {
        self.since(key, asking.batches).into_iter().flatten().any(holds)
    }

    pub fn check_answer(
        &mut self,
        key: &Key,
        ask: &OpenAsk,
        asking: Asking,
        answer: &Result<Answer, Refusal>,
    ) {
        let was_held = guard(key, ask)
            .is_none_or(|(task, version)| self.was(task, asking, |view| view.is_held_at(version)));
        let is_right = match answer {
            Ok(Answer::Promise(standing)) => was_held && self.allows(key, ask, asking, standing),
            Ok(Answer::Done) => self.was_done(key, ask, asking),
            Ok(_) => false,
            Err(Refusal::Unfit(_)) if !was_held => false,
            Err(refusal) => self.allows_refusal(key, ask, asking, refusal),
        };
        let states = || self.since(key, asking.batches);
        assert!(is_right, "{ask:?}\nwas answered with {answer:?}\nwhile {key} was {:?}", states());
    }

    fn allows(&mut self, key: &Key, ask: &OpenAsk, asking: Asking, standing: &Standing) -> bool {
        let Standing { promise, journal, .. } = standing;
        for entry in codec::sequence(journal) {
            if let Entry::Reported(_, promise) = entry.expect("the journal is readable") {
                let is_true = |view: &View| {
                    !view.is_pending() && view.promise.clone().for_callers() == *promise
                };
                assert!(self.ever(&promise.key).any(is_true), "{promise:?} is preloaded");
                self.coverage.add(Feat::PreloadedPromise, 1);
            }
        }
        let task = standing.task.as_ref().map(|task| Phase::of(promise, task));
        let mut views = self.since(key, asking.batches).into_iter().flatten();
        let Some(view) = views.rfind(|view| view.promise == *promise && view.task == task) else {
            return false;
        };
        let (life, is_pending) = ((key.clone(), view.incarnation), view.is_pending());
        match ask {
            OpenAsk::Inspect => true,
            _ if is_pending && asking.earliest >= promise.terms.deadline => false,
            OpenAsk::Get | OpenAsk::Create(..) => true,
            OpenAsk::Settle(..) => !is_pending,
            OpenAsk::Fulfil(_, given) => promise.settlement.as_ref().is_some_and(|settled| {
                (&settled.outcome, &settled.wrapping) == (&given.outcome, &given.wrapping)
            }),
            OpenAsk::Listen(address) => {
                !is_pending || self.listeners.get(&life).is_some_and(|all| all.contains(address))
            }
            OpenAsk::Callback(task) => self.was(task, asking, |view| view.task.is_some()),
            OpenAsk::CreateAndAcquire(..) if !is_pending => task.is_some(),
            OpenAsk::Acquire(version, _) if view.version() != version + 1 => false,
            OpenAsk::Acquire(_, lease) | OpenAsk::CreateAndAcquire(_, lease) => {
                let (version, is_own) = (view.version(), view.is(&Phase::Acquired(lease.clone())));
                is_own && self.granted.insert((life.0, life.1, version))
            }
            OpenAsk::Suspend(Suspension { version, awaited, .. }) => {
                view.is_held_at(*version)
                    && awaited.iter().any(|key| self.was(key, asking, |view| !view.is_pending()))
            }
            _ => false,
        }
    }

    fn was_done(&self, key: &Key, ask: &OpenAsk, asking: Asking) -> bool {
        let views = self.since(key, asking.batches);
        let went = |is_step: &dyn Fn(&View, &View) -> bool| {
            views
                .array_windows()
                .any(|[old, new]| old.zip(*new).is_some_and(|(a, b)| is_step(a, b)))
        };
        match ask {
            OpenAsk::Release(version) => {
                went(&|old, new| old.is_held_at(*version) && new.is(&Phase::Pending))
            }
            OpenAsk::Suspend(Suspension { version, awaited, .. }) => {
                went(&|old, new| old.is_held_at(*version) && new.is(&Phase::Suspended))
                    && awaited.iter().all(|key| self.was(key, asking, View::is_pending))
            }
            OpenAsk::Halt => self.was(key, asking, |view| view.is(&Phase::Halted)),
            OpenAsk::Continue => {
                went(&|old, new| old.is(&Phase::Halted) && new.is_pending() && new != old)
            }
            _ => false,
        }
    }

    fn allows_refusal(&self, key: &Key, ask: &OpenAsk, asking: Asking, refusal: &Refusal) -> bool {
        let was_absent = |key: &Key| self.since(key, asking.batches).contains(&None);
        let had_no_task = |key: &Key| self.was(key, asking, |view| view.task.is_none());
        let task_was = |key: &Key, holds: &dyn Fn(&View) -> bool| {
            self.was(key, asking, |view| view.task.is_some() && holds(view))
        };
        match (refusal, ask, guard(key, ask)) {
            (Refusal::Storage(_) | Refusal::Closed, ..) => true,
            (Refusal::NotFound, _, Some((task, _))) => was_absent(task) || had_no_task(task),
            (Refusal::NotFound, OpenAsk::Create(..) | OpenAsk::CreateAndAcquire(..), _) => false,
            (Refusal::NotFound, OpenAsk::Acquire(..) | OpenAsk::Halt | OpenAsk::Continue, _) => {
                was_absent(key) || had_no_task(key)
            }
            (Refusal::NotFound, ..) | (Refusal::Unfit(_), OpenAsk::Settle(..), Some(_)) => {
                was_absent(key)
            }
            (Refusal::Unfit(_), OpenAsk::Suspend(Suspension { awaited, .. }), _) => {
                awaited.iter().any(was_absent)
            }
            (Refusal::Unfit(_), OpenAsk::Callback(task), _) => {
                was_absent(task) || had_no_task(task)
            }
            (Refusal::Unfit(_), OpenAsk::CreateAndAcquire(..), _) => had_no_task(key),
            // An earlier run of the task's id has left this one unfinished.
            (Refusal::Conflict(why), OpenAsk::Create(..), Some((task, _)))
                if why.contains("earlier run") =>
            {
                let lives: BTreeSet<_> = self.ever(task).map(|view| view.incarnation).collect();
                lives.len() > 1 && key.shares_root(task) && task_was(key, &View::is_pending)
            }
            (Refusal::Conflict(_), _, Some((task, version))) => {
                task_was(task, &|view| !view.is_held_at(version))
            }
            (Refusal::Conflict(_), ask, _) => task_was(key, &|view| match ask {
                OpenAsk::Acquire(version, _) => !view.is_at(&Phase::Pending, *version),
                OpenAsk::CreateAndAcquire(..) => view.is_pending() && !view.is(&Phase::Pending),
                OpenAsk::Halt => !view.is_pending(),
                OpenAsk::Continue => !view.is(&Phase::Halted),
                _ => false,
            }),
            _ => false,
        }
    }

    fn settled_as(&self, promise: &Snapshot) -> Option<&View> {
        self.ever(&promise.key).find(|view| !view.is_pending() && view.promise == *promise)
    }

    pub fn check_notice(&mut self, notice @ Notice { to, tidings }: &Notice) {
        let is_right = match tidings {
            Tidings::Offer(task, version) => self.ever(task).any(|view| {
                let terms = &view.promise.terms;
                view.is_at(&Phase::Pending, *version)
                    && terms.target.as_ref() == Some(to)
                    && (*version > 0 || terms.not_before <= Some(self.clock.high))
            }),
            Tidings::Settled(promise) => self.settled_as(promise).is_some_and(|view| {
                let listeners = self.listeners.get(&(promise.key.clone(), view.incarnation));
                listeners.is_some_and(|all| all.contains(to))
            }),
        };
        assert!(is_right, "{notice:?} is not durable, or was not asked for");
        if let Tidings::Settled(promise) = tidings {
            self.duties.untold.remove(&(promise.key.clone(), to.clone()));
        }
    }
}

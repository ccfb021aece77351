use minicbor::{Decode, Encode};

use super::Changed;
use crate::{
    Asker, Beginning, Effect, Failure, FailureKind, Incarnation, Key, Options, Partition, Payload,
    PromiseRef, Run, WHOLE_RUN, after,
};

/// A run begins under a new id.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Start {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub incarnation: Incarnation,
    #[n(2)]
    pub beginning: Beginning,
    /// The call that starts it, unless a client does.
    #[n(3)]
    pub parent: Option<Box<PromiseRef>>,
}

impl Start {
    pub(super) fn apply<'a, L: Default>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        let mut run = Run::new(self.incarnation, self.beginning);
        run.callers.extend(self.parent.as_deref().cloned());
        run.parent = self.parent;
        if run.open.is_some() {
            effects.extend(run.live_task().map(|_| Effect::Task(self.run.clone())));
            return Some(partition.create(self.run, run));
        }
        let Options { timeout, is_limited, .. } = *run.options();
        let start_at = run.options().start_time(run.started);
        if !(run.is_promise() || start_at.is_some() || is_limited) {
            run.offer_turn(&self.run, effects);
            return Some(partition.create(self.run, run));
        }
        run.extra_mut().is_unstarted = true;
        partition.create(self.run.clone(), run);
        partition.edit(&self.run, effects, |edit| {
            match start_at.or(timeout.map(|timeout| after(edit.run.started, timeout))) {
                Some(time) => edit.run.extra_mut().deadlines.insert(WHOLE_RUN, time),
                None if edit.run.is_promise() => {}
                None => edit.admit(),
            }
        })
    }
}

/// A call to a detached run is answered with its id, and any other with its outcome.
pub(super) fn start_or_attach<'a, L: Default>(
    partition: &'a mut Partition<L>,
    key: Key,
    beginning: Beginning,
    caller: PromiseRef,
    effects: &mut Vec<Effect>,
) -> Changed<'a, L> {
    let is_detached = Options::of(&beginning.options).is_detached;
    let existing = partition.runs.get(&key).filter(|_| !key.is_child()).map(|found| &found.run);
    let conflict = existing.and_then(|run| {
        let is_own_root = !is_detached && caller.run.shares_root(&key);
        run.conflict(&key, &beginning.function, Some(&beginning.input))
            .or_else(|| is_own_root.then(|| format!("run {key} would wait for its own result")))
    });
    let answer = match conflict {
        Some(conflict) => Some(Err(Failure::new(FailureKind::Conflict, conflict))),
        None if is_detached => {
            serde_json::to_vec(&key.id()).ok().map(|id| Ok(Payload::from(&id[..])))
        }
        None => existing.and_then(|run| run.outcome().cloned()),
    };
    let (is_new, incarnation) = (existing.is_none(), caller.child_incarnation());
    let caller = match answer {
        Some(answer) => {
            partition.head.answer(Asker::Run(caller), answer, effects);
            None
        }
        None => Some(caller),
    };
    if is_new {
        Start { run: key, incarnation, beginning, parent: caller.map(Box::new) }
            .apply(partition, effects)
    } else {
        let caller = caller?;
        partition.edit(&key, effects, |edit| edit.run.callers.push_back(caller))
    }
}

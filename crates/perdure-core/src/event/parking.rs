use minicbor::{Decode, Encode};

use super::Changed;
use crate::{CallId, Custody, Effect, Key, ParkCause, Partition, Pending};

/// The run stops for an operator. It keeps everything, and still records results that arrive.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Park {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub cause: ParkCause,
    #[n(2)]
    pub reason: String,
    /// The steps that have a permit and are under way, in order.
    #[n(3)]
    pub running: Vec<CallId>,
}

impl Park {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| edit.park(self.cause, self.reason, &self.running))
    }
}

/// A parked run is tried again, and a suspended one goes on.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Resume {
    #[n(0)]
    pub run: Key,
    /// Lets the calls recorded so far differ from the code in name and input.
    #[n(1)]
    pub accept_changes: bool,
    /// Whether a client asks. Else the engine has opened, and a suspended run stays so.
    #[n(2)]
    pub is_asked: bool,
}

impl Resume {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            let run = &mut *edit.run;
            if self.accept_changes {
                run.accepted = run.calls;
            }
            if self.is_asked && run.is_suspended() {
                run.extra_mut().is_suspended = false;
                edit.offer_task();
            }
            let run = &mut *edit.run;
            if run.parked.take().is_none() {
                return run.offer_turn(edit.key, edit.effects);
            }
            run.suspicion.counted = edit.head.crashes;
            run.suspicion.clear();
            run.offer_turn(edit.key, edit.effects);
            for call in run.pending.select(|call| matches!(call, Pending::Step(_))) {
                edit.run.pending.change_step(call, |step| {
                    if let Some(failing) = &mut step.failing {
                        (failing.since, failing.retry_at) = (None, None);
                    }
                });
                edit.offer_step(call);
            }
        })
    }
}

/// The run's work is about to be taken up again after a crash, or with permits after any restart.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Revived {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub death: Death,
}

/// What the work was lost with.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Death {
    /// The engine's process, which ran it.
    #[n(0)]
    Process,
    /// The engine's process, which ran none of it. That says nothing about the run.
    #[n(1)]
    Server,
    /// A worker. These steps have a permit and go on elsewhere, in order.
    #[n(2)]
    Worker(#[n(0)] Vec<CallId>),
}

impl Revived {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            let (has_crashed, victim, running) = match &self.death {
                Death::Process => {
                    (edit.run.suspicion.counted < edit.head.crashes, "the process", &[][..])
                }
                Death::Server => (false, "its worker", &[][..]),
                Death::Worker(running) => (true, "its worker", &running[..]),
            };
            edit.run.suspicion.count(edit.head.crashes, has_crashed);
            if edit.run.suspicion.is_convicted() {
                let run = &*edit.run;
                let step = run.pending.iter().find_map(|(call, p)| Some((call, p.ready_step()?)));
                let place = match step {
                    Some((call, step)) => format!("call {call}, step `{}`", step.name),
                    None => format!("function `{}`", run.function),
                };
                let reason = format!(
                    "it seems to kill {victim}, which died {} times in a row at {place}, \
                     {} of them while the other suspects were held back",
                    run.suspicion.crashes, run.suspicion.crashes_alone
                );
                edit.park(ParkCause::KillsProcess, reason, running);
            } else if !edit.run.suspicion.is_suspect() {
                // The attempts are over, and the limit may have changed. A suspect keeps its
                // permits, or its trial would end before its step began.
                if self.death == Death::Process {
                    let yielded = edit.yield_permits(&[]);
                    yielded.into_iter().for_each(|call| edit.offer_step(call));
                }
                edit.run.outstanding(edit.key, edit.effects);
            }
        })
    }
}

/// The worker that the run was thought to have killed is alive.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Acquitted {
    #[n(0)]
    pub run: Key,
}

impl Acquitted {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| edit.run.suspicion.clear())
    }
}

/// A suspect begins or ends its time apart from the other suspects.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Trial {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub custody: Custody,
}

impl Trial {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| {
            if edit.run.suspicion.is_suspect() {
                edit.run.suspicion.custody = self.custody;
            }
            if self.custody != Custody::Free {
                edit.run.outstanding(edit.key, edit.effects);
            }
        })
    }
}

use minicbor::{Decode, Encode};

use super::edit::Edit;
use super::{Changed, Start};
use crate::{Delivery, Effect, Failure, FailureKind, Message, Partition, PartitionId, PromiseRef};

/// A message arrives. It takes effect only if it is the next one of its channel.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Received {
    #[n(0)]
    pub from: PartitionId,
    #[n(1)]
    pub sequence: u64,
    #[n(2)]
    pub message: Box<Message>,
}

impl Received {
    pub(super) fn apply<'a, L: Default>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        if !partition.head.channels.accept(self.from, self.sequence) {
            return None;
        }
        match *self.message {
            Message::Start { run, function, input, time, caller } => {
                let incarnation = caller.child_incarnation();
                let start = Start { run, incarnation, function, input, time };
                start_or_attach(partition, start, caller, effects)
            }
            Message::Settle { promise, outcome } => partition.edit(&promise.run, effects, |edit| {
                if edit.run.incarnation == promise.incarnation {
                    edit.settle(promise.call, outcome);
                }
            }),
            Message::Cancel { run, caller } => {
                partition.edit(&run, effects, |edit| withdraw(edit, caller))
            }
        }
    }
}

fn start_or_attach<'a, L: Default>(
    partition: &'a mut Partition<L>,
    start: Start,
    caller: PromiseRef,
    effects: &mut Vec<Effect>,
) -> Changed<'a, L> {
    let Some(existing) = partition.runs.get(&start.run).filter(|_| !start.run.is_child()) else {
        return start.apply(partition, Some(caller), effects);
    };
    let own_root = caller.run.is_within(&start.run);
    let conflict = existing
        .run
        .conflict(&start.run, &start.function, &start.input)
        .or_else(|| own_root.then(|| format!("run {} would wait for its own result", start.run)));
    let outcome = match (conflict, existing.run.outcome()) {
        (Some(conflict), _) => Err(Failure::new(FailureKind::Conflict, conflict)),
        (None, Some(outcome)) => outcome.clone(),
        (None, None) => {
            return partition.edit(&start.run, effects, |edit| edit.run.callers.push(caller));
        }
    };
    partition.head.send(Message::Settle { promise: caller, outcome }, effects);
    None
}

/// A run is cancelled only by the call that started it, and only if no other call waits for it.
fn withdraw(edit: &mut Edit<'_>, caller: PromiseRef) {
    let Some(index) = edit.run.callers.iter().position(|known| *known == caller) else { return };
    if edit.run.callers.len() > 1 || edit.run.parent.as_deref() != Some(&caller) {
        edit.run.callers.remove(index);
        edit.send(Message::Settle { promise: caller, outcome: Err(Failure::cancelled()) });
    } else if edit.run.returned.is_none() {
        edit.deliver(Delivery::Cancel);
    } else {
        edit.cancel_all();
    }
}

/// Partition `to` has durably received the first `count` messages sent to it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Acknowledged {
    #[n(0)]
    pub to: PartitionId,
    #[n(1)]
    pub count: u64,
}

impl Acknowledged {
    pub(super) fn apply<L>(self, partition: &mut Partition<L>) -> Changed<'_, L> {
        partition.head.channels.acknowledge(self.to, self.count);
        None
    }
}

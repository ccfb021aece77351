use minicbor::{Decode, Encode};

use super::Changed;
use super::edit::Edit;
use crate::{
    Call, CallId, Delivery, Effect, Entry, Failure, Key, Message, Millis, Outcome, Partition,
    Payload, Pending, PendingStep,
};

/// One activation of a run: what it consumed and what it produced commit together.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Turn {
    #[n(0)]
    pub run: Key,
    /// How many turns the run had taken before this one.
    #[n(1)]
    pub number: u64,
    /// The wall clock, which sleeps count from even when it is behind the run's own time.
    #[n(2)]
    pub time: Millis,
    #[n(3)]
    pub consumed: u32,
    #[n(4)]
    pub calls: Vec<Call>,
    /// In ascending order.
    #[n(5)]
    pub cancels: Vec<CallId>,
    #[n(6)]
    pub returned: Option<Outcome>,
}

impl Turn {
    #[inline]
    pub fn payloads(&self) -> impl Iterator<Item = &Payload> {
        self.calls.iter().filter_map(Call::input).chain(self.returned.iter().flatten())
    }

    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        let Self { run, number, time, consumed, calls, cancels, returned } = self;
        partition.edit(&run, effects, |edit| {
            let consumed = consumed as usize;
            if number != edit.run.turns || !edit.run.wants_turn() || consumed > edit.run.inbox.len()
            {
                return;
            }
            begin(edit, time, consumed);
            for call in calls {
                let cancelled = cancels.binary_search(&edit.run.calls).is_ok();
                make(edit, call, time, cancelled);
            }
            for call in cancels {
                edit.run.journal.push(&Entry::Cancelled(call));
                edit.cancel(call);
            }
            match returned {
                Some(outcome) => end(edit, outcome),
                None => edit.run.offer_turn(edit.key, edit.effects),
            }
        })
    }
}

fn begin(edit: &mut Edit<'_>, time: Millis, consumed: usize) {
    let run = &mut *edit.run;
    if !run.pending.has_ready_steps() {
        run.suspicion.clear();
    }
    run.turns += 1;
    run.consumed += consumed as u64;
    run.now = run.now.max(time);
    run.journal.push(&Entry::Turn(run.now));
    for delivery in run.inbox.drain(..consumed) {
        run.journal.push(&Entry::Delivered(delivery));
    }
}

fn make(edit: &mut Edit<'_>, call: Call, time: Millis, cancelled: bool) {
    let id = edit.run.calls;
    edit.run.calls += 1;
    let entry = Entry::Called(call);
    edit.run.journal.push(&entry);
    let Entry::Called(call) = entry else { unreachable!() };
    if cancelled {
        return edit.deliver(Delivery::Settled(id, Err(Failure::cancelled())));
    }
    let pending = match call {
        Call::Step { name, input, speculative, retry } => {
            edit.effects.push(Effect::Step { run: edit.key.clone(), call: id, speculative });
            Pending::Step(PendingStep { name, input, speculative, cancelled, retry, failing: None })
        }
        Call::Function { name: function, input, id: own_id } => {
            edit.run.has_children |= own_id.is_none();
            let run = match own_id {
                Some(own_id) => edit.key.sibling(own_id.as_bytes()),
                None => edit.key.child(id),
            };
            let caller = edit.promise(id);
            edit.send(Message::Start { run: run.clone(), function, input, time, caller });
            Pending::Child { run, cancelled }
        }
        // `time` was rounded down, and a sleep must never be short.
        Call::Sleep { duration } => {
            Pending::Sleep { until: time.saturating_add(duration).saturating_add(duration.min(1)) }
        }
    };
    edit.run.pending.insert(id, pending);
}

/// Steps and children go on until they settle; sleeps that nobody can await are dropped.
fn end(edit: &mut Edit<'_>, outcome: Outcome) {
    let run = &mut *edit.run;
    run.returned = Some(outcome);
    let missed_cancel = run.inbox.contains(&Delivery::Cancel);
    for delivery in run.inbox.drain(..) {
        run.journal.push(&Entry::Delivered(delivery));
    }
    for sleep in run.pending.select(|pending| matches!(pending, Pending::Sleep { .. })) {
        run.pending.remove(sleep);
    }
    if missed_cancel {
        edit.cancel_all();
    }
}

use minicbor::{Decode, Encode};

use super::Changed;
use super::edit::Edit;
use crate::{
    Call, CallId, Delivery, Effect, Entry, Key, Millis, Outcome, Partition, Payload, Pending, Text,
    Topic,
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
    #[n(7)]
    pub notes: Option<Box<Notes>>,
    /// The clock as the function saw it, if that was not `time`.
    #[n(8)]
    pub seen: Option<Millis>,
}

/// What few turns produce.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Notes {
    /// The calls that were posted a value of the wrong type, in the order of the inbox, and why.
    #[n(0)]
    pub refused: Vec<(CallId, String)>,
    /// Signals that were given to calls that the function let go of.
    #[n(1)]
    pub unread: Vec<(Topic, Payload)>,
    #[n(2)]
    pub patches: Vec<(Text, CallId)>,
    #[n(3)]
    pub progress: Option<Payload>,
    /// The run continues as new with this version, and what it returned is the input.
    #[n(4)]
    pub continues: Option<u32>,
}

impl Turn {
    #[inline]
    pub(super) fn payloads(&self) -> impl Iterator<Item = &Payload> {
        self.calls.iter().filter_map(Call::input).chain(self.returned.iter().flatten())
    }

    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        let Self { run, number, time, consumed, calls, cancels, returned, notes, seen } = self;
        partition.edit(&run, effects, |edit| {
            if !edit.run.fits_turn(number, consumed) {
                return;
            }
            let refused = notes.as_ref().map_or(&[][..], |notes| &notes.refused);
            begin(edit, seen.unwrap_or(time), consumed, refused, &cancels);
            let continues = notes.as_ref().and_then(|notes| notes.continues);
            if notes.is_some() || (edit.run.extra.is_some() && !cancels.is_empty()) {
                take_notes(edit, *notes.unwrap_or_default(), &cancels);
            }
            let mut round = None;
            for call in calls {
                let cancelled = cancels.binary_search(&edit.run.calls).is_ok();
                round = edit.make(call, time, cancelled).or(round);
            }
            for call in cancels {
                edit.run.journal.push(&Entry::Cancelled(call));
                edit.cancel(call);
            }
            round.into_iter().for_each(|round| edit.begin_round(round));
            match returned {
                Some(outcome) => edit.end(outcome, continues),
                None => edit.run.offer_turn(edit.key, edit.effects),
            }
        })
    }
}

#[inline]
fn begin(
    edit: &mut Edit<'_>,
    time: Millis,
    consumed: u32,
    refused: &[(CallId, String)],
    cancels: &[CallId],
) {
    let run = &mut *edit.run;
    if !run.pending.has_ready_steps() {
        run.suspicion.clear();
    }
    run.turns += 1;
    run.consumed += u64::from(consumed);
    run.now = run.now.max(time);
    run.journal.push(&Entry::Turn(run.now));
    let mut refused = refused.iter().peekable();
    for _ in 0..consumed {
        match edit.run.inbox.pop_front() {
            Some(Delivery::Posted(posted)) => {
                match refused.next_if(|(call, _)| *call == posted.call) {
                    Some((_, why)) => edit.on_refused(*posted, why),
                    None => {
                        let is_let_go = cancels.binary_search(&posted.call).is_ok();
                        edit.on_taken(*posted, is_let_go)
                    }
                }
            }
            Some(delivery) => edit.run.journal.push(&Entry::Delivered(delivery)),
            None => {}
        }
    }
}

/// Signals come back before the new calls are made, so that those get them in order.
#[cold]
fn take_notes(edit: &mut Edit<'_>, notes: Notes, cancels: &[CallId]) {
    let Notes { unread, patches, progress, .. } = notes;
    for &call in cancels {
        if matches!(edit.run.pending.get(call), Some(Pending::Receive(_))) {
            edit.cancel(call);
        }
    }
    edit.take_back(|call| cancels.binary_search(&call).is_ok(), unread);
    let extra = edit.run.extra_mut();
    extra.patches.extend(patches);
    if let Some(progress) = progress {
        extra.progress = Some((edit.head.position, progress));
    }
}

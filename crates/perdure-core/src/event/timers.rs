use minicbor::{Decode, Encode};

use super::Changed;
use super::edit::Edit;
use crate::{
    CallId, Delivery, Effect, Failure, FailureKind, Key, Kind, Millis, Partition, Payload, Pending,
    WHOLE_RUN,
};

/// The clock has reached `time`: sleeps end, retries begin, calls time out and gates open.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct TimersFired {
    #[n(0)]
    pub run: Key,
    #[n(1)]
    pub time: Millis,
}

impl TimersFired {
    pub(super) fn apply<'a, L>(
        self,
        partition: &'a mut Partition<L>,
        effects: &mut Vec<Effect>,
    ) -> Changed<'a, L> {
        partition.edit(&self.run, effects, |edit| match self.run.kind() {
            Kind::Run => {
                edit.date_open(self.time);
                wake_run(edit, self.time)
            }
            Kind::Entity | Kind::Schedule => edit.wake_entity(self.time),
            Kind::Gate => edit.open_gate(self.time),
        })
    }
}

fn wake_run(edit: &mut Edit<'_>, time: Millis) {
    loop {
        let timer = edit.run.pending.first_timer().map(|(due, call)| (due, false, call));
        let deadline = edit.run.first_deadline().map(|(due, call)| (due, true, call));
        match timer.into_iter().chain(deadline).min().filter(|(due, ..)| *due <= time) {
            None => return,
            Some((_, true, call)) => time_out(edit, call),
            Some((_, false, call)) => match edit.run.pending.get(call) {
                Some(Pending::Step(_)) => {
                    edit.run.pending.change_step(call, |step| {
                        step.failing.iter_mut().for_each(|failing| failing.retry_at = None)
                    });
                    edit.offer_step(call);
                }
                _ => edit.settle(call, Ok(Payload::null())),
            },
        }
    }
}

/// The caller hears at once. A child or an operation is cancelled, and stays pending until it ends.
fn time_out(edit: &mut Edit<'_>, call: CallId) {
    edit.run.extra_mut().deadlines.remove(call);
    let timed_out =
        |what: String| Err(Failure::new(FailureKind::TimedOut, format!("{what} timed out")));
    let what = match edit.run.pending.get(call) {
        None if call != WHOLE_RUN => return,
        None if edit.run.is_promise() => {
            return edit.end(timed_out(format!("promise {}", edit.key)), None);
        }
        None => return edit.admit(),
        Some(Pending::Receive(topic)) if topic.is_promise => {
            // Whoever resolves it now must learn that it is too late.
            let topic = topic.clone();
            edit.run.extra_mut().mail.keep(&topic, timed_out(topic.to_string()), false);
            return edit.serve(&topic);
        }
        Some(Pending::Receive(topic)) => format!("the wait for {topic}"),
        Some(Pending::Step(step)) => format!("step `{}`", step.name),
        Some(Pending::Remote { to, .. }) => format!("the call to {to}"),
        Some(Pending::Lock | Pending::Sleep { .. }) => "the wait for a lock".into(),
    };
    edit.deliver(Delivery::Settled(call, timed_out(what)));
    match edit.run.pending.get(call) {
        Some(Pending::Remote { .. }) => edit.cancel(call),
        _ => edit.abandon(call),
    }
}

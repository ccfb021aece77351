use minicbor::{Decode, Encode};

use super::Changed;
use crate::{Delivery, Effect, Key, Millis, Partition, Payload, Pending};

/// The clock has reached `time`: the run's due sleeps end, and its due retries begin.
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
        partition.edit(&self.run, effects, |edit| {
            while let Some((due, call)) = edit.run.pending.first_timer()
                && due <= self.time
            {
                if let Some(Pending::Step(mut step)) = edit.run.pending.remove(call) {
                    step.failing.iter_mut().for_each(|failing| failing.retry_at = None);
                    let speculative = step.speculative;
                    edit.effects.push(Effect::Step { run: self.run.clone(), call, speculative });
                    edit.run.pending.insert(call, Pending::Step(step));
                } else {
                    edit.deliver(Delivery::Settled(call, Ok(Payload::from(&b"null"[..]))));
                }
            }
        })
    }
}

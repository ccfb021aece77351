//! What each kind of call sets going.

use super::edit::Edit;
use crate::{
    Beginning, Call, CallId, Content, Delivery, Entry, Failure, Key, Kind, Millis, Operation,
    Options, Pending, PendingStep, Round, after,
};

impl Edit<'_> {
    /// A round is returned, as it begins only once the whole turn is in the journal.
    #[inline]
    pub fn make(&mut self, call: Call, time: Millis, cancelled: bool) -> Option<(CallId, Round)> {
        let id = self.run.calls;
        self.run.calls += 1;
        let entry = Entry::Called(call);
        self.run.journal.push(&entry);
        let Entry::Called(mut call) = entry else { unreachable!() };
        if cancelled {
            self.deliver(Delivery::Settled(id, Err(Failure::withdrawn())));
            return None;
        }
        let timeout = call.options().and_then(|options| options.as_mut()?.timeout.take());
        if let Some(timeout) = timeout {
            self.run.extra_mut().deadlines.insert(id, after(time, timeout));
        }
        match call {
            Call::Step { name, input, speculative, mut options } => {
                Options::inherit(&mut options, self.run.options());
                let step = PendingStep::new(name, input, speculative, options);
                self.run.pending.insert(id, Pending::Step(step));
                self.offer_step(id);
            }
            Call::Function { name: function, input, id: own_id, mut options } => {
                Options::inherit(&mut options, self.run.options());
                let to = match own_id {
                    Some(own_id)
                        if Options::of(&options).terms.is_some()
                            && let Ok(key) =
                                Key::rooted(self.key.namespace(), &own_id.to_string()) =>
                    {
                        key
                    }
                    Some(own_id) => self.key.relative(Kind::Run, own_id.as_bytes()),
                    // It may outlive this run, whose id may then be used again.
                    None if Options::of(&options).is_detached => {
                        let own_id = format!("{:032x}", self.promise(id).identity());
                        self.key.relative(Kind::Run, own_id.as_bytes())
                    }
                    None => self.key.child(id),
                };
                self.run.has_children |= to.is_child();
                self.ask(id, to, Content::Start(Beginning { function, input, time, options }));
            }
            Call::Sleep { duration } => {
                self.run.pending.insert(id, Pending::Sleep { until: after(time, duration) });
            }
            Call::SleepUntil { time: until } => {
                self.run.pending.insert(id, Pending::Sleep { until })
            }
            Call::Operation { entity, method, input, is_call, under, options } => {
                let not_before = Options::of(&options).start_time(time);
                let operation =
                    Operation { is_call, under, not_before, ..Operation::signal(method, input) };
                match is_call {
                    true => self.ask(id, entity, Content::Operate(operation.into())),
                    false => self.send(id, entity, Content::Operate(operation.into())),
                }
            }
            Call::Lock { entities, options } => {
                self.run.pending.insert(id, Pending::Lock);
                self.claim(id, entities, Options::of(&options));
            }
            Call::Receive { topic, .. } => self.receive(id, topic, None),
            Call::Post { run, topic, input, .. } => {
                self.ask(id, run, Content::Post(topic, Ok(input)))
            }
            Call::Renew(names) => {
                names.into_iter().for_each(|name| self.run.extra_mut().mail.renew(name))
            }
            Call::Round(round) => return Some((id, round)),
        }
        None
    }

    fn ask(&mut self, call: CallId, to: Key, content: Content) {
        self.run.pending.insert(call, Pending::Remote { to: to.clone(), cancelled: false });
        self.send(call, to, content);
    }

    pub fn begin_round(&mut self, (call, Round { state, folds, randoms }): (CallId, Round)) {
        if folds {
            self.run.journal.fold();
            self.run.journal.push(&Entry::Folded { round: call, calls: self.run.calls, randoms });
        } else {
            self.run.journal.mark();
        }
        self.deliver(Delivery::Settled(call, Ok(state)));
    }
}

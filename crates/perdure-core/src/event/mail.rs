//! Signals and named promises, at the run that is sent them.

use super::edit::Edit;
use crate::limits::{MAX_BACKLOG, MAX_BACKLOG_BYTES};
use crate::{
    Asker, CallId, Delivery, Entry, Failure, FailureKind, Key, Mail, Millis, Outcome, Payload,
    Pending, Posted, Run, Topic,
};

/// Why the run cannot take a signal or a promise's outcome, if it cannot.
pub(super) fn refusal(key: &Key, run: &Run, topic: &Topic) -> Option<Box<Failure>> {
    let conflict = |message: String| Some(Failure::new(FailureKind::Conflict, message));
    let settled = |what: String, outcome: &Outcome| match outcome {
        Ok(value) => conflict(format!("{what} was already resolved, with {value}")),
        Err(failure) => conflict(format!("{what} has already ended: {}", failure.message)),
    };
    let mail = run.extra.as_ref().map(|extra| &extra.mail);
    let is_promise = run.is_promise() || run.open.is_some();
    if is_promise != topic.name.as_bytes().is_empty() {
        conflict(match is_promise {
            true => format!("{key} is a standalone promise, and has no {topic}"),
            false => format!("{key} is a run of `{}`, and no standalone promise", run.function),
        })
    } else if is_promise {
        settled(format!("promise {key}"), run.returned.as_ref()?)
    } else if let Some(first) = mail.and_then(|mail| mail.first(topic)).filter(|_| topic.is_promise)
    {
        settled(format!("{topic} of run {key}"), first)
    } else if run.is_delegated() {
        conflict(format!(
            "run {key} has gone to a worker of the Resonate protocol, which cannot take the {topic}"
        ))
    } else if run.has_ended() {
        conflict(format!("run {key} has finished, so it cannot take the {topic}"))
    } else {
        let is_full =
            mail.is_some_and(|mail| mail.count >= MAX_BACKLOG || mail.bytes >= MAX_BACKLOG_BYTES);
        is_full.then(|| Failure::backlog(format_args!("run {key}")))
    }
}

impl Edit<'_> {
    fn mail(&mut self) -> &mut Mail {
        &mut self.run.extra_mut().mail
    }

    /// If the function is waiting for the value, the asker is answered once it has seen its type.
    pub fn post(&mut self, topic: &Topic, value: Outcome, asker: Asker, request: Option<u64>) {
        if self.run.is_promise() || self.run.open.is_some() {
            self.end(value, None);
            return self.answer(asker, Ok(Payload::null()));
        }
        self.mail().keep(topic, value, false);
        let before = self.run.inbox.len();
        self.serve(topic);
        let is_seen_soon = self.run.wants_turn();
        match self.run.inbox.get_mut(before) {
            Some(Delivery::Posted(posted)) if is_seen_soon => {
                (posted.asker, posted.request) = (asker, request)
            }
            _ => self.answer(asker, Ok(Payload::null())),
        }
    }

    pub fn receive(&mut self, call: CallId, topic: Topic, deadline: Option<Millis>) {
        self.mail().set_waiting(&topic, call, true);
        deadline.into_iter().for_each(|time| self.run.extra_mut().deadlines.insert(call, time));
        self.run.pending.insert(call, Pending::Receive(topic.clone()));
        self.serve(&topic);
    }

    pub fn serve(&mut self, topic: &Topic) {
        while let Some((call, value)) = self.mail().next_match(topic) {
            let deadline = self.run.extra_mut().deadlines.get(call);
            self.remove(call);
            let (topic, asker) = (topic.clone(), Asker::Nobody);
            let posted = Posted { call, topic, value, asker, request: None, deadline };
            self.deliver(Delivery::Posted(Box::new(posted)));
        }
    }

    pub fn on_taken(&mut self, Posted { call, topic, value, asker, .. }: Posted, is_let_go: bool) {
        if !is_let_go {
            self.mail().note_accepted(&topic);
        }
        self.run.journal.push(&Entry::Delivered(Delivery::Settled(call, value)));
        self.answer(asker, Ok(Payload::null()));
    }

    /// The value is of the wrong type. The call waits again.
    pub fn on_refused(&mut self, posted: Posted, why: &str) {
        let Posted { call, topic, value, asker, request, deadline } = posted;
        let message = format!("run {} refused a value for its {topic}: {why}", self.key);
        let refusal = Failure::new(FailureKind::Invalid, message);
        self.mail().last_refusal = Some(refusal.message.clone());
        self.run.extra_mut().requests.retain(|known| Some(*known) != request);
        self.answer(asker, Err(refusal.clone()));
        if self.mail().is_accepted(&topic) {
            // Another call has taken it as another type, so the promise cannot be opened again.
            return self.deliver(Delivery::Settled(call, Err(refusal)));
        } else if topic.is_promise && self.mail().first(&topic) == Some(&value) {
            self.mail().take(&topic);
        }
        self.run.journal.push(&Entry::Refused(topic.clone(), value));
        self.receive(call, topic, deadline);
    }

    /// Takes back the signals that were given to calls that the function has let go of: those that
    /// are still in the inbox, and before them those that it says it has not read.
    pub fn take_back(&mut self, is_let_go: impl Fn(CallId) -> bool, unread: Vec<(Topic, Payload)>) {
        let mut signals: Vec<_> =
            unread.into_iter().map(|(topic, value)| (topic, Ok(value))).collect();
        for delivery in &mut self.run.inbox {
            let Delivery::Posted(posted) = delivery else { continue };
            if is_let_go(posted.call) {
                let cancelled = Delivery::Settled(posted.call, Err(Failure::cancelled()));
                self.head.answer(
                    std::mem::take(&mut posted.asker),
                    Ok(Payload::null()),
                    self.effects,
                );
                signals.extend(
                    (!posted.topic.is_promise)
                        .then(|| (posted.topic.clone(), posted.value.clone())),
                );
                *delivery = cancelled;
            }
        }
        signals
            .iter()
            .rev()
            .for_each(|(topic, value)| self.mail().keep(topic, value.clone(), true));
        signals.iter().for_each(|(topic, _)| self.serve(topic));
    }

    /// The function returned just as these arrived, and their senders can still be told.
    pub fn turn_away_posts(&mut self) {
        for delivery in &mut self.run.inbox {
            let Delivery::Posted(posted) = delivery else { continue };
            if posted.asker != Asker::Nobody {
                let message = format!(
                    "run {} has finished, so it cannot take the {}",
                    self.key, posted.topic
                );
                let refusal = Failure::new(FailureKind::Conflict, message);
                self.head.answer(posted.asker.clone(), Err(refusal), self.effects);
                let extra = self.run.extra.get_or_insert_default();
                extra.requests.retain(|known| Some(*known) != posted.request);
                *delivery = Delivery::Settled(posted.call, Err(Failure::cancelled()));
            }
        }
    }

    /// No turn is coming, so nobody should wait for one. What they sent is kept.
    pub fn answer_waiting_clients(&mut self) {
        let mut parked = self.run.entity.as_ref().and_then(|_| self.parked_entity());
        parked
            .iter_mut()
            .for_each(|parked| parked.message += ". The call will run when it resumes");
        let mut errands = Vec::new();
        for delivery in &mut self.run.inbox {
            match delivery {
                Delivery::Posted(posted) => self.head.answer(
                    std::mem::take(&mut posted.asker),
                    Ok(Payload::null()),
                    self.effects,
                ),
                Delivery::Errand(errand) => errands.push(errand),
                _ => {}
            }
        }
        let (Some(parked), Some(entity)) = (parked, &mut self.run.entity) else { return };
        for errand in errands.into_iter().chain(entity.waiting_errands()) {
            if matches!(errand.asker, Asker::Client(_)) {
                self.head.answer(
                    std::mem::take(&mut errand.asker),
                    Err(parked.clone()),
                    self.effects,
                );
            }
        }
    }
}

//! Each durable change of an open promise must be one that the protocol allows.

use perdure_core::event::{Asked, Received, TaskChange};
use perdure_core::{Address, Content, Event, FailureKind, Key, Payload, Run, Settlement};

use super::Promises;
use super::view::{Phase, View};
use crate::coverage::Feat;
use crate::crowd::{self, Mark, SCHEDULED_PREFIX, SCHEDULED_TIMEOUT};
use crate::workload::Plan;

/// What an event means in the protocol.
#[derive(Debug)]
pub enum Cause {
    Task(TaskChange),
    Listener(Address),
    Halt,
    Continue,
    Delegation,
    /// A promise that the task called has settled, or is missing.
    Report,
    Other,
}

impl Cause {
    pub fn of(event: &Event) -> Self {
        match event {
            Event::Tasked(tasked) => Self::Task(tasked.change.clone()),
            Event::Listened(listened) => Self::Listener(listened.address.clone()),
            Event::Resume(resume) if resume.is_asked => Self::Continue,
            Event::Delegated(_) => Self::Delegation,
            Event::Asked(Asked { message, .. }) | Event::Received(Received { message, .. }) => {
                match message.content {
                    Content::Suspend => Self::Halt,
                    Content::Report(..) | Content::Settle(..) => Self::Report,
                    _ => Self::Other,
                }
            }
            _ => Self::Other,
        }
    }
}

impl Promises {
    /// Follows an event, which has left the run like this.
    pub(in crate::check) fn note(&mut self, key: &Key, run: &Run, cause: Cause) {
        let Some(new) = View::of(key, run) else { return };
        let old = self.view(key).cloned();
        match &old {
            Some(old) => self.check_change(old, &new, &cause),
            None => self.check_creation(&new),
        }
        self.note_duties(old.as_ref(), &new, cause);
        if old.as_ref() != Some(&new) {
            self.histories.entry(key.clone()).or_default().push((self.batches, Some(new)));
        }
    }

    fn check_creation(&mut self, new @ View { promise, .. }: &View) {
        let first = if promise.terms.is_timer { Phase::Suspended } else { Phase::Pending };
        assert_eq!(new.task, promise.terms.target.as_ref().map(|_| (first, 0)), "{new:?}");
        self.check_fence(&promise.terms.labels);
        if let Some(due) = promise.key.id().strip_prefix(SCHEDULED_PREFIX) {
            let times = due.parse().map(|due| (due, due + SCHEDULED_TIMEOUT));
            assert_eq!(times, Ok((promise.created, promise.terms.deadline)), "{new:?}");
            self.coverage.add(Feat::ScheduledPromise, 1);
        }
    }

    fn check_change(&mut self, old: &View, new: &View, cause: &Cause) {
        let mut expected = old.promise.clone();
        expected.settlement = expected.settlement.or(new.promise.settlement.clone());
        assert_eq!(new.promise, expected, "a promise has changed");
        if let Some(settlement) = new.promise.settlement.as_ref().filter(|_| old.is_pending()) {
            self.check_settlement(new, settlement);
        }
        let Some((phase, version)) = old.task.clone() else { return };
        // Nobody is offered a timer, or what a native worker does.
        let is_idle = old.promise.terms.is_timer || old.is_delegated;
        let offered = if is_idle { Phase::Suspended } else { Phase::Pending };
        let expected = match (cause, &phase) {
            _ if !new.is_pending() => (Phase::Fulfilled, version),
            (Cause::Task(TaskChange::Acquired(lease, _)), Phase::Pending) => {
                (Phase::Acquired(lease.clone()), version + 1)
            }
            (Cause::Task(TaskChange::Released), Phase::Acquired(_)) => (offered, version),
            (Cause::Task(TaskChange::Suspended(_)), Phase::Acquired(_))
            | (Cause::Delegation, Phase::Pending) => (Phase::Suspended, version),
            (
                Cause::Task(TaskChange::Called(_) | TaskChange::Follows(_) | TaskChange::WentOn),
                Phase::Acquired(_),
            )
            | (Cause::Task(TaskChange::Awaits(_)), _) => (phase, version),
            (Cause::Task(_) | Cause::Delegation, _) => panic!("{cause:?} happened to {old:?}"),
            (Cause::Halt, _) => (Phase::Halted, version),
            (Cause::Continue, Phase::Halted) => (offered, version),
            (Cause::Report, Phase::Suspended) if new.is(&offered) => (offered, version),
            _ => (phase, version),
        };
        assert_eq!(new.task, Some(expected), "{cause:?} happened to {old:?}");
    }

    fn check_settlement(
        &mut self,
        new: &View,
        Settlement { outcome, time, wrapping }: &Settlement,
    ) {
        let terms = &new.promise.terms;
        let is_timeout = match outcome {
            Ok(value) => terms.is_timer && **value == *b"null",
            Err(failure) => !terms.is_timer && failure.kind == FailureKind::TimedOut,
        };
        if is_timeout {
            let is_due = *time == terms.deadline && self.clock.high >= terms.deadline;
            return assert!(is_due, "it timed out at the wrong time: {new:?}");
        }
        let earliest = self.clock.earliest();
        assert!(
            (earliest..terms.deadline).contains(time),
            "it was settled too late, at {earliest} or after, or its time is wrong: {new:?}"
        );
        wrapping.iter().for_each(|mark| self.check_fence(mark));
        if let Ok(value) = outcome {
            let expected = Plan::of_input(&new.promise.input).value();
            assert_eq!(value.to_string(), expected.to_string(), "the result is wrong: {new:?}");
            let has_crossed =
                new.promise.input.starts_with(br#"{"func":"bridge""#) && new.is_delegated;
            self.coverage.add(Feat::CrossedBothWays, has_crossed.into());
        }
    }

    /// The log is in one order for all partitions, so the task is as it was at the write.
    fn check_fence(&self, mark: &Payload) {
        let Ok(Mark { fence: Some((task, version)), .. }) = serde_json::from_slice(mark) else {
            return;
        };
        let view = self.view(&crowd::key(&task));
        let is_held = |view: &View| {
            view.is_held_at(version) && self.clock.earliest() < view.promise.terms.deadline
        };
        assert!(view.is_some_and(is_held), "a write at version {version} got past {view:?}");
    }
}

//! The world beyond the engine. It remembers every attempt, through every crash.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{Manner, Place, Step};

#[derive(Default)]
pub struct Outside {
    /// Whether attempts of one call must agree, which `Pipelining::All` gives up.
    pub expects_repeats: bool,
    pub has_killers: bool,
    pub has_killed: bool,
    /// A step that panics is only retried, so a broken guarantee is kept here.
    pub complaint: Option<String>,
    /// The causes and the idempotency key of each call's first attempt.
    first_attempts: BTreeMap<u64, (u64, String)>,
    keys: BTreeSet<String>,
    /// The calls and numbers of the attempts that run at most once.
    once: BTreeSet<(Option<String>, u32)>,
    /// Each attempt returns a new token: its index here, where its call and its number are.
    attempts: Vec<(Place, u32)>,
    pub(super) now: Duration,
    /// The attempts that take time, each with when it is over.
    sleepers: Vec<(Duration, Waker)>,
}

impl Outside {
    pub fn new(expects_repeats: bool) -> Self {
        Self { expects_repeats, ..Self::default() }
    }

    pub(super) fn touch(
        &mut self,
        step: Step,
        place: Place,
        number: u32,
        key: Option<String>,
    ) -> u64 {
        if step.manner == Manner::AtMostOnce && !self.once.insert((key.clone(), number)) {
            self.complaint = Some(format!("attempt {number} of {key:?} ran twice"));
        }
        self.has_killed |= step.kills && self.has_killers;
        if let Some(key) = key.filter(|_| self.expects_repeats) {
            let attempt = (place.causes, key.clone());
            let is_new_key = self.keys.insert(key);
            match self.first_attempts.insert(place.label, attempt.clone()) {
                Some(first) if first != attempt => {
                    self.complaint =
                        Some(format!("attempts of one call differ: {first:?}, {attempt:?}"));
                }
                None if !is_new_key => {
                    self.complaint = Some(format!("two calls share {attempt:?}"))
                }
                _ => {}
            }
        }
        self.attempts.push((place, number));
        self.attempts.len() as u64 - 1
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
        self.sleepers
            .extract_if(.., |(until, _)| *until <= now)
            .for_each(|(_, waker)| waker.wake());
    }

    pub fn due(&self) -> Option<Duration> {
        self.sleepers.iter().map(|(until, _)| *until).min()
    }

    pub(super) fn poll_time(&mut self, until: Duration, context: &Context<'_>) -> Poll<()> {
        if until <= self.now {
            return Poll::Ready(());
        }
        self.sleepers.push((until, context.waker().clone()));
        Poll::Pending
    }

    /// The call whose attempt returned this token.
    pub fn origin(&self, token: u64) -> Option<Place> {
        self.attempts.get(token as usize).map(|(place, _)| *place)
    }

    pub fn attempt_number(&self, token: u64) -> u32 {
        self.attempts[token as usize].1
    }
}

//! The world beyond the engine. It remembers every attempt, through every crash.

use std::collections::{BTreeMap, BTreeSet};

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
    /// Each attempt returns a new token: its index here.
    attempts: Vec<Place>,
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
        self.attempts.push(place);
        self.attempts.len() as u64 - 1
    }

    /// The call whose attempt returned this token.
    pub fn origin(&self, token: u64) -> Option<Place> {
        self.attempts.get(token as usize).copied()
    }
}

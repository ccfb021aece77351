//! Lets users' tests skip time: when nothing else can happen, the clock moves to the next timer.

use perdure_core::Millis;

use super::Driver;
use crate::{Answer, Refusal, Reply};

pub enum Shift {
    /// Timers fire in order on the way.
    Pass(Millis),
    /// As if someone had set the machine's clock.
    JumpTo(Millis),
    /// The clock shows this time and no timer fires, until it is unpinned. [`Shift::Pass`] still fires them.
    Pin(Option<Millis>),
    /// Likewise no timer fires, and no notice leaves.
    Pause(bool),
}

#[derive(Default)]
pub(super) struct Skipping {
    pub offset: i64,
    pub pinned: Option<Millis>,
    pub unpinned: Millis,
    pub is_paused: bool,
    /// Those who wait until the engine has done all that is due by a time.
    targets: Vec<(Millis, Reply)>,
}

impl Skipping {
    #[inline]
    pub fn holds_timers(&self) -> bool {
        (self.is_paused || self.pinned.is_some()) && self.targets.is_empty()
    }

    pub fn refuse_all(&mut self, refusal: &Refusal) {
        self.targets.drain(..).for_each(|(_, reply)| drop(reply.send(Err(refusal.clone()))));
    }
}

impl Driver {
    pub(super) fn on_shift(&mut self, shift: Shift, reply: Reply) {
        let target = match shift {
            Shift::Pass(duration) => self.now.wall.saturating_add(duration),
            Shift::JumpTo(time) => {
                self.set_wall(time);
                time
            }
            Shift::Pin(time) => {
                (self.skipping.pinned, self.now.wall) =
                    (time, time.unwrap_or(self.skipping.unpinned));
                return drop(reply.send(Ok(Answer::Done)));
            }
            Shift::Pause(is_paused) => {
                self.skipping.is_paused = is_paused;
                self.resume_delivery();
                return drop(reply.send(Ok(Answer::Done)));
            }
        };
        match self.refusal_of_requests() {
            Some(refusal) => drop(reply.send(Err(refusal))),
            None => self.skipping.targets.push((target, reply)),
        }
    }

    fn set_wall(&mut self, time: Millis) {
        self.skipping.offset += time as i64 - self.now.wall as i64;
        self.note_clock(time);
        self.now.wall = time;
    }

    /// The wall clock, with the time that was skipped.
    pub fn wall(&self) -> Millis {
        self.now.wall
    }

    /// The time to move to, if the engine is at rest and somebody waits.
    pub(super) fn skip_target(&self) -> Option<Millis> {
        if (!self.settings.skips_time && self.skipping.targets.is_empty()) || !self.is_at_rest() {
            return None;
        }
        let timer = self.timers.first_due().into_iter().chain(self.open.first_due()).min();
        if timer.is_some_and(|due| due <= self.now.wall) {
            return None;
        }
        match self.skipping.targets.iter().map(|(target, _)| *target).min() {
            Some(target) => Some(timer.map_or(target, |due| due.min(target))),
            None => timer.filter(|_| self.replies.is_anyone_waiting()),
        }
    }

    fn is_at_rest(&self) -> bool {
        self.commits.is_settled()
            && self.steps.is_idle()
            && self.turns.is_idle()
            && self.intake.is_empty()
            && self.loading.len() == 0
            && !(self.has_messages()
                || self.has_open_work()
                || self.has_piece()
                || self.timers.is_scanning())
            && !(self.has_clocked_search() || self.clocks.wants_review)
    }

    pub(super) fn skip_time(&mut self) {
        let Some(time) = self.skip_target() else { return };
        if time > self.now.wall {
            return self.set_wall(time);
        }
        let now = self.now.wall;
        for (_, reply) in self.skipping.targets.extract_if(.., |(target, _)| *target <= now) {
            let _ = reply.send(Ok(Answer::Done));
        }
    }
}

//! A schedule is an entity, with an alarm and with news of the runs that it started.

use std::collections::VecDeque;

use jiff::Timestamp;
use perdure_core::{ANY_VERSION, Beginning, Content, Incarnation, Millis, Options};
use serde::{Deserialize, Serialize};

use super::{CatchUp, Overlap, PromiseSchedule, Schedule, Template};
use crate::{EntityContext, Error, Result};

/// The most runs that a schedule keeps waiting, and the most that it catches up on.
pub(super) const MAX_QUEUED: usize = 1000;
/// A time that is noticed later than this was missed.
const ON_TIME: Millis = 60_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Scheduler {
    pub(super) plan: Option<Plan>,
    pub(super) is_paused: bool,
    pub(super) next: Option<Millis>,
    pub(super) last: Option<Millis>,
    /// The latest time that was ever due, and how often the clock has gone back behind it.
    furthest: Millis,
    setbacks: u32,
    pub(super) active: Option<Active>,
    pub(super) queued: VecDeque<String>,
    pub(super) started: u64,
    pub(super) skipped: u64,
    /// How many starts of promises have not been answered.
    #[serde(default)]
    pub(super) starting: usize,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Plan {
    pub schedule: Schedule,
    pub function: String,
    pub input: String,
    pub anchor: Millis,
    pub template: Option<Template>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Active {
    pub id: String,
    caller: (Incarnation, u64),
}

#[perdure_macros::entity(name = "$schedule")]
impl Scheduler {
    pub fn set(
        &mut self,
        cx: &mut EntityContext,
        schedule: Schedule,
        function: String,
        input: String,
    ) -> Result<()> {
        if self.of_promises().is_some() {
            return Err(Error::new(
                "this id is that of a schedule of the Resonate protocol; delete that first",
            ));
        }
        let same_timing = self.plan.as_ref().filter(|old| old.schedule.timing == schedule.timing);
        let (anchor, is_new) =
            (same_timing.map_or(cx.now, |old| old.anchor), same_timing.is_none());
        self.plan = Some(Plan { schedule, function, input, anchor, template: None });
        if is_new { self.look_ahead(cx) } else { Ok(()) }
    }

    pub fn create(
        &mut self,
        cx: &mut EntityContext,
        schedule: Schedule,
        function: String,
        input: String,
        template: Template,
    ) -> Result<Option<PromiseSchedule>> {
        if self.plan.is_none() {
            self.plan =
                Some(Plan { schedule, function, input, anchor: cx.now, template: Some(template) });
            self.look_ahead(cx)?;
        }
        Ok(self.of_promises())
    }

    pub fn delete_if_of_promises(&mut self, cx: &mut EntityContext) -> bool {
        let is_of_promises = self.of_promises().is_some();
        (is_of_promises || self.plan.is_none()).then(|| cx.delete());
        is_of_promises
    }

    pub fn set_paused(&mut self, cx: &mut EntityContext, is_paused: bool) -> Result<bool> {
        if self.plan.is_none() {
            cx.delete();
        } else if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.look_ahead(cx)?;
            self.start_queued(cx);
        }
        Ok(self.plan.is_some())
    }

    pub fn alarm(&mut self, cx: &mut EntityContext) -> Result<()> {
        let (Some(plan), Some(next)) = (&self.plan, self.next) else {
            self.plan.is_none().then(|| cx.delete());
            return Ok(());
        };
        if plan.template.is_some() {
            return self.create_due_promises(cx);
        }
        let (calendar, now, Schedule { overlap, catch_up, .. }) =
            (plan.schedule.timing.calendar(plan.anchor)?, cx.now, &plan.schedule);
        let (overlap, catch_up) = (*overlap, *catch_up);
        let due = std::iter::successors(calendar.at_or_before(now), |time| {
            calendar.at_or_before(time.checked_sub(1)?)
        });
        let due = due.take_while(|time| {
            *time >= next && (catch_up != CatchUp::Skip || now - time <= ON_TIME)
        });
        let mut due: Vec<Millis> =
            due.take(if catch_up == CatchUp::All { MAX_QUEUED } else { 1 }).collect();
        self.setbacks += u32::from(now < next);
        if overlap == Overlap::Replace {
            due.truncate(1);
        }
        let is_busy = self.active.is_some();
        for time in due.into_iter().rev() {
            self.queue(cx, time, overlap, is_busy)?;
        }
        self.start_queued(cx);
        self.look_ahead(cx)
    }

    pub fn ended(&mut self, cx: &mut EntityContext, call: u64) {
        self.active.take_if(|active| active.caller.1 == call);
        self.plan.is_none().then(|| cx.delete());
        self.start_queued(cx);
        if self.starting > 0 {
            self.starting -= 1;
            cx.alarm = self.next;
        }
    }
}

impl Scheduler {
    /// The time that was due last is not due again when the clock has gone back over it.
    fn look_ahead(&mut self, cx: &mut EntityContext) -> Result<()> {
        let Some(plan) = self.plan.as_ref().filter(|_| !self.is_paused) else {
            self.next = None;
            return Ok(());
        };
        let calendar = plan.schedule.timing.calendar(plan.anchor)?;
        self.next = calendar.after(cx.now).and_then(|next| {
            if Some(next) == self.last { calendar.after(next) } else { Some(next) }
        });
        cx.alarm = self.next;
        Ok(())
    }

    fn queue(
        &mut self,
        cx: &mut EntityContext,
        time: Millis,
        overlap: Overlap,
        is_busy: bool,
    ) -> Result<()> {
        let stamp = Timestamp::from_millisecond(time as i64).map_err(Error::invalid)?;
        let again =
            if time <= self.furthest { format!("~{}", self.setbacks) } else { String::new() };
        (self.last, self.furthest) = (Some(time), self.furthest.max(time));
        if let Some(active) = self.active.as_ref().filter(|_| overlap == Overlap::Replace) {
            if self.queued.is_empty() {
                cx.tell_run(&active.id, active.caller, Content::Cancel);
            }
            self.skipped += self.queued.drain(..).count() as u64;
        }
        match (overlap == Overlap::Skip && is_busy) || self.queued.len() >= MAX_QUEUED {
            true => self.skipped += 1,
            false => self.queued.push_back(format!("{}@{stamp}{again}", cx.key())),
        }
        Ok(())
    }

    fn start_queued(&mut self, cx: &mut EntityContext) {
        let Some(Plan { schedule, function, input, .. }) =
            self.plan.as_ref().filter(|_| !self.is_paused)
        else {
            return;
        };
        let is_detached = schedule.overlap == Overlap::Allow;
        while (is_detached || self.active.is_none())
            && let Some(id) = self.queued.pop_front()
        {
            let tags = vec![format!("schedule:{}", cx.key())[..].into()];
            let tenant = schedule.tenant.as_deref().map(Into::into);
            let options = Some(Box::new(Options {
                is_detached,
                tags,
                tenant,
                version: Some(ANY_VERSION),
                ..Options::default()
            }));
            let beginning = Beginning {
                function: function[..].into(),
                input: input.as_bytes().into(),
                time: cx.now,
                options,
            };
            let caller = cx.new_caller();
            cx.tell_run(&id, caller, Content::Start(beginning));
            self.started += 1;
            if !is_detached {
                self.active = Some(Active { id, caller });
            }
        }
    }
}

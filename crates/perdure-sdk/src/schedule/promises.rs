//! Schedules that create open promises. They make up for every time that they missed.

use perdure_core::limits::MAX_BATCH_BYTES;
use perdure_core::{Beginning, Content, Key, Millis, Options, Terms, codec};
use serde::{Deserialize, Serialize};

use super::scheduler::{MAX_QUEUED, Plan};
use super::{CatchUp, Overlap, Schedule, Scheduler, check_schedule};
use crate::time::epoch_millis;
use crate::{Client, EntityContext, Error, ErrorKind, Result};

/// What a schedule's promises are made from, beside their function and input.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Template {
    id: String,
    timeout: Millis,
    tags: Vec<String>,
    /// Encoded, and then in hexadecimal.
    terms: String,
    /// What the protocol gives back of it. Opaque.
    record: String,
}

/// A schedule of open promises, as its protocol shows it.
#[derive(Serialize, Deserialize)]
pub struct PromiseSchedule {
    /// As its template was given it.
    pub record: String,
    /// When it was created.
    pub created: Millis,
    /// When it is next due.
    pub next: Option<Millis>,
    /// When it was last due.
    pub last: Option<Millis>,
}

impl Template {
    /// In an id, it stands for the time that is due.
    pub const TIME: &str = "{{.timestamp}}";
    /// In labels, it stands for the promise's id as a string of JSON. No JSON holds it.
    pub const ID: &str = "\0";

    /// The deadline of `options` is ignored, and each promise gets `timeout` from its time.
    pub fn new(id: String, timeout: Millis, options: &Options, record: String) -> Self {
        let tags = options.tags.iter().map(ToString::to_string).collect();
        Self { id, timeout, tags, terms: hex::encode(codec::encode(&options.terms)), record }
    }

    fn start(&self, cx: &mut EntityContext, plan: &Plan, time: Millis) -> Result<()> {
        let id = self.id.replace(Self::TIME, &time.to_string());
        let terms: Terms = codec::decode(&hex::decode(&self.terms)?)?;
        let labels =
            String::from_utf8_lossy(&terms.labels).replace(Self::ID, &serde_json::to_string(&id)?);
        let deadline = time.saturating_add(self.timeout).min(i64::MAX as Millis);
        let options = Options {
            is_detached: true,
            tags: self.tags.iter().map(|tag| tag[..].into()).collect(),
            terms: Some(Terms { deadline, labels: labels.as_bytes().into(), ..terms }.into()),
            ..Options::default()
        };
        let (function, input) = (plan.function[..].into(), plan.input.as_bytes().into());
        let beginning = Beginning { function, input, time, options: Some(Box::new(options)) };
        let (to, caller) = (Key::rooted(cx.namespace(), &id)?, cx.new_caller());
        cx.tell(to, caller, Content::Start(beginning));
        Ok(())
    }
}

impl Scheduler {
    pub(super) fn of_promises(&self) -> Option<PromiseSchedule> {
        let Plan { template, anchor, .. } = self.plan.as_ref()?;
        let record = template.as_ref()?.record.clone();
        Some(PromiseSchedule { record, created: *anchor, next: self.next, last: self.last })
    }

    /// If more are due than should be on their way together, the answers to those set the alarm again.
    pub(super) fn create_due_promises(&mut self, cx: &mut EntityContext) -> Result<()> {
        let Some(plan @ Plan { template: Some(template), .. }) = &self.plan else { return Ok(()) };
        let calendar = plan.schedule.timing.calendar(plan.anchor)?;
        // It is earlier if the clock has gone back. A promise that exists is not created again.
        self.next = self.next.into_iter().chain(calendar.after(cx.now)).min();
        let at_once =
            (MAX_BATCH_BYTES / (plan.input.len() + template.terms.len())).clamp(1, MAX_QUEUED);
        while let Some(time) = self.next.filter(|time| *time <= cx.now) {
            if self.starting >= at_once {
                return Ok(());
            }
            self.starting += 1;
            template.start(cx, plan, time)?;
            (self.last, self.next, self.started) =
                (Some(time), calendar.after(time), self.started + 1);
        }
        cx.alarm = self.next;
        Ok(())
    }
}

impl Client {
    /// Creates the schedule, unless it exists. The cron line is in UTC.
    #[doc(hidden)]
    pub async fn create_promise_schedule(
        &self,
        id: &str,
        cron: &str,
        Beginning { function, input, .. }: &Beginning,
        template: Template,
    ) -> Result<PromiseSchedule> {
        let schedule = Schedule::cron(cron, "UTC").overlap(Overlap::Allow).catch_up(CatchUp::All);
        check_schedule(id, &schedule, epoch_millis(self.now()))?;
        let input = String::from_utf8_lossy(input).into_owned();
        let create = Scheduler::entity(id).create(schedule, function.to_string(), input, template);
        let taken = || format!("the id {id:?} is that of a schedule of a Perdure function");
        self.ask(create).await?.ok_or_else(|| Error::of(ErrorKind::Conflict, taken()))
    }

    #[doc(hidden)]
    pub async fn promise_schedule(&self, id: &str) -> Result<Option<PromiseSchedule>> {
        let status = self.entity_status(&Scheduler::entity(id)).await?;
        Ok(status.state.and_then(|state| state.of_promises()))
    }

    /// Returns whether there was one.
    #[doc(hidden)]
    pub async fn delete_promise_schedule(&self, id: &str) -> Result<bool> {
        self.ask(Scheduler::entity(id).delete_if_of_promises()).await
    }
}

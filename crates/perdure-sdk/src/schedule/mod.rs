//! Runs that start again and again.

mod promises;
mod scheduler;
mod timing;

use std::time::{Duration, SystemTime};

use perdure_core::limits::MAX_ID_BYTES;
use perdure_core::{Kind, Millis, Payload};
use perdure_engine::moment;
use serde::{Deserialize, Serialize};

pub use self::promises::{PromiseSchedule, Template};
pub(crate) use self::scheduler::Scheduler;
pub use self::timing::Timing;
use crate::options::text;
use crate::time::{epoch_millis, millis};
use crate::{Client, Context, Error, ErrorKind, Function, Result};

/// A run's id is its schedule's, and then a time.
const MAX_SCHEDULE_ID_BYTES: usize = MAX_ID_BYTES - 64;

/// When a function is started, for [`Client::schedule`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
#[non_exhaustive]
pub struct Schedule {
    /// When it is due.
    pub timing: Timing,
    /// What happens when the last run has not finished.
    pub overlap: Overlap,
    /// What happens about missed times.
    pub catch_up: CatchUp,
    /// The tenant of its runs.
    pub tenant: Option<String>,
}

/// What a schedule does when it is due, and its last run has not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overlap {
    /// It starts none for that time.
    #[default]
    Skip,
    /// The new run starts after it. Up to 1,000 wait so.
    Queue,
    /// It is cancelled, and the new run starts once it has finished.
    Replace,
    /// Both run.
    Allow,
}

/// What a schedule does about the times that it missed while no engine ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CatchUp {
    /// It drops those that are over a minute ago.
    Skip,
    /// It starts one run, for the latest.
    #[default]
    Latest,
    /// It starts a run for each of the latest 1,000, in order.
    All,
}

/// Where a schedule stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its times and policies.
    pub schedule: Schedule,
    /// The name of the function that it starts.
    pub function: String,
    /// The input that it gives, as JSON.
    pub input: String,
    /// Whether it is paused.
    pub is_paused: bool,
    /// When it is next due.
    pub next: Option<SystemTime>,
    /// When it was last due.
    pub last: Option<SystemTime>,
    /// The id of its unfinished run, unless it allows overlaps.
    pub running: Option<String>,
    /// How many runs wait for that one.
    pub queued: usize,
    /// How many runs it has started.
    pub started: u64,
    /// How many times it started none because of an overlap.
    pub skipped: u64,
    /// Why it last failed to work out its times.
    pub last_error: Option<String>,
}

impl Schedule {
    /// By a cron line of five fields, with optional seconds first and a year last, in a zone such as
    /// `"Europe/Berlin"` or `"UTC"`.
    ///
    /// A fixed time that is skipped in spring is due when the clocks go forward, and one that happens
    /// twice in autumn is due the first time. With `*` or a step in the time, it follows the clock.
    pub fn cron(line: impl Into<String>, zone: impl Into<String>) -> Self {
        Self::new(Timing::Cron { line: line.into(), zone: zone.into() })
    }

    /// At this interval, first when one has passed.
    pub fn every(interval: Duration) -> Self {
        Self::new(Timing::Every(millis(interval)))
    }

    fn new(timing: Timing) -> Self {
        Self { timing, overlap: Overlap::default(), catch_up: CatchUp::default(), tenant: None }
    }

    /// Sets what happens when the last run has not finished.
    pub fn overlap(self, overlap: Overlap) -> Self {
        Self { overlap, ..self }
    }

    /// Sets what happens about missed times.
    pub fn catch_up(self, catch_up: CatchUp) -> Self {
        Self { catch_up, ..self }
    }

    /// Sets the [tenant](crate::Start::tenant) of its runs.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }
}

fn check_schedule(id: &str, schedule: &Schedule, now: Millis) -> Result<()> {
    schedule.tenant.as_deref().map(|tenant| text("tenant", tenant)).transpose()?;
    if id.len() > MAX_SCHEDULE_ID_BYTES {
        let length = id.len();
        return Err(Error::invalid(format_args!(
            "the schedule's id is {length} bytes long, and the limit is {MAX_SCHEDULE_ID_BYTES} bytes"
        )));
    } else if let (Timing::Cron { line, .. }, None) =
        (&schedule.timing, schedule.timing.calendar(now)?.after(now))
    {
        return Err(Error::invalid(format_args!("the cron line {line:?} is never due")));
    }
    Ok(())
}

fn unknown(id: &str) -> Error {
    Error::of(ErrorKind::NotFound, format!("no schedule has the id {id:?}"))
}

impl Client {
    /// Starts the latest version of `function` at each of the schedule's times. It creates the
    /// schedule or changes it, so a program can call this each time that it starts.
    ///
    /// Each run has an id like `nightly@2027-03-28T01:00:00Z`, and the tag `schedule:nightly`.
    pub async fn schedule<F: Function>(
        &self,
        id: impl AsRef<str>,
        schedule: Schedule,
        function: F,
        input: F::Input,
    ) -> Result<()> {
        let item = function.item();
        self.registry().check(item).map_err(Error::invalid)?;
        self.set_schedule(id.as_ref(), schedule, item.name, item.encode_input(&input)?).await
    }

    /// Like [`schedule`](Self::schedule), for a function whose name is known only at run time.
    pub async fn schedule_by_name(
        &self,
        id: impl AsRef<str>,
        schedule: Schedule,
        function: &str,
        input: impl Serialize,
    ) -> Result<()> {
        let found = self.registry().by_name(Some("function"), function, &input)?;
        self.set_schedule(id.as_ref(), schedule, function, found.input).await
    }

    async fn set_schedule(
        &self,
        id: &str,
        schedule: Schedule,
        function: &str,
        input: Payload,
    ) -> Result<()> {
        check_schedule(id, &schedule, epoch_millis(self.now()))?;
        let input = String::from_utf8_lossy(&input).into_owned();
        self.ask(Scheduler::entity(id).set(schedule, function.into(), input)).await
    }

    /// Starts no more runs of the schedule until it is resumed. It does not catch up on those.
    pub async fn pause_schedule(&self, id: impl AsRef<str>) -> Result<()> {
        self.set_paused(id.as_ref(), true).await
    }

    /// Lets a paused schedule go on.
    pub async fn resume_schedule(&self, id: impl AsRef<str>) -> Result<()> {
        self.set_paused(id.as_ref(), false).await
    }

    async fn set_paused(&self, id: &str, is_paused: bool) -> Result<()> {
        let exists = self.ask(Scheduler::entity(id).set_paused(is_paused)).await?;
        if exists { Ok(()) } else { Err(unknown(id)) }
    }

    /// Removes a schedule, if there is one. The runs that it has started go on.
    pub async fn delete_schedule(&self, id: impl AsRef<str>) -> Result<()> {
        self.delete(&Scheduler::entity(id)).await
    }

    /// Tells where a schedule stands.
    pub async fn schedule_status(&self, id: impl AsRef<str>) -> Result<ScheduleStatus> {
        let status = self.entity_status(&Scheduler::entity(&id)).await?;
        let mut state = status.state.unwrap_or_default();
        let plan = state.plan.take().ok_or_else(|| unknown(id.as_ref()))?;
        Ok(ScheduleStatus {
            schedule: plan.schedule,
            function: plan.function,
            input: plan.input,
            is_paused: state.is_paused,
            next: state.next.map(moment),
            last: state.last.map(moment),
            running: state.active.map(|active| active.id),
            queued: state.queued.len(),
            started: state.started,
            skipped: state.skipped,
            last_error: status.last_error,
        })
    }

    /// The ids of all schedules, in order.
    pub async fn schedules(&self) -> Result<Vec<String>> {
        let keys = self.keys(Kind::Schedule, "", None, usize::MAX).await?;
        Ok(keys.iter().map(|key| key.id().into_owned()).collect())
    }
}

impl Context {
    /// The time that a schedule started this run for, which its id holds.
    pub fn scheduled_for(&self) -> Option<SystemTime> {
        let stamp = self.id().rsplit_once('@')?.1.split('~').next()?.parse::<jiff::Timestamp>();
        stamp.ok()?.try_into().ok()
    }
}

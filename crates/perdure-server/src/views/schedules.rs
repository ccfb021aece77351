//! Schedules.

use std::time::Duration;

use perdure_sdk::{Client, Error, Result, Schedule, Timing};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Moment, Span, Value};

mirror! {
    /// What a schedule does when it is due, and its last run has not finished. The default is `skip`.
    Overlap { Skip, Queue, Replace, Allow }
}

mirror! {
    /// What a schedule does about the times that it missed. The default is `latest`.
    CatchUp { Skip, Latest, All }
}

/// What a schedule starts, and when. It has either `cron` or `every`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `function`, and `cron` or `every`")]
pub struct Plan {
    pub function: String,
    pub input: Option<Value>,
    /// A line of five fields, with optional seconds first and a year last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The time zone of `cron`, as in `Europe/Berlin`. The default is `UTC`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    pub overlap: Option<Overlap>,
    pub catch_up: Option<CatchUp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
}

impl Plan {
    /// Creates the schedule with this id, or changes it.
    pub async fn set(&self, client: &Client, id: &str) -> Result<()> {
        let mut schedule = match (&self.cron, &self.zone, self.every) {
            (Some(line), zone, None) => Schedule::cron(line, zone.as_deref().unwrap_or("UTC")),
            (None, None, Some(Span(interval))) => Schedule::every(interval),
            _ => {
                return Err(Error::invalid(
                    "a schedule has either `cron`, which may have a `zone`, or `every`",
                ));
            }
        };
        schedule.overlap = self.overlap.map(Into::into).unwrap_or_default();
        schedule.catch_up = self.catch_up.map(Into::into).unwrap_or_default();
        schedule.tenant = self.tenant.clone();
        client.schedule_by_name(id, schedule, &self.function, &self.input).await
    }
}

/// Where a schedule stands.
#[derive(Debug, Serialize, ToSchema)]
pub struct ScheduleStatus {
    pub id: String,
    pub plan: Plan,
    pub is_paused: bool,
    /// When it is next due, and when it last was.
    pub next: Option<Moment>,
    pub last: Option<Moment>,
    /// The id of its unfinished run, unless it allows overlaps.
    pub running: Option<String>,
    /// How many runs wait for that one.
    pub queued: usize,
    pub started: u64,
    /// How many times it started none because of an overlap.
    pub skipped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

impl ScheduleStatus {
    pub async fn fetch(client: &Client, id: &str) -> Result<Self> {
        let perdure_sdk::ScheduleStatus {
            schedule,
            function,
            input,
            is_paused,
            next,
            last,
            running,
            queued,
            started,
            skipped,
            last_error,
            ..
        } = client.schedule_status(id).await?;
        let Schedule { timing, overlap, catch_up, tenant, .. } = schedule;
        let (cron, zone, every) = match timing {
            Timing::Cron { line, zone } => (Some(line), Some(zone), None),
            Timing::Every(millis) => (None, None, Some(Span(Duration::from_millis(millis)))),
        };
        let plan = Plan {
            function,
            input: Some(Value::recorded(&input)),
            cron,
            zone,
            every,
            overlap: Some(overlap.into()),
            catch_up: Some(catch_up.into()),
            tenant,
        };
        Ok(Self {
            id: id.into(),
            plan,
            is_paused,
            next: next.map(Moment),
            last: last.map(Moment),
            running,
            queued,
            started,
            skipped,
            last_error,
        })
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ScheduleIds {
    pub schedules: Vec<String>,
}

//! When a schedule is due.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use perdure_core::Millis;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The times of a [`Schedule`](crate::Schedule).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Timing {
    /// By the calendar.
    Cron {
        /// The cron line.
        line: String,
        /// The name of the time zone.
        zone: String,
    },
    /// At an interval of this many milliseconds.
    Every(u64),
}

pub(super) enum Calendar {
    Cron(Box<Cron>, TimeZone),
    Every { period: Millis, phase: Millis },
}

impl Timing {
    /// An interval counts from `anchor`.
    pub(super) fn calendar(&self, anchor: Millis) -> Result<Calendar> {
        match self {
            Self::Every(0) => Err(Error::invalid("a schedule's interval must be at least 1 ms")),
            Self::Every(period) => Ok(Calendar::Every { period: *period, phase: anchor % period }),
            Self::Cron { line, zone } => {
                // By the default rule, "30 2,14 * * *" would be skipped in spring and doubled in autumn.
                let parser = CronParser::builder()
                    .fixed_time_rule(FixedTimeRule::NoWildcard)
                    .sloppy_ranges(true)
                    .build();
                let cron = parser.parse(line.trim());
                let cron = cron.map_err(|error| {
                    Error::invalid(format_args!("{line:?} is not a cron line: {error}"))
                })?;
                let zone = TimeZone::get(zone.trim()).map_err(|_| {
                    Error::invalid(format_args!(
                        "{zone:?} is not a time zone; use a name like \"Europe/Berlin\" or \"UTC\""
                    ))
                })?;
                Ok(Calendar::Cron(Box::new(cron), zone))
            }
        }
    }
}

impl Calendar {
    pub fn after(&self, time: Millis) -> Option<Millis> {
        match self {
            Self::Cron(cron, zone) => {
                millis(cron.find_next_occurrence(&second_of(time, zone)?, false).ok()?)
            }
            Self::Every { period, .. } => {
                self.at_or_before(time).map_or(Some(time), Some)?.checked_add(*period)
            }
        }
    }

    pub fn at_or_before(&self, time: Millis) -> Option<Millis> {
        match self {
            Self::Cron(cron, zone) => {
                millis(cron.find_previous_occurrence(&second_of(time, zone)?, true).ok()?)
            }
            Self::Every { period, phase } => Some(time - time.checked_sub(*phase)? % period),
        }
    }
}

fn second_of(time: Millis, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(Timestamp::from_second((time / 1000) as i64).ok()?.to_zoned_datetime(zone.clone()))
}

fn millis(time: ZonedDateTime) -> Option<Millis> {
    time.timestamp().as_millisecond().try_into().ok()
}

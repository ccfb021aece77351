//! A run's journal, as an observer reads it.

use std::time::SystemTime;

use perdure_core::{Call, CallId, Delivery, Entry, Outcome, Payload, Promised, Run, codec};
use perdure_engine::{Answer, Ask, moment};

use super::{Request, misanswered};
use crate::{Client, Error, Result};

/// One page of a [journal](Client::journal).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JournalPage {
    /// In the order in which they happened.
    pub entries: Vec<JournalEntry>,
    /// For the next call, if there are more.
    pub next: Option<String>,
}

/// One thing that a run did or was told. Inputs and values are JSON.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum JournalEntry {
    /// The function woke. What it was told follows, and then what it did.
    Turn {
        /// The time that it saw.
        time: SystemTime,
    },
    /// It made a call.
    Called {
        /// The call's position in its run.
        position: u64,
        /// One of `step`, `function`, `sleep`, `operation`, `lock`, `promise`, `signal`, `send` and `round`.
        kind: &'static str,
        /// What it was to: a name, an entity's operation, or the length or end of a sleep. A call of
        /// the Resonate protocol gives its promise's id.
        target: String,
        /// Its input, if it has one.
        input: Option<String>,
    },
    /// A call settled.
    Settled {
        /// The call's position.
        position: u64,
        /// Its value or its error.
        result: Result<String>,
    },
    /// It cancelled a call, or released its locks.
    Cancelled {
        /// The call's position.
        position: u64,
    },
    /// The run was asked to stop.
    CancelRequested,
    /// A signal or a promise's value was of the wrong type.
    Refused {
        /// Its name.
        name: String,
    },
    /// Earlier rounds of a loop were dropped here.
    Folded,
}

impl Client {
    /// A page of a run's journal, of about 256 KiB: the first, or the one that a page's `next` names.
    pub async fn journal(&self, id: impl AsRef<str>, after: Option<&str>) -> Result<JournalPage> {
        let place = after.map_or(Some((0, 0)), |cursor| {
            let (chunk, call) = cursor.trim().split_once('-')?;
            chunk.parse().ok().zip(call.parse::<CallId>().ok())
        });
        let (from, call) = place
            .ok_or_else(|| Error::invalid("`after` is not the `next` of a page of a journal"))?;
        let answer =
            Request::by_id(self, id.as_ref(), Ok(Ask::Journal { from }), |_, _, answer| Ok(answer))
                .await?;
        let Answer::Journal(page) = answer else { return Err(misanswered()) };
        let mut call = call.max(page.first_call);
        let entries = codec::sequence(&page.entries)
            .map(|entry| entry.ok().and_then(|entry| describe(entry, &mut call)));
        let entries = entries.collect::<Option<_>>().ok_or_else(misanswered)?;
        Ok(JournalPage { entries, next: page.next.map(|chunk| format!("{chunk}-{call}")) })
    }
}

fn describe(entry: Entry, next_call: &mut CallId) -> Option<JournalEntry> {
    let settled = |position, outcome: Outcome| JournalEntry::Settled {
        position,
        result: outcome.map(|value| json(&value)).map_err(|failure| Error::from_failure(*failure)),
    };
    Some(match entry {
        Entry::Turn(time) => JournalEntry::Turn { time: moment(time) },
        Entry::Called(call) => {
            let (position, (kind, target)) =
                (std::mem::replace(next_call, next_call.saturating_add(1)), target_of(&call));
            JournalEntry::Called { position, kind, target, input: call.input().map(json) }
        }
        Entry::Promised(promised) => {
            let position = std::mem::replace(next_call, next_call.saturating_add(1));
            let (kind, target) = target_of_task(&promised);
            JournalEntry::Called {
                position,
                kind,
                target,
                input: promised.input.as_ref().map(json),
            }
        }
        Entry::Reported(call, promise) => settled(call, promise.settlement.clone()?.outcome),
        Entry::Delivered(Delivery::Settled(call, outcome)) => settled(call, outcome),
        Entry::Delivered(Delivery::Posted(posted)) => settled(posted.call, posted.value),
        Entry::Delivered(Delivery::Cancel) => JournalEntry::CancelRequested,
        Entry::Delivered(Delivery::Errand(_)) => return None,
        Entry::Cancelled(position) => JournalEntry::Cancelled { position },
        Entry::Refused(topic, _) => JournalEntry::Refused { name: topic.shown_name() },
        Entry::Folded { calls, .. } => {
            *next_call = calls;
            JournalEntry::Folded
        }
    })
}

fn json(payload: &Payload) -> String {
    String::from_utf8_lossy(payload).into_owned()
}

fn target_of_task(Promised { key, function, .. }: &Promised) -> (&'static str, String) {
    let id = key.id().into_owned();
    match &function.to_string()[..] {
        "" => ("promise", id),
        Run::STEP => ("step", id),
        Run::SLEEP => ("sleep", id),
        function => ("function", format!("{function} as {id}")),
    }
}

fn target_of(call: &Call) -> (&'static str, String) {
    match call {
        Call::Step { name, .. } => ("step", name.to_string()),
        Call::Function { name, id: Some(id), .. } if name.as_bytes().is_empty() => {
            ("promise", id.to_string())
        }
        Call::Function { name, .. } => ("function", name.to_string()),
        Call::Sleep { duration } => (
            "sleep",
            format!(
                "{:#}",
                jiff::SignedDuration::from_millis(i64::try_from(*duration).unwrap_or(i64::MAX))
            ),
        ),
        Call::SleepUntil { time } => {
            let end = i64::try_from(*time)
                .ok()
                .and_then(|time| jiff::Timestamp::from_millisecond(time).ok());
            ("sleep", end.map_or("for ever".into(), |end| format!("until {end}")))
        }
        Call::Operation { entity, method, .. } => {
            ("operation", format!("{}.{method}", entity.id()))
        }
        Call::Lock { entities, .. } => {
            ("lock", entities.iter().map(|entity| entity.id()).collect::<Vec<_>>().join(", "))
        }
        Call::Receive { topic, .. } => {
            (if topic.is_promise { "promise" } else { "signal" }, topic.shown_name())
        }
        Call::Post { run, topic, .. } => {
            ("send", format!("{} to {}", topic.shown_name(), run.id()))
        }
        Call::Round(_) => ("round", "begins".into()),
        Call::Renew(_) => ("round", "ends".into()),
    }
}

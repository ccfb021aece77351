//! Journals.

use perdure_sdk::{JournalEntry as Entry, JournalPage};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Failure, Moment, Value};

/// A page of a journal.
#[derive(Debug, Serialize, ToSchema)]
pub struct Journal {
    pub entries: Vec<JournalEntry>,
    /// For `after`, if there are more.
    pub next: Option<String>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct JournalEntry {
    /// One of `turn`, `called`, `settled`, `cancelled`, `cancel_requested`, `refused` and `folded`.
    pub event: &'static str,
    /// The time that a turn saw.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Moment>,
    /// Of the call that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
    /// One of `step`, `function`, `sleep`, `operation`, `lock`, `promise`, `signal`, `send` and `round`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<&'static str>,
    /// What the call was to, or the name of what was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

impl From<JournalPage> for Journal {
    fn from(JournalPage { entries, next, .. }: JournalPage) -> Self {
        Self { entries: entries.into_iter().map(Into::into).collect(), next }
    }
}

impl From<Entry> for JournalEntry {
    fn from(entry: Entry) -> Self {
        let of = |event, position| Self { event, position, ..Self::default() };
        match entry {
            Entry::Turn { time } => Self { time: Some(Moment(time)), ..of("turn", None) },
            Entry::Called { position, kind, target, input } => Self {
                kind: Some(kind),
                target: Some(target),
                input: input.as_deref().map(Value::recorded),
                ..of("called", Some(position))
            },
            Entry::Settled { position, result } => Self {
                result: result.as_deref().ok().map(Value::recorded),
                error: result.as_ref().err().map(Failure::from),
                ..of("settled", Some(position))
            },
            Entry::Cancelled { position } => of("cancelled", Some(position)),
            Entry::CancelRequested => of("cancel_requested", None),
            Entry::Refused { name } => Self { target: Some(name), ..of("refused", None) },
            Entry::Folded => of("folded", None),
            _ => of("other", None),
        }
    }
}

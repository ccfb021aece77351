//! Replies and messages as they leave. Tags, headers and values are JSON already, and are copied in.

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use http::StatusCode;
use perdure_core::{Entry, Failure, FailureKind, Payload, Settlement, Snapshot, TaskState, codec};
use perdure_engine::{Notice, Standing, Tidings};
use serde::Serialize;
use serde_json::value::RawValue;

use super::VERSION;

use super::values::{EMPTY, ENCODED, VERBATIM};

#[derive(Default)]
pub(super) struct Json(pub Vec<u8>);

/// A reply up to its status. It repeats the kind and the `corrId` of its request.
pub(super) struct Opening(Vec<u8>);

impl Opening {
    pub fn new(kind: Option<&str>, corr_id: Option<&str>) -> Self {
        let mut json = Json(Vec::with_capacity(128));
        json.raw(r#"{"kind":"#).value(kind.unwrap_or("unknown"));
        json.raw(r#","head":{"corrId":"#).value(corr_id.unwrap_or("0"));
        json.raw(r#","version":""#).raw(VERSION).raw(r#"","status":"#);
        Self(json.0)
    }
}

pub(super) fn promise_state(promise: &Snapshot) -> &'static str {
    match promise
        .settlement
        .as_ref()
        .map(|settled| settled.outcome.as_ref().map_err(|failure| failure.kind))
    {
        None => "pending",
        Some(Ok(_)) => "resolved",
        Some(Err(FailureKind::TimedOut)) => "rejected_timedout",
        Some(Err(FailureKind::Cancelled | FailureKind::Terminated)) => "rejected_canceled",
        Some(Err(_)) => "rejected",
    }
}

pub(super) fn task_state(Standing { promise, task, .. }: &Standing) -> Option<&'static str> {
    let task = task.as_ref()?;
    Some(match task.state {
        _ if promise.settlement.is_some() => "fulfilled",
        _ if task.is_halted => "halted",
        TaskState::Leased(_) => "acquired",
        TaskState::Waiting if !promise.terms.is_timer => "suspended",
        _ => "pending",
    })
}

impl Json {
    /// The envelope's `data` is written next, and then its last brace.
    pub fn envelope(&mut self, Opening(opening): &Opening, status: StatusCode) -> &mut Self {
        self.raw(opening).raw(status.as_str()).raw(r#"},"data":"#)
    }

    #[inline]
    pub fn raw(&mut self, json: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(json.as_ref());
        self
    }

    pub fn value(&mut self, value: impl Serialize) -> &mut Self {
        serde_json::to_writer(&mut self.0, &value).expect("the keys are strings");
        self
    }

    /// A field after the first, unless it is absent. One SDK refuses a reply that holds `null`.
    pub fn optional(&mut self, name: &str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.raw(",").value(name).raw(":").value(value),
            None => self,
        }
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.raw("[");
        for (index, item) in items.into_iter().enumerate() {
            write(self.raw(if index == 0 { "" } else { "," }), item);
        }
        self.raw("]")
    }

    pub fn promise(&mut self, promise: &Snapshot) -> &mut Self {
        let Snapshot { key, created, input, terms, settlement } = promise;
        self.raw(r#"{"id":"#).value(key.id()).raw(r#","state":""#).raw(promise_state(promise));
        self.raw(r#"","param":"#).wrapped(input, terms.wrapping.as_ref()).raw(r#","value":"#);
        match settlement {
            None => self.raw("{}"),
            Some(Settlement { outcome: Ok(json), wrapping, .. }) => {
                self.wrapped(json, wrapping.as_ref())
            }
            Some(Settlement { outcome: Err(failure), wrapping: None, .. }) => {
                self.wrapped(&error_of(failure), None)
            }
            Some(Settlement { outcome: Err(failure), wrapping, .. }) => {
                self.wrapped(failure.value.as_deref().unwrap_or_default(), wrapping.as_ref())
            }
        };
        self.raw(r#","tags":"#).raw(&*terms.labels);
        self.raw(r#","timeoutAt":"#).value(terms.deadline).raw(r#","createdAt":"#).value(created);
        self.optional("settledAt", settlement.as_ref().map(|settled| settled.time)).raw("}")
    }

    fn wrapped(&mut self, json: &[u8], wrapping: Option<&Payload>) -> &mut Self {
        let (form, headers) =
            wrapping.map_or(Some((&ENCODED, &[][..])), |wrapping| wrapping.split_first()).unzip();
        self.raw("{");
        match form.copied() {
            Some(ENCODED) => {
                let mut encoder = EncoderWriter::new(&mut self.raw(r#""data":""#).0, &STANDARD);
                std::io::Write::write_all(&mut encoder, json)
                    .expect("writing to a Vec cannot fail");
                drop(encoder);
                self.raw("\"")
            }
            Some(VERBATIM) => self.raw(r#""data":"#).raw(json),
            Some(EMPTY) => self.raw(r#""data":"""#),
            _ => self,
        };
        if let Some(headers) = headers.filter(|headers| !headers.is_empty()) {
            let separator = if self.0.ends_with(b"{") { "" } else { "," };
            self.raw(separator).raw(r#""headers":"#).raw(headers);
        }
        self.raw("}")
    }

    pub fn task(&mut self, standing: &Standing) -> &mut Self {
        let Some((task, state)) = standing.task.as_ref().zip(task_state(standing)) else {
            return self;
        };
        self.raw(r#"{"id":"#).value(standing.promise.key.id()).raw(r#","state":"#).value(state);
        self.raw(r#","version":"#).value(task.version).raw(r#","resumes":"#).value(task.resumes);
        if let (TaskState::Leased(lease), "acquired") = (&task.state, state) {
            self.raw(r#","ttl":"#)
                .value(lease.length)
                .raw(r#","pid":"#)
                .value(String::from_utf8_lossy(lease.holder.as_bytes()));
        }
        self.raw("}")
    }

    /// The settled promises among a task's calls.
    pub fn preload(&mut self, journal: &[u8]) -> &mut Self {
        let settled = codec::sequence(journal).filter_map(|entry| match entry {
            Ok(Entry::Reported(_, promise)) => Some(promise),
            _ => None,
        });
        self.raw(r#""preload":"#).list(settled, |json, promise| json.promise(&promise))
    }

    pub fn message(&mut self, notice: &Notice, server_url: Option<&str>) -> &mut Self {
        match &notice.tidings {
            Tidings::Offer(task, version) => {
                self.raw(r#"{"kind":"execute","head":{"#);
                if let Some(url) = server_url {
                    self.raw(r#""serverUrl":"#).value(url);
                }
                self.raw(r#"},"data":{"task":{"id":"#)
                    .value(task.id())
                    .raw(r#","version":"#)
                    .value(version)
                    .raw("}}}")
            }
            Tidings::Settled(promise) => self
                .raw(r#"{"kind":"unblock","head":{},"data":{"promise":"#)
                .promise(promise)
                .raw("}}"),
        }
    }
}

/// A failure from another door, as the SDKs write their own.
fn error_of(Failure { message, value, .. }: &Failure) -> Vec<u8> {
    let value = value.as_ref().and_then(|value| serde_json::from_slice::<&RawValue>(value).ok());
    let mut json = Json::default();
    json.raw(r#"{"__type":"error","message":"#).value(message).optional("value", value).raw("}");
    json.0
}

//! Requests as they come. All kinds share one shape, so that a body is parsed once.

use std::borrow::{Borrow, Cow};
use std::collections::BTreeMap;
use std::ops::Deref;

use perdure_core::limits::check_id;
use perdure_core::{Lease, Millis};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::records::Opening;
use super::{Result, VERSION};
use crate::Scope;
use crate::api::{ApiError, parse_json};

/// Text that is not copied unless it has escapes.
#[derive(Clone, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(transparent)]
pub(super) struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Also a value's headers. An entry that is `null` is left out.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub(super) struct Tags<'a>(pub BTreeMap<Str<'a>, Str<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for Tags<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Tags<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<Str<'a>, Option<Str<'a>>>()? {
            self.0.extend(value.map(|value| (name, value)));
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `kind`, `head` and `data`")]
pub(super) struct Envelope<'a> {
    #[serde(borrow)]
    kind: Option<Str<'a>>,
    head: Option<Head<'a>>,
    data: Option<Box<Data<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Head<'a> {
    #[serde(borrow)]
    corr_id: Option<Str<'a>>,
    version: Option<Str<'a>>,
    pub auth: Option<Str<'a>>,
    #[serde(rename = "resonate:debug_time")]
    pub debug_time: Option<Millis>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Data<'a> {
    #[serde(borrow)]
    pub id: Option<Str<'a>>,
    pub timeout_at: Option<Millis>,
    pub param: Option<Value<'a>>,
    pub tags: Option<Tags<'a>>,
    pub state: Option<Str<'a>>,
    pub value: Option<Value<'a>>,
    pub awaited: Option<Str<'a>>,
    pub awaiter: Option<Str<'a>>,
    pub address: Option<Str<'a>>,
    pub version: Option<u64>,
    pub pid: Option<Str<'a>>,
    pub ttl: Option<Millis>,
    pub action: Option<Box<Envelope<'a>>>,
    pub actions: Option<Vec<Awaiting<'a>>>,
    pub tasks: Option<Vec<Held<'a>>>,
    pub cron: Option<Str<'a>>,
    pub promise_id: Option<Str<'a>>,
    pub promise_timeout: Option<Millis>,
    pub promise_param: Option<Value<'a>>,
    pub promise_tags: Option<Tags<'a>>,
    pub limit: Option<usize>,
    pub cursor: Option<Str<'a>>,
    pub time: Option<Millis>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(expecting = "an object with `headers` and `data`")]
pub(super) struct Value<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub headers: Option<Tags<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Str<'a>>,
}

/// An action of a suspension.
#[derive(Deserialize)]
pub(super) struct Awaiting<'a> {
    #[serde(borrow)]
    pub kind: Str<'a>,
    pub data: Callback<'a>,
}

#[derive(Deserialize)]
pub(super) struct Callback<'a> {
    #[serde(borrow)]
    pub awaited: Str<'a>,
    pub awaiter: Str<'a>,
}

#[derive(Deserialize)]
pub(super) struct Held<'a> {
    #[serde(borrow)]
    pub id: Str<'a>,
    pub version: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Promise(PromiseKind),
    Task(TaskKind),
    Schedule(ScheduleKind),
    Debug(DebugKind),
}

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum PromiseKind {
    Get,
    Create,
    Settle,
    RegisterCallback,
    RegisterListener,
    Search,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum TaskKind {
    Get,
    Create,
    Acquire,
    Fence,
    Suspend,
    Fulfill,
    Release,
    Heartbeat,
    Halt,
    Continue,
    Search,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum ScheduleKind {
    Get,
    Create,
    Delete,
    Search,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum DebugKind {
    Start,
    Stop,
    Reset,
    Tick,
    Snap,
}

impl Kind {
    fn parse(text: &str) -> Option<Self> {
        match text.split_once('.')? {
            ("promise", rest) => rest.parse().ok().map(Self::Promise),
            ("task", rest) => rest.parse().ok().map(Self::Task),
            ("schedule", rest) => rest.parse().ok().map(Self::Schedule),
            ("debug", rest) => rest.parse().ok().map(Self::Debug),
            _ => None,
        }
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Promise(PromiseKind::Get | PromiseKind::Search)
            | Self::Task(TaskKind::Get | TaskKind::Search)
            | Self::Schedule(ScheduleKind::Get | ScheduleKind::Search) => Scope::Read,
            Self::Task(TaskKind::Halt | TaskKind::Continue) | Self::Debug(_) => Scope::Admin,
            _ => Scope::Work,
        }
    }
}

/// For a body that does not fit, from as much of it as can be read.
pub(super) fn opening_of(body: &[u8]) -> Opening {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Loose<'a> {
        #[serde(borrow)]
        kind: Option<&'a RawValue>,
        head: Option<&'a RawValue>,
        corr_id: Option<&'a RawValue>,
    }
    let text = |raw: Option<&RawValue>| serde_json::from_str::<String>(raw?.get()).ok();
    let Loose { kind, head, .. } = parse_json(body).unwrap_or_default();
    let corr_id =
        head.and_then(|head| parse_json::<Loose<'_>>(head.get().as_bytes()).ok()?.corr_id);
    Opening::new(text(kind).as_deref(), text(corr_id).as_deref())
}

impl<'a> Envelope<'a> {
    pub fn opening(&self) -> Opening {
        Opening::new(
            self.kind.as_deref(),
            self.head.as_ref().and_then(|head| head.corr_id.as_deref()),
        )
    }

    pub fn kind(&self) -> Result<Kind> {
        let kind = &**required("kind", &self.kind)?;
        Kind::parse(kind)
            .ok_or_else(|| ApiError::invalid(format!("{kind:?} is not a kind of request")))
    }

    /// For a whole request. The head of an action means nothing.
    pub fn checked(&self) -> Result<(Kind, &Head<'a>)> {
        let head = required("head", &self.head)?;
        required("head.corrId", &head.corr_id)?;
        match &**required("head.version", &head.version)? {
            VERSION => Ok((self.kind()?, head)),
            other => Err(ApiError::invalid(format!(
                "the server speaks version {VERSION} of the protocol, not {other:?}"
            ))),
        }
    }

    pub fn data(&self) -> Result<&Data<'a>> {
        required("data", &self.data).map(|data| &**data)
    }
}

impl<'a> Data<'a> {
    pub fn id(&self) -> Result<&str> {
        required("id", &self.id).map(|id| &**id)
    }

    pub fn version(&self) -> Result<u64> {
        required("version", &self.version).copied()
    }

    pub fn pid(&self) -> Result<&str> {
        let pid = required("pid", &self.pid)?;
        check_name("pid", pid).map(|()| &**pid)
    }

    pub fn lease(&self) -> Result<Lease> {
        match time("ttl", &self.ttl)? {
            0 => Err(ApiError::invalid("`ttl` must be at least 1")),
            length => Ok(Lease { holder: self.pid()?.into(), length }),
        }
    }

    pub fn action(&self, wanted: PromiseKind) -> Result<&Data<'a>> {
        let action = required("action", &self.action)?;
        match action.kind()? == Kind::Promise(wanted) {
            true => action.data(),
            false => {
                Err(ApiError::invalid("`action` is not of a kind that this request can carry"))
            }
        }
    }
}

pub(super) fn required<'a, T>(name: &str, field: &'a Option<T>) -> Result<&'a T> {
    field.as_ref().ok_or_else(|| ApiError::invalid(format!("`{name}` is missing")))
}

/// The SDKs read times as signed numbers.
pub(super) fn time(name: &str, field: &Option<Millis>) -> Result<Millis> {
    let time = Some(*required(name, field)?).filter(|time| i64::try_from(*time).is_ok());
    time.ok_or_else(|| ApiError::invalid(format!("`{name}` is over the limit of {}", i64::MAX)))
}

pub(super) fn check_name(what: &'static str, name: &str) -> Result<()> {
    check_id(what, name).map_err(|error| ApiError::invalid(error.to_string()))?;
    match name.contains('\0') {
        true => Err(ApiError::invalid(format!("the {what} holds a NUL character"))),
        false => Ok(()),
    }
}

impl Deref for Str<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Str<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

//! From the protocol's values and tags to the engine's, and back.
//!
//! The engine keeps a value as the JSON that it encodes, which every door can read. What else is needed
//! to give back the very same value is its *wrapping*: a letter for the form of `data`, then any headers.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use perdure_core::limits::{MAX_PAYLOAD_BYTES, check_id};
use perdure_core::{
    Address, Beginning, Failure, FailureKind, Millis, Options, Payload, Run, Settlement, Terms,
    Text,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::request::{Data, Str, Tags, Value, check_name, required};
use super::{Door, Result};
use crate::api::ApiError;

/// The base64 of the JSON.
pub(super) const ENCODED: u8 = b'b';
/// Anything else, such as ciphertext. The JSON is `data` itself, as a string.
pub(super) const VERBATIM: u8 = b'v';
/// With these two, the JSON is `null`.
pub(super) const EMPTY: u8 = b'e';
const ABSENT: u8 = b'a';

/// For a promise's tags, and for a value's headers.
const MAX_MAP_BYTES: usize = 64 << 10;
/// The function of a task whose parameter cannot be read.
const UNNAMED: &str = "(encoded)";

fn too_large(what: &str, limit: &str) -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "invalid",
        format!("{what} over the limit of {limit}"),
    )
}

fn append_map(what: &str, map: &Tags<'_>, bytes: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(&mut *bytes, map).expect("the keys are strings");
    if bytes.len() > MAX_MAP_BYTES { Err(too_large(what, "64 KiB")) } else { Ok(()) }
}

/// Returns the JSON and the wrapping.
fn unwrap(value: Option<&Value<'_>>) -> Result<(Payload, Payload)> {
    let is_json = |bytes: &Vec<u8>| serde_json::from_slice::<&RawValue>(bytes).is_ok();
    let (json, form) = match value.and_then(|value| value.data.as_deref()) {
        None => (Payload::null(), ABSENT),
        Some("") => (Payload::null(), EMPTY),
        // The decoder takes only the one encoding that the encoder gives.
        Some(data) => match STANDARD.decode(data).ok().filter(is_json) {
            Some(json) => (json[..].into(), ENCODED),
            None => (serde_json::to_vec(data).expect("it is a string")[..].into(), VERBATIM),
        },
    };
    if json.len() > MAX_PAYLOAD_BYTES {
        return Err(too_large("the value is", "64 MiB"));
    }
    let Some(headers) = value.and_then(|value| value.headers.as_ref()) else {
        return Ok((json, [form][..].into()));
    };
    let mut wrapping = vec![form];
    append_map("the headers are", headers, &mut wrapping)?;
    Ok((json, wrapping[..].into()))
}

/// The fields that say what a parameter calls, and what a rejection is about.
#[derive(Default, Deserialize)]
struct Gist<'a> {
    #[serde(borrow)]
    func: Option<Str<'a>>,
    message: Option<Str<'a>>,
}

fn gist(json: &[u8]) -> Gist<'_> {
    let object =
        json.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(json).ok());
    object.flatten().unwrap_or_default()
}

pub(super) fn settlement(data: &Data<'_>) -> Result<Settlement> {
    let kind = match &**required("state", &data.state)? {
        "resolved" => None,
        "rejected" => Some(FailureKind::Failed),
        "rejected_canceled" => Some(FailureKind::Cancelled),
        other => {
            return Err(ApiError::invalid(format!(
                "`state` is {other:?}, and must be resolved, rejected or rejected_canceled"
            )));
        }
    };
    let (json, wrapping) = unwrap(data.value.as_ref())?;
    let outcome = match kind {
        None => Ok(json),
        Some(kind) => {
            let message = gist(&json)
                .message
                .map_or_else(|| format!("rejected with {json}"), |text| text.0.into());
            Err(Box::new(Failure { kind, message: Failure::shortened(message), value: Some(json) }))
        }
    };
    Ok(Settlement { outcome, time: 0, wrapping: Some(wrapping) })
}

/// A user's tag as lists have it. The protocol's own, and any that are too long, are not indexed.
pub(super) fn indexed_tags(tags: Option<&Tags<'_>>) -> Vec<Text> {
    let own = tags
        .into_iter()
        .flat_map(|tags| &tags.0)
        .filter(|(name, _)| !name.starts_with("resonate:"));
    let joined = own.map(|(name, value)| format!("{}={}", &**name, &**value));
    joined.filter(|tag| check_id("tag", tag).is_ok()).map(|tag| tag[..].into()).collect()
}

impl Door<'_> {
    pub(super) fn address(&self, text: &str) -> Result<Address> {
        check_name("address", text)?;
        let polled = text.strip_prefix("poll://").and_then(|rest| rest.split_once('@'));
        let polled = polled.map(|(cast, rest)| (cast, rest.split_once('/').unwrap_or((rest, ""))));
        match polled.filter(|(_, (group, _))| !group.is_empty()) {
            Some(("any", (group, ""))) => Ok(Address::Group(group.into(), None)),
            Some(("any", (group, process))) => {
                Ok(Address::Group(group.into(), Some(process.into())))
            }
            Some(("uni", (group, process))) if !process.is_empty() => {
                Ok(Address::Process(group.into(), process.into()))
            }
            _ if text.starts_with("http://") || text.starts_with("https://") => {
                self.shared.destinations.check(text).map(|()| Address::Url(text.into()))
            }
            _ => Err(ApiError::invalid(format!(
                "{text:?} is not an address like poll://any@group, poll://uni@group/pid or https://example.com/path"
            ))),
        }
    }

    /// `is_call` says that a task makes the promise.
    pub(super) fn beginning(
        &self,
        param: Option<&Value<'_>>,
        tags: Option<&Tags<'_>>,
        deadline: Millis,
        is_call: bool,
    ) -> Result<Beginning> {
        let tag = |name: &str| tags.and_then(|tags| tags.0.get(name)).map(|value| &**value);
        let mut labels = Vec::with_capacity(256);
        append_map("the tags are", tags.unwrap_or(&Tags::default()), &mut labels)?;
        let target = tag("resonate:target").map(|target| self.address(target)).transpose()?;
        let not_before = tag("resonate:delay").map(str::parse).transpose();
        let not_before = not_before.map_err(|_| {
            ApiError::invalid("the tag `resonate:delay` is not a time in milliseconds")
        })?;
        let (is_timer, own_tags) = (tag("resonate:timer") == Some("true"), indexed_tags(tags));
        let (input, wrapping) = unwrap(param)?;
        let is_minor = is_call && own_tags.is_empty();
        let function = match &target {
            _ if is_timer => if is_minor { Run::SLEEP } else { "" }.into(),
            Some(_) => {
                let name = gist(&input)
                    .func
                    .filter(|name| check_id("name", &**name).is_ok() && !name.starts_with('$'));
                name.as_deref().unwrap_or(UNNAMED).into()
            }
            None if is_minor && tag("resonate:scope") == Some("local") => Run::STEP.into(),
            None => Text::default(),
        };
        let terms = Terms {
            deadline,
            is_timer,
            labels: labels[..].into(),
            wrapping: Some(wrapping),
            target,
            not_before,
        };
        let options = Options { tags: own_tags, terms: Some(terms.into()), ..Options::default() };
        Ok(Beginning { function, input, time: 0, options: Some(Box::new(options)) })
    }
}

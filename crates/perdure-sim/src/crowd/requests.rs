//! The requests about open promises, as a door would build them.

use std::time::Duration;

use fastrand::Rng;
use perdure::__private::Template;
use perdure::{CatchUp, Overlap, Schedule};
use perdure_core::codec::LARGE_BYTES;
use perdure_core::{
    Address, Beginning, Content, Failure, FailureKind, Key, Kind, Lease, Millis, Operation,
    Options, Payload, Run, Settlement, Terms,
};
use perdure_engine::{Ask, Fence, OpenAsk};
use serde::{Deserialize, Serialize};

use crate::clients::json;
use crate::workload::{GROUP, POLYGLOT, Plan, Role};

/// Most promises have this deadline, since a timeout would hide a lost wake-up.
pub const NEVER: Millis = (1 << 53) - 1;
pub const LONGEST_LEASE: Millis = 3000;
pub const SCHEDULED_PREFIX: &str = "due-";
pub const SCHEDULED_EVERY: Millis = 400;
pub const SCHEDULED_TIMEOUT: Millis = 300;

/// Goes with each write where the engine does not look, and tells the checks whose write took effect.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    serial: u64,
    /// The task and the version under which it was made.
    pub fence: Option<(String, u64)>,
}

fn mark(random: &mut Rng, fence: Option<&Fence>) -> Payload {
    let fence = fence.map(|fence| (fence.task.id().into(), fence.version));
    json(Mark { serial: random.u64(..), fence })
}

pub fn key(id: &str) -> Key {
    Key::rooted(b"", id).expect("a valid id")
}

pub fn any_address(random: &mut Rng) -> Address {
    let process = random.choice(["a", "b"]).unwrap().into();
    match random.u8(..8) {
        0 => Address::Url("https://example.com".into()),
        1 | 2 => Address::Process(POLYGLOT.into(), process),
        3 | 4 => Address::Group(POLYGLOT.into(), Some(process)),
        _ => Address::Group(POLYGLOT.into(), None),
    }
}

pub fn lease(random: &mut Rng, holder: &str) -> Lease {
    Lease { holder: holder.into(), length: random.choice([60, 400, LONGEST_LEASE]).unwrap() }
}

pub fn beginning(random: &mut Rng, plan: &Plan, now: Millis, fence: Option<&Fence>) -> Beginning {
    let role = plan.role();
    let tags: Vec<_> = (random.u8(..8) == 0).then(|| "tag-0".into()).into_iter().collect();
    let is_minor = fence.is_some() && tags.is_empty();
    let (function, target) = match role {
        Role::Task => ("compute", Some(any_address(random))),
        Role::NativeStep => ("echo", Some(Address::Group(GROUP.into(), None))),
        Role::NativeFunction => ("bridge", Some(Address::Group(GROUP.into(), None))),
        Role::Timer => {
            (if is_minor { Run::SLEEP } else { "" }, random.bool().then(|| any_address(random)))
        }
        Role::Local if is_minor => (Run::STEP, None),
        Role::Local | Role::External => ("", None),
    };
    let soon = (now + random.choice([0, 3, 6, 15, 40, 300]).unwrap()).saturating_sub(1);
    let terms = Terms {
        deadline: if role == Role::Timer || random.u8(..6) == 0 { soon } else { NEVER },
        is_timer: role == Role::Timer,
        labels: mark(random, fence),
        wrapping: None,
        target,
        not_before: (random.u8(..12) == 0).then(|| now + random.u64(..100)),
    };
    let padding = " ".repeat(match random.u16(..1000) {
        0 => LARGE_BYTES,
        1..100 => 9000,
        _ => 0,
    });
    let call = format!(r#"{{"func":"{function}","args":["{}"],"version":1}}{padding}"#, plan.0);
    let options = Options { tags, terms: Some(terms.into()), ..Options::default() };
    let (function, input) = (function.into(), call.as_bytes().into());
    Beginning { function, input, time: 0, options: Some(options.into()) }
}

/// Without a value, it rejects.
pub fn settlement(random: &mut Rng, value: Option<u64>, fence: Option<&Fence>) -> Settlement {
    let kind = random.choice([FailureKind::Failed, FailureKind::Cancelled]).unwrap();
    let outcome = value.map(json).ok_or_else(|| Failure::new(kind, "rejected"));
    Settlement { outcome, time: 0, wrapping: Some(mark(random, fence)) }
}

pub fn fulfil(random: &mut Rng, value: Option<u64>, fence: &Fence) -> OpenAsk {
    OpenAsk::Fulfil(fence.version, settlement(random, value, Some(fence)))
}

pub fn promise_schedule_key() -> Key {
    Key::of(Kind::Schedule, b"", [b"promises", b"", b""])
}

fn to_schedule(method: &str, input: Payload) -> (Key, Ask) {
    let operation = Operation { is_call: true, ..Operation::signal(method.into(), input) };
    (promise_schedule_key(), Content::Operate(operation.into()).into())
}

pub fn create_promise_schedule(random: &mut Rng, plan: &Plan, now: Millis) -> (Key, Ask) {
    let Beginning { function, input, options, .. } = beginning(random, plan, now, None);
    let id = format!("{SCHEDULED_PREFIX}{}", Template::TIME);
    let template = Template::new(id, SCHEDULED_TIMEOUT, Options::of(&options), String::new());
    let schedule = Schedule::every(Duration::from_millis(SCHEDULED_EVERY))
        .overlap(Overlap::Allow)
        .catch_up(CatchUp::All);
    let input = String::from_utf8_lossy(input.trim_ascii_end());
    to_schedule("create", json((schedule, function.to_string(), input, template)))
}

pub fn delete_promise_schedule() -> (Key, Ask) {
    to_schedule("delete_if_of_promises", Payload::null())
}

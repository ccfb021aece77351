//! What the clients ask.

use std::time::Duration;

use fastrand::Rng;
use perdure::{CatchUp, Overlap, Schedule};
use perdure_core::{
    ANY_VERSION, Beginning, Content, Key, Kind, Operation, Options, Payload, Run, Stage, Topic,
};
use perdure_engine::{Ask, Cursor, Letter, Query};
use serde::Serialize;
use strum::VariantArray;

use crate::check::Record;
use crate::workload::{LISTENER, NUMBERS, PROMISE, Program};

pub const SCHEDULE_PERIOD: Duration = Duration::from_millis(150);

pub fn json(value: impl Serialize) -> Payload {
    serde_json::to_vec(&value).expect("it is JSON")[..].into()
}

fn run(id: &str) -> Key {
    Key::new("", id).expect("a valid id")
}

pub fn start(program: Program, wait: bool) -> (Key, Ask) {
    let options = Options {
        tags: vec![format!("tag-{}", program.number % 2)[..].into()],
        tenant: Some(format!("tenant-{}", program.number % 3)[..].into()),
        priority: Some((program.number / 6) as i8),
        // As a client that has only the function's name would ask.
        version: (program.number % 3 == 1).then_some(ANY_VERSION),
        ..Options::default()
    };
    let beginning = Beginning {
        function: "root".into(),
        input: json(program),
        time: 0,
        options: Some(options.into()),
    };
    (run(&program.id()), Ask::Start { beginning, wait })
}

pub fn any_request(random: &mut Rng, program: Program, record: &Record) -> (Key, Ask) {
    let (mut key, start) = start(program, random.bool());
    let promise = || Topic { is_promise: true, name: PROMISE.into() };
    let ask = match random.u8(..if record.has_meddlers { 16 } else { 13 }) {
        0..5 => return (key, start),
        5 => Ask::Result,
        6 if random.bool() => Ask::Journal { from: 0 },
        6 => Ask::Status,
        7 => Ask::Resume { accept_changes: false },
        8..11 => Ask::Purge { only: None, is_childless: false },
        11 if random.bool() => Content::Post(promise(), Ok(json("of the wrong type"))).into(),
        11 => Content::Post(promise(), Ok(json(7))).into(),
        12 if random.bool() => {
            return (key.relative(Kind::Entity, b"Account/0"), Ask::Read { is_patient: true });
        }
        12 => Ask::Progress { after: Some(0) },
        13 => Content::Cancel.into(),
        14 => Content::Terminate("meddling".into(), 0).into(),
        _ => Content::Suspend.into(),
    };
    if random.u8(..3) == 0 {
        let others = record.runs().filter(|(key, _)| key.id() != LISTENER);
        key = random.choice(others.collect::<Vec<_>>()).map_or(key, |(any, _)| any.clone());
    }
    (key, ask)
}

/// A signal-with-start, which may safely be sent again.
pub fn signal(number: u64, is_misfit: bool) -> (Key, Ask) {
    let value = if is_misfit { json("of the wrong type") } else { json(number) };
    let content = Content::Post(Topic { is_promise: false, name: NUMBERS.into() }, Ok(value));
    let start =
        Some(Beginning { function: LISTENER.into(), input: json(0), time: 0, options: None });
    (
        run(LISTENER),
        Ask::Send(Box::new(Letter {
            content,
            request: (!is_misfit).then_some(number),
            start,
            receipt: None,
        })),
    )
}

pub fn tally_key() -> Key {
    run("any").relative(Kind::Entity, b"Tally/0")
}

/// A call that must not simply be made again. It returns how often it has acted.
pub fn count(random: &mut Rng) -> (Key, Ask) {
    let number = random.u64(..);
    let operation = Operation { is_call: true, ..Operation::signal("count".into(), json(number)) };
    let content = Content::Operate(operation.into());
    let request = (random.u8(..3) == 0).then_some(number);
    (
        tally_key(),
        Ask::Send(Box::new(Letter { content, request, start: None, receipt: Some(number) })),
    )
}

pub fn schedule_key() -> Key {
    Key::of(Kind::Schedule, b"", [b"often", b"", b""])
}

fn to_schedule(method: &str, input: Payload) -> (Key, Ask) {
    let operation = Operation { is_call: true, ..Operation::signal(method.into(), input) };
    (schedule_key(), Content::Operate(operation.into()).into())
}

pub fn set_schedule(random: &mut Rng) -> (Key, Ask) {
    let overlap =
        random.choice([Overlap::Skip, Overlap::Queue, Overlap::Replace, Overlap::Allow]).unwrap();
    let schedule = Schedule::every(SCHEDULE_PERIOD).overlap(overlap).catch_up(CatchUp::Latest);
    to_schedule("set", json((schedule, "nothing", "null")))
}

pub fn delete_schedule() -> (Key, Ask) {
    to_schedule(Operation::DELETE, Payload::null())
}

pub fn any_query(random: &mut Rng, now: u64, has_open: bool) -> Query {
    let mut query = Query::all(if random.u8(..8) == 0 { Kind::Entity } else { Kind::Run }, "");
    let mut sometimes = |choices: &[&str]| {
        random.choice(choices).copied().filter(|_| random.u8(..3) == 0).map(Into::into)
    };
    let [functions, prefixes]: [&[&str]; 2] = match has_open {
        true => [&["root", "compute", Run::STEP], &["run-", "1", "2"]],
        false => [&["root", "child"], &["run-", "run-1#", "D"]],
    };
    (query.function, query.prefix) =
        (sometimes(functions), sometimes(prefixes).unwrap_or_default());
    query.tags.extend(sometimes(&["tag-0", "tag-1"]));
    query.stages.extend(Stage::VARIANTS.iter().filter(|_| random.u8(..6) == 0));
    if random.u8(..4) == 0 {
        query.since = now - random.u64(..2000);
        query.until = query.since + random.u64(..1000);
    }
    query.is_open = has_open && query.kind == Kind::Run && random.bool();
    if query.is_open && random.bool() {
        query.after = Some(Cursor::Id(Key::of(Kind::Run, b"", [b"", b"", b""])));
    }
    query.limit = random.choice([None, Some(1), Some(3), Some(100)]).unwrap();
    query
}

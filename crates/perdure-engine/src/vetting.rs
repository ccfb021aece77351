//! Checks what comes from other processes, before it reaches the log.
//!
//! The core trusts its events. What a connection sends must stay in its namespace, within the stated
//! limits, and be something that our own client or worker could have made.

use perdure_core::event::EntityWork;
use perdure_core::limits::{MAX_ID_BYTES, MAX_PAGE_ROWS, MAX_PAYLOAD_BYTES, MAX_TAGS};
use perdure_core::{
    ANY_VERSION, Asker, Beginning, Call, Content, Failure, Key, Kind, Message, Operation, Options,
    Outcome, Payload, Text,
};

use crate::{Ask, Command, Cursor, Introduction, Letter, Produced, Progressed, Query, StepResult};

/// Says what is wrong.
pub type Verdict = Result<(), &'static str>;

/// Room for an entity's type and key, or an id and a child's path.
pub const MAX_KEY_BYTES: usize = 3 * MAX_ID_BYTES;
const MAX_SKILLS: usize = 10_000;
const MAX_GROUPS: usize = 32;
const ONLY_SERVERS: &str = "only a server makes open promises";

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

pub(crate) fn payload(payload: &Payload) -> Verdict {
    require(payload.len() <= MAX_PAYLOAD_BYTES, "a payload is over the limit of 64 MiB")
}

fn text(text: &Text) -> Verdict {
    require(text.as_bytes().len() <= MAX_ID_BYTES, "a name is over the limit of 1 KiB")
}

fn message(message: &str) -> Verdict {
    require(
        message.len() <= 2 * Failure::MAX_MESSAGE_BYTES,
        "a message is over the limit of 16 KiB",
    )
}

fn failure(failure: &Failure) -> Verdict {
    message(&failure.message).and(failure.value.iter().try_for_each(payload))
}

fn outcome(outcome: &Outcome) -> Verdict {
    outcome.as_ref().map_or_else(|error| failure(error), payload)
}

fn options(options: &Option<Box<Options>>) -> Verdict {
    let Some(options) = options else { return Ok(()) };
    require(options.terms.is_none(), ONLY_SERVERS)?;
    require(options.tags.len() <= MAX_TAGS, "there are more than 32 tags")?;
    options.tags.iter().chain(&options.tenant).chain(&options.group).try_for_each(text)
}

fn key(key: &Key, namespace: &[u8], kinds: &[Kind]) -> Verdict {
    require(key.namespace() == namespace, "an id is of another namespace")?;
    require(key.as_bytes().len() <= MAX_KEY_BYTES, "an id is over the limit of 1 KiB")?;
    let is_built_in = key.kind() == Kind::Entity && key.id().starts_with('$');
    require(!is_built_in, "names that begin with `$` are Perdure's own")?;
    let is_well_formed = key.kind() == Kind::Run || !(key.is_child() || key.is_rooted());
    require(kinds.contains(&key.kind()) && is_well_formed, "an id is of the wrong kind")
}

fn beginning(run: &Key, beginning: &Beginning) -> Verdict {
    require(
        run.kind() == Kind::Run && !run.is_child() && !run.is_rooted(),
        "only a run with an id of its own can be started",
    )?;
    text(&beginning.function).and(payload(&beginning.input)).and(options(&beginning.options))
}

fn operation(operation: &Operation) -> Verdict {
    let is_plain = operation.under.is_none() && (operation.inputs.len() == 1 || !operation.is_call);
    require(is_plain, "an operation is malformed")?;
    text(&operation.method).and(operation.inputs.iter().try_for_each(payload))
}

pub fn request(namespace: &Text, run: &Key, ask: &Ask) -> Verdict {
    let is = |kinds| key(run, namespace.as_bytes(), kinds);
    match ask {
        Ask::Start { beginning: start, .. } => is(&[Kind::Run]).and(beginning(run, start)),
        Ask::Send(letter) => {
            let Letter { content, start, .. } = &**letter;
            start.iter().try_for_each(|start| beginning(run, start))?;
            match content {
                Content::Operate(sent)
                    if run.kind() == Kind::Schedule && sent.method == "create".into() =>
                {
                    Err(ONLY_SERVERS)
                }
                Content::Operate(sent) => is(&[Kind::Entity, Kind::Schedule]).and(operation(sent)),
                Content::Post(topic, value) => {
                    is(&[Kind::Run]).and(text(&topic.name)).and(outcome(value))
                }
                Content::Terminate(reason, _) => is(&[Kind::Run]).and(message(reason)),
                Content::Cancel | Content::Suspend => is(&[Kind::Run]),
                _ => Err("a client cannot send this message"),
            }
        }
        Ask::Open(_) => Err("a client cannot send this request"),
        Ask::Read { .. } => is(&[Kind::Entity, Kind::Schedule]),
        Ask::Resume { .. } => is(&[Kind::Run, Kind::Entity, Kind::Schedule]),
        Ask::Result
        | Ask::Progress { .. }
        | Ask::Status
        | Ask::Journal { .. }
        | Ask::Purge { .. } => is(&[Kind::Run]),
    }
}

pub fn command(namespace: &Text, command: &Command) -> Verdict {
    let is_own = |named: &Text| require(named == namespace, "it is about another namespace");
    match command {
        Command::Query(query) => {
            let has_limit = query.limit.is_none_or(|limit| (1..=MAX_PAGE_ROWS).contains(&limit));
            let is_small = query.stages.len().max(query.tags.len()) <= 1000;
            is_own(&query.namespace)
                .and(require(has_limit && is_small, "a filter is too large"))?;
            require(query.since <= query.until, "a filter ends before it begins")
        }
        Command::Workers(named) => is_own(named),
        Command::Checkpoint | Command::Committed => Ok(()),
        Command::Renew(..) | Command::Undelivered { .. } => {
            Err("a client cannot send this command")
        }
    }
}

/// Both become keys of the store, which has a limit of its own. So this is asked at every door.
pub(crate) fn bounds(Query { prefix, after, .. }: &Query) -> Verdict {
    require(prefix.as_bytes().len() <= MAX_KEY_BYTES, "the prefix is longer than any id")?;
    let is_long = matches!(after, Some(Cursor::Id(key)) if key.as_bytes().len() > MAX_KEY_BYTES);
    require(!is_long, "`after` is not the `next` of a page")
}

pub fn introduction(
    Introduction { name, skills, groups, max_steps, max_turns, .. }: &Introduction,
) -> Verdict {
    require(skills.len() <= MAX_SKILLS, "it has more than 10,000 functions, steps and entities")?;
    require(skills.iter().all(|skill| skill.version != ANY_VERSION), "a version is zero")?;
    require(groups.len() <= MAX_GROUPS, "it is in more than 32 groups")?;
    require(*max_steps > 0 && *max_turns > 0, "`max_steps` must be at least 1")?;
    require(!name.is_empty(), "its name is empty")?;
    skills
        .iter()
        .map(|skill| &skill.name)
        .chain(groups)
        .chain([&name[..].into()])
        .try_for_each(text)
}

pub(crate) fn step_result(result: &StepResult) -> Verdict {
    match result {
        StepResult::Settled(settled) => outcome(settled),
        StepResult::Failed(error, _) => failure(error),
        StepResult::Park(_) | StepResult::Stopped | StepResult::Withheld | StepResult::Lost => {
            Ok(())
        }
    }
}

pub(crate) fn turn(run: &Key, produced: &Produced) -> Verdict {
    match (produced, run.kind()) {
        (Produced::Function(progressed), Kind::Run) => function_turn(run.namespace(), progressed),
        (Produced::Entity(work), Kind::Entity) => entity_turn(run, work),
        _ => Err("it is of the wrong kind"),
    }
}

fn function_turn(
    namespace: &[u8],
    Progressed { calls, cancels, returned, notes }: &Progressed,
) -> Verdict {
    require(cancels.is_sorted(), "its cancellations are out of order")?;
    if let Some(notes) = notes {
        notes.unread.iter().map(|(_, value)| value).chain(&notes.progress).try_for_each(payload)?;
    }
    returned.iter().try_for_each(outcome)?;
    calls.iter().try_for_each(|made| call(namespace, made))
}

fn call(namespace: &[u8], call: &Call) -> Verdict {
    call.input().into_iter().try_for_each(payload)?;
    match call {
        Call::Step { name, options: set, .. } => text(name).and(options(set)),
        Call::Function { name, id, options: set, .. } => {
            id.iter().chain([name]).try_for_each(text).and(options(set))
        }
        Call::Operation { entity, method, .. } => {
            key(entity, namespace, &[Kind::Entity]).and(text(method))
        }
        Call::Lock { entities, options: set } => {
            require(entities.is_sorted_by(|a, b| a < b), "its locks are out of order")?;
            entities
                .iter()
                .try_for_each(|entity| key(entity, namespace, &[Kind::Entity]))
                .and(options(set))
        }
        Call::Receive { topic, .. } => text(&topic.name),
        Call::Post { run, topic, .. } => key(run, namespace, &[Kind::Run]).and(text(&topic.name)),
        Call::Sleep { .. } | Call::SleepUntil { .. } | Call::Round(_) | Call::Renew(_) => Ok(()),
    }
}

fn entity_turn(entity: &Key, work: &EntityWork) -> Verdict {
    require(work.alarm.is_none(), "only a schedule has an alarm")?;
    work.last_error.as_deref().map_or(Ok(()), message)?;
    work.state.iter().try_for_each(payload).and(work.results.iter().try_for_each(outcome))?;
    work.sends.iter().try_for_each(|Message { to, asker, content }| {
        let is = |kind| key(to, entity.namespace(), &[kind]);
        match (content, asker) {
            (Content::Operate(sent), Asker::Nobody) => is(Kind::Entity).and(operation(sent)),
            (Content::Start(start), Asker::Run(caller)) if caller.run == *entity => {
                is(Kind::Run).and(beginning(to, start))
            }
            _ => Err("an entity cannot send this message"),
        }
    })
}

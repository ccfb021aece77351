//! The application's functions, steps, entities and shared state, as the engine sees them.

use std::collections::BTreeMap;
use std::sync::Arc;

use perdure_core::{FIRST_VERSION, Kind, Options, Payload, Text};
use perdure_engine::{Activation, Attempt, Coroutine, Host, Mailbox, StepResult, Work};
use serde::Serialize;

use crate::definition::{Code, Item};
use crate::entity::EntityType;
use crate::function::Execution;
use crate::options::Defaults;
use crate::schedule::Scheduler;
use crate::step::{Given, States};
use crate::{Error, Limit, Result};

pub(crate) type Replacement = Arc<dyn Fn(&Payload) -> StepResult + Send + Sync>;

/// What a builder collects.
#[derive(Default)]
pub(crate) struct Registrations {
    pub items: Vec<&'static Item>,
    pub entities: Vec<EntityType>,
    pub limits: Vec<(&'static Item, Limit)>,
    pub replacements: Vec<(&'static Item, Replacement)>,
    pub states: States,
}

pub(crate) struct Registry {
    /// The versions of each name, the latest first.
    items: foldhash::HashMap<&'static [u8], Vec<Registered>>,
    entities: foldhash::HashMap<&'static [u8], EntityType>,
    pub limits: BTreeMap<Text, perdure_core::Limit>,
    states: Arc<States>,
}

pub(crate) struct Registered {
    pub item: &'static Item,
    /// What each call or start begins with.
    pub options: Option<Box<Options>>,
    replacement: Option<Replacement>,
}

impl Registry {
    pub fn new(
        Registrations { mut items, entities, limits, replacements, states }: Registrations,
    ) -> Result<Self> {
        let (known, states) = (Default::default(), Arc::new(states));
        let mut registry =
            Self { items: known, entities: Default::default(), limits: BTreeMap::new(), states };
        items.extend(replacements.iter().map(|(item, _)| *item));
        items.sort_by_key(|item| std::cmp::Reverse(item.version));
        let defaults = |item: &Item| {
            let mut defaults = Defaults::default();
            (item.defaults)(&mut defaults);
            defaults
        };
        let of_attributes =
            items.iter().rev().filter_map(|item| Some((*item, defaults(item).limit?)));
        for (item, limit) in of_attributes.chain(limits) {
            if limit.is_zero {
                return Err(Error::invalid(format_args!(
                    "a limit of {item} is zero, so it could never run"
                )));
            }
            registry.limits.insert(item.name.into(), limit.limit);
        }
        for item in items {
            let versions = registry.items.entry(item.name.as_bytes()).or_default();
            let rival = versions.iter().find(|other| {
                other.item.version == item.version || other.item.word() != item.word()
            });
            match rival {
                Some(rival) if std::ptr::eq(rival.item, item) => continue,
                Some(rival) => return Err(Error::invalid(clash(rival.item, item))),
                None => {}
            }
            let is_limited = registry.limits.contains_key(&item.name.into());
            let version = Some(item.version).filter(|version| *version != FIRST_VERSION);
            let options = Options { is_limited, version, ..defaults(item).options };
            let replacement =
                replacements.iter().rfind(|(replaced, _)| std::ptr::eq(*replaced, item));
            let options = (options != Options::default()).then(|| Box::new(options));
            versions.push(Registered {
                item,
                options,
                replacement: replacement.map(|(_, code)| code.clone()),
            });
        }
        for entity in entities.into_iter().chain([EntityType::of::<Scheduler>()]) {
            if let Some(other) = registry
                .entities
                .insert(entity.name.as_bytes(), entity)
                .filter(|other| other.id != entity.id)
            {
                let name = other.name;
                return Err(Error::invalid(format_args!(
                    "two entities are called `{name}`; give one another with `name = \"…\"`"
                )));
            }
        }
        Ok(registry)
    }

    #[inline]
    fn versions(&self, name: &[u8]) -> &[Registered] {
        self.items.get(name).map_or(&[], Vec::as_slice)
    }

    /// Checks that calling `item` by its name will run it, or what is meant to stand in for it.
    #[inline]
    pub fn check(&self, item: &Item) -> Result<&Registered, String> {
        let Some(found) = self
            .versions(item.name.as_bytes())
            .iter()
            .find(|found| found.item.version == item.version)
        else {
            return Err(self.missing(item.word(), item.name.as_bytes(), item.version));
        };
        let stands_in = || {
            found.item.word() == item.word()
                && (found.item.has_explicit_name || item.has_explicit_name)
        };
        if std::ptr::eq(found.item, item) || stands_in() {
            Ok(found)
        } else {
            Err(clash(found.item, item))
        }
    }

    fn find(&self, word: &str, name: &[u8], version: u32) -> Result<&Registered, String> {
        let found = self
            .versions(name)
            .iter()
            .find(|found| found.item.version == version && found.item.word() == word);
        found.ok_or_else(|| self.missing(word, name, version))
    }

    pub fn latest(&self, name: &str) -> Option<&Registered> {
        self.versions(name.as_bytes()).first()
    }

    /// The latest version of a name, and the input if it fits that.
    pub fn by_name(
        &self,
        word: Option<&str>,
        name: &str,
        input: &impl Serialize,
    ) -> Result<(&Registered, Payload)> {
        let found =
            self.latest(name).filter(|found| word.is_none_or(|word| word == found.item.word()));
        let word = word.unwrap_or("function or step");
        let found = found
            .ok_or_else(|| Error::invalid(self.missing(word, name.as_bytes(), FIRST_VERSION)))?;
        let (item, input) = (found.item, found.item.encode_input(input)?);
        match (item.check_input)(&input) {
            Ok(()) => Ok((found, input)),
            Err(error) => {
                Err(Error::invalid(format_args!("{item} cannot take the input {input}: {error}")))
            }
        }
    }

    fn missing(&self, word: &str, name: &[u8], version: u32) -> String {
        let is_versioned = version != FIRST_VERSION
            || self.versions(name).iter().any(|other| other.item.word() == word);
        let name = String::from_utf8_lossy(name);
        let name = name.escape_debug();
        match is_versioned {
            true => format!(
                "version {version} of {word} `{name}` is not registered; add it to the engine's builder"
            ),
            false => format!(
                "{word} `{name}` is not registered; add `.register({name})` to the engine's builder"
            ),
        }
    }

    pub fn entity(&self, name: &[u8]) -> Result<EntityType, String> {
        self.entities.get(name).copied().ok_or_else(|| {
            let name = String::from_utf8_lossy(name);
            format!("entity `{name}` is not registered; add `.entity::<{name}>()` to the engine's builder")
        })
    }
}

fn clash(first: &Item, second: &Item) -> String {
    format!(
        "{first} at {} and {second} at {} have the same name; give one another with `name = \"…\"`",
        first.place, second.place
    )
}

/// Runs the registered code in this process.
pub(crate) struct LocalHost(pub Arc<Registry>);

impl Host for LocalHost {
    fn begin(&self, run: Activation, mailbox: &Mailbox) -> Result<Box<dyn Coroutine>, String> {
        let name = run.function.as_bytes();
        if run.key.kind() != Kind::Run {
            return (self.0.entity(name)?.begin)(run, self.0.clone());
        }
        let found = self.0.find("function", name, run.version)?;
        Ok(Box::new(Execution::begin(found.item, run, self.0.clone(), mailbox.clone())?))
    }

    fn attempt(&self, attempt: &Attempt, mailbox: &Mailbox) -> Result<Work, String> {
        let Registered { item, replacement, .. } =
            self.0.find("step", attempt.name.as_bytes(), FIRST_VERSION)?;
        if let Some(replacement) = replacement.clone() {
            let input = attempt.input.clone();
            return Ok(Work::Async(Box::pin(async move { replacement(&input) })));
        }
        let Code::Step { work, .. } = item.code else { unreachable!("a step was asked for") };
        Ok(work(Given { item, attempt, mailbox, states: &self.0.states }))
    }
}

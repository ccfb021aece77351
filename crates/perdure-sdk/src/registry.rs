//! The application's functions, steps, entities and shared state, as the engine sees them.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use perdure_core::{ANY_VERSION, FIRST_VERSION, Kind, Options, Payload, Text};
use perdure_engine::{Activation, Attempt, Coroutine, Craft, Host, Mailbox, Skill, Work};
use serde::Serialize;

use crate::definition::{Code, Item};
use crate::entity::EntityType;
use crate::function::Execution;
use crate::options::Defaults;
use crate::registration::{Registrations, Replacement};
use crate::schedule::Scheduler;
use crate::step::{Given, States};
use crate::webhook::{self, PublicUrl};
use crate::{Callable, Error, Result, json};

pub(crate) struct Registry {
    /// The versions of each name, the latest first.
    items: foldhash::HashMap<&'static [u8], Vec<Registered>>,
    entities: foldhash::HashMap<&'static [u8], EntityType>,
    limits: BTreeMap<Text, perdure_core::Limit>,
    states: Arc<States>,
    /// Whether code that is not here may be on a worker.
    pub is_partial: bool,
    pub public_url: PublicUrl,
}

/// What a name stands for.
pub(crate) struct Found {
    /// Absent if only a worker knows. It is then taken for a function.
    pub item: Option<&'static Item>,
    pub options: Option<Box<Options>>,
    pub input: Payload,
}

struct Registered {
    item: &'static Item,
    /// What each call or start begins with.
    options: Option<Box<Options>>,
    replacement: Option<Replacement>,
}

impl Registry {
    pub fn new(
        Registrations { mut items, entities, limits, replacements, mut states }: Registrations,
        is_partial: bool,
    ) -> Result<Self> {
        let public_url = PublicUrl::default();
        states.insert(TypeId::of::<PublicUrl>(), Box::new(public_url.clone()));
        items.push(webhook::issue.item());
        let (known, states) = (Default::default(), Arc::new(states));
        let mut registry = Self {
            items: known,
            entities: Default::default(),
            limits: BTreeMap::new(),
            states,
            is_partial,
            public_url,
        };
        items.extend(replacements.iter().map(|(item, _)| *item));
        items.sort_by_key(|item| std::cmp::Reverse(item.version));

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
            if item.version == ANY_VERSION {
                return Err(Error::invalid(format_args!(
                    "the version of {item} is 0, and versions begin at 1"
                )));
            }
            let versions = registry.items.entry(item.name.as_bytes()).or_default();
            let rival = versions.iter().find(|other| {
                other.item.version == item.version || other.item.word() != item.word()
            });
            match rival {
                Some(rival) if std::ptr::eq(rival.item, item) => continue,
                Some(rival) => return Err(Error::invalid(clash(rival.item, item))),
                None => {}
            }
            let options = options_of(item, registry.limits.contains_key(&item.name.into()));
            let replacement =
                replacements.iter().rfind(|(replaced, _)| std::ptr::eq(*replaced, item));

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

    /// For a client, which has no code.
    pub fn of_client() -> Arc<Self> {
        static EMPTY: LazyLock<Arc<Registry>> = LazyLock::new(|| {
            Arc::new(Registry::new(Registrations::default(), true).expect("nothing can clash"))
        });
        EMPTY.clone()
    }

    /// In order.
    pub fn skills(&self) -> Vec<Skill> {
        let of_items = self.items.values().flatten().map(|Registered { item, .. }| {
            let craft =
                if let Code::Function { .. } = item.code { Craft::Function } else { Craft::Step };
            Skill {
                craft,
                name: item.name.into(),
                version: item.version,
                limit: self.limits.get(&item.name.into()).copied(),
            }
        });
        let of_entities = self.entities.values().map(|entity| Skill {
            craft: Craft::Entity,
            name: entity.name.into(),
            version: FIRST_VERSION,
            limit: None,
        });
        let mut skills: Vec<Skill> = of_items.chain(of_entities).collect();
        skills.sort_by(|a, b| {
            (a.craft, a.name.as_bytes(), a.version).cmp(&(b.craft, b.name.as_bytes(), b.version))
        });
        skills
    }

    #[inline]
    fn versions(&self, name: &[u8]) -> &[Registered] {
        self.items.get(name).map_or(&[], Vec::as_slice)
    }

    /// Checks that calling `item` by its name will run it, or what is meant to stand in for it,
    /// and returns the options that the call begins with.
    #[inline]
    pub fn check(&self, item: &Item) -> Result<Option<Box<Options>>, String> {
        let Some(found) = self
            .versions(item.name.as_bytes())
            .iter()
            .find(|found| found.item.version == item.version)
        else {
            return match self.is_partial {
                true => Ok(options_of(item, defaults(item).limit.is_some())),
                false => Err(self.missing(item.word(), item.name.as_bytes(), item.version)),
            };
        };
        let stands_in = || {
            found.item.word() == item.word()
                && (found.item.has_explicit_name || item.has_explicit_name)
        };
        if std::ptr::eq(found.item, item) || stands_in() {
            Ok(found.options.clone())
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

    /// The latest version of a name, and the input if it fits that.
    pub fn by_name(&self, word: Option<&str>, name: &str, input: &impl Serialize) -> Result<Found> {
        let known = self.versions(name.as_bytes()).first().filter(|_| !name.starts_with('$'));
        let Some(Registered { item, options, .. }) =
            known.filter(|found| word.is_none_or(|word| word == found.item.word()))
        else {
            if name.starts_with('$') {
                return Err(Error::invalid(format_args!(
                    "`{}` is refused: names that begin with `$` are Perdure's own",
                    name.escape_debug()
                )));
            } else if !self.is_partial || known.is_some() {
                return Err(Error::invalid(self.missing(
                    word.unwrap_or("function or step"),
                    name.as_bytes(),
                    FIRST_VERSION,
                )));
            }
            crate::options::text("function's name", name)?;
            let options =
                Some(Box::new(Options { version: Some(ANY_VERSION), ..Options::default() }));
            return Ok(Found { item: None, options, input: json::of("the input", input)? });
        };
        let input = item.encode_input(input)?;
        match (item.check_input)(&input) {
            Ok(()) => Ok(Found { item: Some(item), options: options.clone(), input }),
            Err(error) => {
                Err(Error::invalid(format_args!("{item} cannot take the input {input}: {error}")))
            }
        }
    }

    fn missing(&self, word: &str, name: &[u8], version: u32) -> String {
        let is_versioned = version > FIRST_VERSION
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

fn defaults(item: &Item) -> Defaults {
    let mut defaults = Defaults::default();
    (item.defaults)(&mut defaults);
    defaults
}

fn options_of(item: &Item, is_limited: bool) -> Option<Box<Options>> {
    let version = Some(item.version).filter(|version| *version != FIRST_VERSION);
    let options = Options { is_limited, version, ..defaults(item).options };
    (options != Options::default()).then(|| Box::new(options))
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

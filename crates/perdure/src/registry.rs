//! The application's functions, steps and shared state, as the engine sees them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use perdure_engine::{Activation, Attempt, Coroutine, Host, Mailbox, Work};

use crate::definition::{Code, Item};
use crate::function::Execution;
use crate::step::{Given, States};
use crate::{Error, Result};

pub(crate) struct Registry {
    items: foldhash::HashMap<&'static [u8], &'static Item>,
    states: Arc<States>,
}

impl Registry {
    pub fn new(all: Vec<&'static Item>, states: States) -> Result<Self> {
        let mut items = foldhash::HashMap::default();
        for item in all {
            match items.entry(item.name.as_bytes()) {
                Entry::Vacant(free) => drop(free.insert(item)),
                Entry::Occupied(taken) if std::ptr::eq(*taken.get(), item) => {}
                Entry::Occupied(taken) => return Err(Error::invalid(clash(taken.get(), item))),
            }
        }
        Ok(Self { items, states: Arc::new(states) })
    }

    /// Checks that calling `item` by its name will run it, or what is meant to stand in for it.
    #[inline]
    pub fn check(&self, item: &Item) -> Result<(), String> {
        match self.items.get(item.name.as_bytes()) {
            Some(found) if std::ptr::eq(*found, item) => Ok(()),
            Some(found)
                if found.word() == item.word()
                    && (found.has_explicit_name || item.has_explicit_name) =>
            {
                Ok(())
            }
            Some(found) => Err(clash(found, item)),
            None => Err(missing(item.word(), item.name.as_bytes())),
        }
    }

    pub fn find(&self, word: &str, name: &[u8]) -> Result<&'static Item, String> {
        let found = self.items.get(name).filter(|item| item.word() == word);
        found.copied().ok_or_else(|| missing(word, name))
    }
}

fn missing(word: &str, name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    let name = name.escape_debug();
    format!("{word} `{name}` is not registered; add `.register({name})` to the engine's builder")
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
        let item = self.0.find("function", run.function.as_bytes())?;
        Ok(Box::new(Execution::begin(item, run, self.0.clone(), mailbox.clone())?))
    }

    fn attempt(&self, attempt: &Attempt) -> Result<Work, String> {
        let item = self.0.find("step", attempt.name.as_bytes())?;
        let Code::Step { work, .. } = item.code else { unreachable!("a step was asked for") };
        Ok(work(Given { item, attempt, states: &self.0.states }))
    }
}

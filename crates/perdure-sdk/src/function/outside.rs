//! What a function hears from clients, and what it tells them.

use perdure_core::{Call, Key, Payload, Topic};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ledger::Called;
use crate::definition::check_input;
use crate::options::{text, topic};
use crate::{Context, Promise, Result, json};

impl Context {
    /// The promise of this name, which a client settles with [`Client::resolve`](crate::Client::resolve)
    /// or [`reject`](crate::Client::reject), before or after this call. A value that is no `T` is
    /// refused, and the promise stays open.
    ///
    /// A [`timeout`](Promise::timeout) settles it for good, so a late client gets an error. To keep
    /// it open, race it with a sleep.
    pub fn promise<T: DeserializeOwned>(&self, name: &str) -> Promise<T> {
        self.receive(topic(name, true), "a promise")
    }

    /// The next signal of this name. Signals come in the order in which they were sent, and each
    /// once: if this promise is dropped or loses a race, the next one gets its signal.
    pub fn signal<T: DeserializeOwned>(&self, name: &str) -> Promise<T> {
        self.receive(topic(name, false), "a signal")
    }

    fn receive<T: DeserializeOwned>(&self, topic: Result<Topic>, word: &'static str) -> Promise<T> {
        topic.map_or_else(Promise::refused, |topic| {
            let call = Call::Receive { topic: topic.clone(), options: None };
            self.make(call, Called::plain(word), |ledger, id| {
                ledger.rare().receivers.insert(id, (topic, check_input::<T>));
            })
        })
    }

    /// The [standalone promise](crate::Client::promise) with this id. It is created if it is new.
    /// It knows no type, so a value that is no `T` parks this run.
    pub fn standalone_promise<T: DeserializeOwned>(&self, id: &str) -> Promise<T> {
        text("id", id).map_or_else(Promise::refused, |id| {
            let call = Call::Function {
                name: "".into(),
                input: Payload::null(),
                id: Some(id),
                options: None,
            };
            self.make(call, Called::plain("a standalone promise"), |_, _| {})
        })
    }

    /// Sends a signal to another run. The promise fails if that run is unknown or has finished.
    pub fn signal_run(&self, id: &str, name: &str, value: impl Serialize) -> Promise<()> {
        let call = || -> Result<Call> {
            let run = self.scope.key.relative(perdure_core::Kind::Run, text("id", id)?.as_bytes());
            let child = Key::of_child(&String::from_utf8_lossy(run.namespace()), id);
            let run = child.filter(|child| child.shares_root(&self.scope.key)).unwrap_or(run);
            Ok(Call::Post {
                run,
                topic: topic(name, false)?,
                input: json::of("the signal", &value)?,
                options: None,
            })
        };
        call().map_or_else(Promise::refused, |call| {
            self.make(call, Called::plain("a signal to a run"), |_, _| {})
        })
    }

    /// Replaces this run's progress, which clients can [read](crate::Client::progress) and
    /// [follow](crate::Client::follow). It is not in the journal, so it may be added to any code.
    pub fn publish(&self, progress: impl Serialize) {
        if self.is_replaying() {
            return;
        }
        let progress = json::of("the progress", &progress);
        match (self.scope.use_ledger(), progress) {
            (Some(mut ledger), Ok(progress)) => ledger.rare().notes.progress = Some(progress),
            (Some(mut ledger), Err(error)) => ledger.fault(|| error.to_string()),
            (None, _) => {}
        }
    }
}

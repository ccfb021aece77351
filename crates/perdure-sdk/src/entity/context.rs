use std::sync::Arc;
use std::time::SystemTime;

use perdure_core::{
    Asker, Beginning, Content, Incarnation, Key, Kind, Message, Millis, Options, PromiseRef,
};
use perdure_engine::moment;

use super::Addressed;
use crate::options::text;
use crate::registry::Registry;
use crate::{Error, Function, Operation, Result};

/// One message holds no more signals than this, so that a turn of their entity stays short.
const SIGNALS_PER_MESSAGE: usize = 1024;

/// What an operation can do beside changing its state. One that wants it takes `&mut EntityContext`
/// after `self`. Nothing that it asks for happens if the operation fails.
pub struct EntityContext {
    pub(super) key: Key,
    pub(super) registry: Arc<Registry>,
    /// Random, so that with `starts` it names each start for good.
    pub(super) incarnation: Incarnation,
    pub(super) starts: u64,
    pub(crate) now: Millis,
    pub(super) outgoing: Vec<Outgoing>,
    pub(super) deletes: bool,
    pub(crate) alarm: Option<Millis>,
}

pub(super) enum Outgoing {
    Signal(Addressed),
    Other(Box<Message>),
}

impl Outgoing {
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Signal(signal) => signal.input.len(),
            Self::Other(message) => {
                message.content.payloads().iter().map(|payload| payload.len()).sum()
            }
        }
    }
}

impl EntityContext {
    /// This entity's key.
    pub fn key(&self) -> String {
        let id = self.key.id();
        id.split_once('/')
            .filter(|_| self.key.kind() == Kind::Entity)
            .map_or(&*id, |(_, key)| key)
            .into()
    }

    /// The wall clock, to the millisecond.
    pub fn now(&self) -> SystemTime {
        moment(self.now)
    }

    /// Sends an operation one way, to any entity or to this one.
    #[inline]
    pub fn send<T>(&mut self, operation: Operation<T>) -> Result<()> {
        self.outgoing.push(Outgoing::Signal(operation.address(
            self.key.namespace(),
            self.now,
            false,
        )?));
        Ok(())
    }

    /// Starts a run, unless one has that id. A conflict shows as this entity's last error.
    pub fn start<F: Function>(
        &mut self,
        id: impl AsRef<str>,
        function: F,
        input: F::Input,
    ) -> Result<()> {
        let item = function.item();
        let options = self.registry.check(item).map_err(Error::invalid)?;
        let options = Some(Box::new(Options { is_detached: true, ..*options.unwrap_or_default() }));
        let beginning = Beginning {
            function: item.name.into(),
            input: item.encode_input(&input)?,
            time: self.now,
            options,
        };
        text("id", id.as_ref())?;
        let caller = self.new_caller();
        self.tell_run(id.as_ref(), caller, Content::Start(beginning));
        Ok(())
    }

    /// Removes this entity's state once the operation has succeeded. The next one finds the default.
    pub fn delete(&mut self) {
        self.deletes = true;
    }

    pub(crate) fn new_caller(&mut self) -> (Incarnation, u64) {
        self.starts += 1;
        (self.incarnation, self.incarnation.wrapping_add(self.starts))
    }

    pub(crate) fn namespace(&self) -> &[u8] {
        self.key.namespace()
    }

    pub(crate) fn tell_run(&mut self, id: &str, caller: (Incarnation, u64), content: Content) {
        self.tell(self.key.relative(Kind::Run, id.as_bytes()), caller, content);
    }

    pub(crate) fn tell(
        &mut self,
        to: Key,
        (incarnation, call): (Incarnation, u64),
        content: Content,
    ) {
        let asker = Asker::Run(PromiseRef { run: self.key.clone(), incarnation, call });
        self.outgoing.push(Outgoing::Other(Box::new(Message { to, asker, content })));
    }

    /// Signals that follow each other to one entity and method travel as one message.
    pub(super) fn take_messages(&mut self) -> Vec<Message> {
        let (mut messages, mut latest) = (Vec::new(), foldhash::HashMap::<Key, usize>::default());
        let mut groups: Vec<(Key, &str, perdure_core::Operation)> = Vec::new();
        for outgoing in self.outgoing.drain(..) {
            match outgoing {
                Outgoing::Other(message) => messages.push(*message),
                Outgoing::Signal(signal) => {
                    match latest.get(&signal.entity).map(|at| &mut groups[*at]) {
                        Some((_, method, group))
                            if (*method, group.not_before)
                                == (signal.method, signal.not_before)
                                && group.inputs.len() < SIGNALS_PER_MESSAGE =>
                        {
                            group.inputs.push(signal.input)
                        }
                        _ => {
                            latest.insert(signal.entity.clone(), groups.len());
                            groups.push((signal.entity.clone(), signal.method, signal.into()));
                        }
                    }
                }
            }
        }
        let signals = groups.into_iter().map(|(to, _, group)| Message {
            to,
            asker: Asker::Nobody,
            content: Content::Operate(group.into()),
        });
        signals.chain(messages).collect()
    }
}

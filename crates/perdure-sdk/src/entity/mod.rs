//! Entities: keyed state whose operations run one at a time.

mod context;
mod execution;

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use perdure_core::limits::check_id;
use perdure_core::{Key, Kind, Millis, Options, Payload, Run, Text};
use perdure_engine::{Activation, Coroutine};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::context::EntityContext;
pub use self::execution::{Applied, apply};
use crate::registry::Registry;
use crate::time::{epoch_millis, millis};
use crate::{Error, Result, json};

/// A struct whose `impl` block is marked [`#[perdure::entity]`](macro@crate::entity).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Perdure entity",
    note = "put `#[perdure::entity]` on the `impl` block that has its operations"
)]
pub trait Entity: Default + Serialize + DeserializeOwned + Send + 'static {
    /// The recorded name of the type.
    const NAME: &'static str;

    #[doc(hidden)]
    fn apply(&mut self, cx: &mut EntityContext, method: &[u8], input: &[u8]) -> Applied;
}

/// What `E::entity(key)` returns. Its methods make the entity's [`Operation`]s.
pub trait EntityRef<E>: AsRef<EntityId> {}

/// Names one entity of any type. Every [`EntityRef`] gives one, with `as_ref`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EntityId {
    name: &'static str,
    key: Text,
}

/// One operation of one entity, whose result is a `T`. It does nothing until it is given to `ask` or
/// `send`, on a [`Context`](crate::Context), a [`Client`](crate::Client) or an [`EntityContext`].
#[must_use = "an operation does nothing until it is given to `ask` or `send`"]
pub struct Operation<T> {
    entity: EntityId,
    method: &'static str,
    input: Result<Payload>,
    when: Option<When>,
    result: PhantomData<fn() -> T>,
}

enum When {
    At(Millis),
    After(Millis),
}

pub(crate) struct Addressed {
    pub entity: Key,
    pub method: &'static str,
    pub input: Payload,
    pub not_before: Option<Millis>,
}

type Begin = fn(Activation, Arc<Registry>) -> Result<Box<dyn Coroutine>, String>;

#[derive(Clone, Copy)]
pub(crate) struct EntityType {
    pub name: &'static str,
    pub id: TypeId,
    pub begin: Begin,
}

impl EntityType {
    pub fn of<E: Entity>() -> Self {
        Self { name: E::NAME, id: TypeId::of::<E>(), begin: execution::begin::<E> }
    }
}

impl EntityId {
    #[doc(hidden)]
    pub fn new<E: Entity>(key: &str) -> Self {
        Self { name: E::NAME, key: key.into() }
    }

    #[doc(hidden)]
    #[inline]
    pub fn operation<T>(&self, method: &'static str, input: &impl Serialize) -> Operation<T> {
        let input = json::encode(input)
            .map_err(|why| Error::invalid(format_args!("the input of operation `{method}` {why}")));
        Operation { entity: self.clone(), method, input, when: None, result: PhantomData }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    #[inline]
    pub(crate) fn key_in(&self, namespace: &[u8]) -> Result<Key> {
        let (key, is_schedule) = (self.key.as_bytes(), self.name == Run::SCHEDULE);
        check_id(if is_schedule { "schedule's id" } else { "entity's key" }, key)
            .map_err(Error::invalid)?;
        Ok(match is_schedule {
            true => Key::of(Kind::Schedule, namespace, [key, b"", b""]),
            false => Key::of(Kind::Entity, namespace, [self.name.as_bytes(), b"/", key]),
        })
    }
}

impl AsRef<Self> for EntityId {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<T> Operation<T> {
    /// When it is sent, it waits at the entity until this time.
    pub fn at(self, time: SystemTime) -> Self {
        Self { when: Some(When::At(epoch_millis(time))), ..self }
    }

    /// When it is sent, it waits at the entity for this long.
    pub fn after(self, delay: Duration) -> Self {
        Self { when: Some(When::After(millis(delay))), ..self }
    }

    pub(crate) fn entity(&self) -> &EntityId {
        &self.entity
    }

    pub(crate) fn options(&self) -> Option<Box<Options>> {
        Some(Box::new(match *self.when.as_ref()? {
            When::At(time) => Options { start_at: Some(time), ..Options::default() },
            When::After(delay) => Options { delay: Some(delay), ..Options::default() },
        }))
    }

    pub(crate) fn is_delayed(&self) -> bool {
        self.when.is_some()
    }

    #[inline]
    pub(crate) fn address(self, namespace: &[u8], now: Millis, is_call: bool) -> Result<Addressed> {
        let Self { entity, method, input, when, .. } = self;
        if is_call && when.is_some() {
            return Err(Error::invalid(format_args!(
                "operation `{method}` is delayed, so it is for `send` and not `ask`"
            )));
        }
        let not_before = when.map(|when| match when {
            When::At(time) => time,
            When::After(delay) => perdure_core::after(now, delay),
        });
        Ok(Addressed { entity: entity.key_in(namespace)?, method, input: input?, not_before })
    }
}

impl From<Addressed> for perdure_core::Operation {
    fn from(Addressed { method, input, not_before, .. }: Addressed) -> Self {
        Self { not_before, ..Self::signal(method.into(), input) }
    }
}

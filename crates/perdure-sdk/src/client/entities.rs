//! A client's use of entities.

use perdure_core::{Content, Key, Kind, Payload, Text};
use perdure_engine::{Answer, Ask};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::request::accepted;
use super::run::result_of;
use super::{Request, Sending};
use crate::options::text;
use crate::time::epoch_millis;
use crate::{
    Client, Entity, EntityId, EntityRef, EntityStatus, Error, ErrorKind, Operation, Result, json,
};

impl Client {
    /// Calls an entity's operation, and waits for its result. To make that safe to repeat after a
    /// crash, give it a [request id](Request::request_id), or call it from a run.
    pub fn ask<T: DeserializeOwned>(&self, operation: Operation<T>) -> Request<T> {
        Request::new(self, self.operation(operation, true), result_of)
    }

    /// Sends an entity an operation one way.
    pub fn send<T>(&self, operation: Operation<T>) -> Sending {
        Sending(Request::new(self, self.operation(operation, false), accepted))
    }

    fn check_entity(&self, name: &str) -> Result<()> {
        if self.registry().is_partial {
            Ok(())
        } else {
            self.registry().entity(name.as_bytes()).map(drop).map_err(Error::invalid)
        }
    }

    fn operation<T>(&self, operation: Operation<T>, is_call: bool) -> Result<(Key, Ask)> {
        self.check_entity(operation.entity().name())?;
        let now = if operation.is_delayed() { epoch_millis(self.now()) } else { 0 };
        let addressed = operation.address(self.space().as_bytes(), now, is_call)?;
        let entity = addressed.entity.clone();
        Ok((
            entity,
            Content::Operate(perdure_core::Operation { is_call, ..addressed.into() }.into()).into(),
        ))
    }

    /// An entity's state, if it has any. This does not wait for a lock, so it may show the middle of
    /// a critical section.
    pub async fn read<E: Entity>(&self, entity: &impl EntityRef<E>) -> Result<Option<E>> {
        Ok(self.status_of(entity.as_ref().key_in(self.space().as_bytes())?, true).await?.state)
    }

    /// Like [`read`](Self::read), with who has it locked and what waits for it. It does not wait for a worker
    /// to come.
    pub async fn entity_status<E: Entity>(
        &self,
        entity: &impl EntityRef<E>,
    ) -> Result<EntityStatus<E>> {
        self.status_of(entity.as_ref().key_in(self.space().as_bytes())?, false).await
    }

    async fn status_of<T: DeserializeOwned>(
        &self,
        key: Key,
        is_patient: bool,
    ) -> Result<EntityStatus<T>> {
        let status = self.inspect(key.clone(), is_patient).await?;
        let state = status
            .state
            .as_ref()
            .map(|state| json::read(format_args!("entity {key} holds"), state));
        let state = state.transpose()?;
        Ok(status.with_state(state))
    }

    pub(super) async fn inspect(
        &self,
        key: Key,
        is_patient: bool,
    ) -> Result<EntityStatus<Payload>> {
        match Request::new(self, Ok((key, Ask::Read { is_patient })), |_, _, answer| Ok(answer))
            .await
        {
            Ok(Answer::Entity(status)) => Ok(*status),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(EntityStatus::default()),
        }
    }

    /// Removes an entity's state, in its turn among the operations. The next one finds the default.
    pub async fn delete(&self, entity: &impl AsRef<EntityId>) -> Result<()> {
        self.ask(entity.as_ref().operation::<()>(perdure_core::Operation::DELETE, &())).await
    }

    /// Tries a parked entity again.
    pub async fn resume_entity(&self, entity: &impl AsRef<EntityId>) -> Result<()> {
        let prepared = entity
            .as_ref()
            .key_in(self.space().as_bytes())
            .map(|key| (key, Ask::Resume { accept_changes: false }));
        Request::new(self, prepared, accepted).await
    }

    /// The keys of all entities of a type, in order.
    pub async fn entity_keys<E: Entity>(&self) -> Result<Vec<String>> {
        self.entity_keys_by_name(E::NAME, None, usize::MAX).await
    }

    /// Up to `limit` keys of the entities of the type with this name, in order, and after a given one.
    pub async fn entity_keys_by_name(
        &self,
        name: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<String>> {
        let first = self.entity(name, after.unwrap_or("-")).key?;
        let keys =
            self.keys(Kind::Entity, &format!("{name}/"), after.map(|_| first), limit).await?;
        Ok(keys.iter().map(|key| key.id()[name.len() + 1..].into()).collect())
    }

    /// An entity whose type is known only by its name, at run time.
    pub fn entity(&self, name: &str, key: &str) -> AnyEntity {
        let key = || {
            let (name, key) = (text("entity's type", name)?, text("entity's key", key)?);
            if name.as_bytes().contains(&b'/') || name.as_bytes().starts_with(b"$") {
                return Err(Error::invalid(format_args!(
                    "{:?} is not a type of entity",
                    name.to_string()
                )));
            }
            Ok(Key::of(
                Kind::Entity,
                self.space().as_bytes(),
                [name.as_bytes(), b"/", key.as_bytes()],
            ))
        };
        AnyEntity { client: self.clone(), key: self.check_entity(name).and_then(|()| key()) }
    }
}

/// Made by [`Client::entity`]. An operation that the entity lacks, or an input that does not fit,
/// fails and changes nothing.
#[derive(Clone, Debug)]
pub struct AnyEntity {
    client: Client,
    key: Result<Key>,
}

impl AnyEntity {
    /// See [`Client::ask`]. Several parameters are given as an array, and none as `()`.
    pub fn ask<T: DeserializeOwned>(&self, method: &str, input: impl Serialize) -> Request<T> {
        Request::new(&self.client, self.operation(method, &input, true), result_of)
    }

    /// See [`Client::send`]. If the operation fails, the entity's status says so.
    pub fn send(&self, method: &str, input: impl Serialize) -> Sending {
        Sending(Request::new(&self.client, self.operation(method, &input, false), accepted))
    }

    fn operation(&self, method: &str, input: &impl Serialize, is_call: bool) -> Result<(Key, Ask)> {
        if method.starts_with('$') {
            return Err(Error::invalid(format_args!("{method:?} is not an operation")));
        }
        self.letter(
            text("operation's name", method)?,
            json::of("the input of the operation", input)?,
            is_call,
        )
    }

    fn letter(&self, method: Text, input: Payload, is_call: bool) -> Result<(Key, Ask)> {
        let operation = perdure_core::Operation {
            is_call,
            is_untyped: true,
            ..perdure_core::Operation::signal(method, input)
        };
        Ok((self.key.clone()?, Content::Operate(operation.into()).into()))
    }

    /// See [`Client::entity_status`].
    pub async fn status<T: DeserializeOwned>(&self) -> Result<EntityStatus<T>> {
        self.client.status_of(self.key.clone()?, false).await
    }

    /// See [`Client::delete`].
    pub async fn delete(&self) -> Result<()> {
        Request::new(
            &self.client,
            self.letter(perdure_core::Operation::DELETE.into(), Payload::null(), true),
            accepted,
        )
        .await
    }

    /// See [`Client::resume_entity`].
    pub async fn resume(&self) -> Result<()> {
        Request::new(
            &self.client,
            self.key.clone().map(|key| (key, Ask::Resume { accept_changes: false })),
            accepted,
        )
        .await
    }
}

//! A client's use of entities.

use perdure_core::{Content, Key, Kind, Payload};
use perdure_engine::{Answer, Ask};
use serde::de::DeserializeOwned;

use super::request::accepted;
use super::run::result_of;
use super::{NAMESPACE, Request, Sending};
use crate::time::epoch_millis;
use crate::{
    Engine, Entity, EntityId, EntityRef, EntityStatus, Error, ErrorKind, Operation, Result, json,
};

impl Engine {
    /// Calls an entity's operation, and waits for its result. To make that safe to repeat after a
    /// crash, call it from a run.
    pub fn ask<T: DeserializeOwned>(&self, operation: Operation<T>) -> Request<T> {
        Request::new(self, self.operation(operation, true), result_of)
    }

    /// Sends an entity an operation one way.
    pub fn send<T>(&self, operation: Operation<T>) -> Sending {
        Sending(Request::new(self, self.operation(operation, false), accepted))
    }

    fn operation<T>(&self, operation: Operation<T>, is_call: bool) -> Result<(Key, Ask)> {
        self.registry().entity(operation.entity().name().as_bytes()).map_err(Error::invalid)?;
        let now = if operation.is_delayed() { epoch_millis(self.now()) } else { 0 };
        let addressed = operation.address(NAMESPACE.as_bytes(), now, is_call)?;
        let entity = addressed.entity.clone();
        Ok((
            entity,
            Content::Operate(perdure_core::Operation { is_call, ..addressed.into() }.into()).into(),
        ))
    }

    /// An entity's state, if it has any. This does not wait for a lock, so it may show the middle of
    /// a critical section.
    pub async fn read<E: Entity>(&self, entity: &impl EntityRef<E>) -> Result<Option<E>> {
        Ok(self.entity_status(entity).await?.state)
    }

    /// Like [`read`](Self::read), with who has it locked and what waits for it.
    pub async fn entity_status<E: Entity>(
        &self,
        entity: &impl EntityRef<E>,
    ) -> Result<EntityStatus<E>> {
        let key = entity.as_ref().key_in(NAMESPACE.as_bytes())?;
        let status = self.inspect(key.clone()).await?;
        let state = status
            .state
            .as_ref()
            .map(|state| json::read(format_args!("entity {key} holds"), state));
        let state = state.transpose()?;
        Ok(status.with_state(state))
    }

    pub(super) async fn inspect(&self, key: Key) -> Result<EntityStatus<Payload>> {
        match Request::new(self, Ok((key, Ask::Read)), |_, _, answer| Ok(answer)).await {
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
            .key_in(NAMESPACE.as_bytes())
            .map(|key| (key, Ask::Resume { accept_changes: false }));
        Request::new(self, prepared, accepted).await
    }

    /// The keys of all entities of a type, in order.
    pub async fn entity_keys<E: Entity>(&self) -> Result<Vec<String>> {
        let keys = self.keys(Kind::Entity, &format!("{}/", E::NAME)).await?;
        Ok(keys.iter().map(|key| key.id()[E::NAME.len() + 1..].into()).collect())
    }
}

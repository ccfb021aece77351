//! Entities.

use perdure_sdk::{Client, Result};
use serde::Serialize;
use utoipa::ToSchema;

use super::Value;

/// Where an entity stands.
#[derive(Debug, Serialize, ToSchema)]
pub struct EntityStatus {
    /// Absent if it has none yet, or was deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<Value>,
    /// The run that has it locked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    /// How many operations wait.
    pub backlog: usize,
    /// Whether they wait because no worker has its type.
    pub needs_worker: bool,
    /// The error of the last one-way operation that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// Why it is parked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked: Option<String>,
}

impl From<perdure_sdk::EntityStatus<Value>> for EntityStatus {
    fn from(status: perdure_sdk::EntityStatus<Value>) -> Self {
        let perdure_sdk::EntityStatus {
            state,
            holder,
            backlog,
            needs_worker,
            last_error,
            parked,
            ..
        } = status;
        Self { state, holder, backlog, needs_worker, last_error, parked }
    }
}

/// A page of keys.
#[derive(Debug, Serialize, ToSchema)]
pub struct EntityKeys {
    pub keys: Vec<String>,
    /// For `after`, if there are more.
    pub next: Option<String>,
}

impl EntityKeys {
    pub async fn fetch(
        client: &Client,
        name: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Self> {
        let mut keys = client.entity_keys_by_name(name, after, limit.saturating_add(1)).await?;
        let has_more = keys.len() > limit;
        keys.truncate(limit);
        Ok(Self { next: keys.last().filter(|_| has_more).cloned(), keys })
    }
}

/// What an operation returned.
#[derive(Debug, Serialize, ToSchema)]
pub struct Returned {
    pub result: Value,
}

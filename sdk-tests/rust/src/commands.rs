//! What the tests can ask of this program as a client.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use resonate_sdk::prelude::*;
use resonate_sdk::types::{PromiseRecord, Value as Payload};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::functions::{self, Handle, pack};

/// The SDK loses a result that arrives while no handle to it exists.
static HANDLES: Mutex<BTreeMap<String, Arc<Handle>>> = Mutex::new(BTreeMap::new());

/// Every field that some command has.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fields {
    how: String,
    id: String,
    func: String,
    args: Vec<Value>,
    target: Option<String>,
    timeout: Option<u64>,
    tags: HashMap<String, String>,
    timeout_at: i64,
    param: Value,
    value: Value,
    state: Option<String>,
    limit: Option<u32>,
    cursor: Option<String>,
    cron: String,
    template: String,
    address: String,
}

pub async fn perform(resonate: &Resonate, name: &str, fields: Fields) -> Result<Value> {
    let Resonate { promises, schedules, .. } = resonate;
    let Fields { id, func, args, tags, cron, limit, cursor, .. } = fields;
    let param = Payload::from_serializable(fields.param)?;
    let value = Payload::from_serializable(fields.value)?;
    let handle = || Arc::clone(&HANDLES.lock().unwrap()[&id]);
    let keep = |handle: Handle| {
        let stored_id = json!(handle.id);
        HANDLES.lock().unwrap().insert(id.clone(), Arc::new(handle));
        stored_id
    };
    Ok(match (name, fields.how.as_str()) {
        ("start", "run") => keep(functions::run(resonate, &id, &func, pack(args)).await?),
        ("start", "rpc") => {
            let mut call = resonate.rpc::<_, Value>(&id, &func, pack(args)).tags(tags);
            if let Some(target) = &fields.target {
                call = call.target(target);
            }
            if let Some(ms) = fields.timeout {
                call = call.timeout(Duration::from_millis(ms));
            }
            keep(call.spawn().await?)
        }
        ("attach", _) => keep(resonate.get(&id).await?),
        ("result", _) => handle().result().await?,
        ("done", _) => json!(handle().done().await?),
        ("schedule", _) => json!(resonate.schedule(&id, &cron, &func, pack(args)).await.map(drop)?),
        ("promise_create", _) => {
            summary(promises.create(&id, fields.timeout_at, param, tags).await?)
        }
        ("promise_get", _) => summary(promises.get(&id).await?),
        ("promise_settle", "resolve") => summary(promises.resolve(&id, value).await?),
        ("promise_settle", "reject") => summary(promises.reject(&id, value).await?),
        ("promise_settle", "cancel") => summary(promises.cancel(&id, value).await?),
        ("promise_register_listener", _) => {
            summary(promises.register_listener(&id, &fields.address).await?)
        }
        ("promise_search", _) => {
            let state = fields.state.as_deref();
            let page = promises.search(state, Some(tags), limit, cursor.as_deref()).await?;
            let ids: Vec<_> = page.promises.into_iter().map(|promise| promise.id).collect();
            json!({"ids": ids, "cursor": page.cursor})
        }
        ("schedule_create", _) => {
            json!(schedules.create(&id, &cron, &fields.template, 60_000, param, tags).await?.cron)
        }
        ("schedule_get", _) => json!(schedules.get(&id).await?.cron),
        ("schedule_delete", _) => json!(schedules.delete(&id).await?),
        ("schedule_search", _) => {
            let page = schedules.search(Some(tags), limit, cursor.as_deref()).await?;
            let ids: Vec<_> = page.schedules.into_iter().map(|schedule| schedule.id).collect();
            json!({"ids": ids, "cursor": page.cursor})
        }
        _ => return Err(Error::Application { message: format!("no such command: {name}") }),
    })
}

fn summary(promise: PromiseRecord) -> Value {
    let PromiseRecord { id, state, param, value, .. } = promise;
    json!({"id": id, "state": state, "param": param.data, "value": value.data})
}

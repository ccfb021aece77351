//! Waits until a run waits.

use std::time::Duration;

use perdure::{Client, Waiting};

use crate::support;

pub const MOMENT: Duration = Duration::from_millis(20);

pub async fn waits(engine: &Client, id: &str, is_it: impl Fn(&Waiting) -> bool) {
    support::until(&format!("run {id} to wait"), async || {
        let status = engine.status(id).await;
        status.is_ok_and(|status| status.pending.iter().any(|call| is_it(&call.waiting)))
    })
    .await;
}

pub async fn waits_for_client(engine: &Client, id: &str) {
    waits(engine, id, |on| matches!(on, Waiting::Promise { .. } | Waiting::Signal { .. })).await;
}

/// The notes that begin with `prefix`, each once, since a restart may repeat a step.
pub fn distinct(world: &support::World, prefix: &str) -> usize {
    let notes = world.notes().into_iter().filter(|text| text.starts_with(prefix));
    notes.collect::<std::collections::BTreeSet<_>>().len()
}

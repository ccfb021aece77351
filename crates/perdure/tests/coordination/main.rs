//! How runs, entities and clients act on each other.

mod bank;
mod cancellation;
mod compensation;
mod endless;
mod entities;
mod interplay;
mod locks;
mod promises;
mod signals;
#[allow(dead_code)]
#[path = "../api/support.rs"]
mod support;

use std::time::Duration;

use perdure::{Engine, Waiting};

const MOMENT: Duration = Duration::from_millis(20);

async fn waits(engine: &Engine, id: &str, is_it: impl Fn(&Waiting) -> bool) {
    support::until(&format!("run {id} to wait"), async || {
        let status = engine.status(id).await;
        status.is_ok_and(|status| status.pending.iter().any(|call| is_it(&call.waiting)))
    })
    .await;
}

async fn waits_for_client(engine: &Engine, id: &str) {
    waits(engine, id, |on| matches!(on, Waiting::Promise { .. } | Waiting::Signal { .. })).await;
}

/// The notes that begin with `prefix`, each once, since a restart may repeat a step.
fn distinct(world: &support::World, prefix: &str) -> usize {
    let notes = world.notes().into_iter().filter(|text| text.starts_with(prefix));
    notes.collect::<std::collections::BTreeSet<_>>().len()
}

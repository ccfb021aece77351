//! `crowd`: many clients that wait at once, and many workers. It is the server's memory that matters.

use std::sync::Arc;
use std::time::Instant;

use perdure::{Error, Result};
use tokio::task::JoinSet;

use super::cliffs::{Gate, wait};
use super::load::{Measured, new_id};
use super::report::Extra;
use super::{Bench, http};

const WORKERS: usize = 200;

/// Fewer than a listener's backlog, so that no connection has to be tried again.
const CONNECTING_AT_ONCE: u64 = 1000;

/// Each run's step waits until every client does. The latencies count from there.
pub async fn crowd(bench: &Bench<'_>, clients: u64) -> Result<(Measured, Extra)> {
    let target = Arc::new(bench.options.connection.target()?);
    let (address, is_http) = (Arc::new(target.address()?), bench.options.http);
    let mut workers = Vec::new();
    while workers.len() + 1 < WORKERS {
        workers.push(bench.options.worker(&bench.gate).await?);
    }
    let mut waiting = JoinSet::new();
    for count in 1..=clients {
        let (target, address) = (target.clone(), address.clone());
        waiting.spawn(async move {
            match is_http {
                true => http::run_alone(&address, &new_id(), "wait").await?,
                false => target.client().await?.run(new_id(), wait, None).await?,
            }
            Ok::<_, Error>(Instant::now())
        });
        if count.is_multiple_of(CONNECTING_AT_ONCE) || count == clients {
            tokio::select! {
                () = Gate::until(&bench.gate.arrived, count) => {}
                Some(early) = waiting.join_next() => return Err(early?.err().unwrap_or_else(|| Error::new("a run finished too soon"))),
            }
        }
    }
    let (connected, mut measured, opened) =
        (bench.client.workers().await?.len(), Measured::new()?, Instant::now());
    bench.gate.is_open.send_replace(true);
    while let Some(answered) = waiting.join_next().await {
        measured.record(answered?? - opened)?;
    }
    measured.elapsed = opened.elapsed();
    Ok((measured, vec![("workers", connected as f64)]))
}

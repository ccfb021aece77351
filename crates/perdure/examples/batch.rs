//! A batch of a million items for three tenants. One tenant has nearly all of them, and its limit
//! leaves room for the others, which finish first. A bad item fails alone.
//!
//! Run `cargo run --release --example batch -- ./data [ITEMS]`, kill it part-way, and run it again.

use std::collections::HashMap;
use std::time::Duration;

use perdure::{Context, Engine, Error, Limit, MapProgress, Result, Run, StepContext};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

const TENANTS: [&str; 3] = ["acme", "bolt", "cogs"];
const AT_ONCE: u32 = 200;

/// Stands in for a service that lets each tenant have only so many connections.
struct Service(HashMap<&'static str, Semaphore>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Summary {
    sum: u64,
    failed: usize,
}

fn is_bad(item: u64) -> bool {
    item % 1000 == 999
}

#[perdure::step(limit = Limit::new().concurrency(2 * AT_ONCE).tenant_concurrency(AT_ONCE))]
async fn process(cx: StepContext, tenant: String, item: u64) -> Result<u64> {
    let connections = &cx.state::<Service>()?.0[tenant.as_str()];
    let _connection = connections.try_acquire().map_err(|_| Error::new_final("over the limit"))?;
    tokio::time::sleep(Duration::from_millis(1)).await;
    if is_bad(item) { Err(Error::new_final("a bad item")) } else { Ok(2 * item) }
}

#[perdure::function]
async fn import(cx: Context, tenant: String, items: u64) -> Result<Summary> {
    let calls = cx.map(0..items, |item| cx.call(process, (tenant.clone(), item)));
    let results = calls.window(1000).publish_progress().await?;
    let failed = results.iter().filter(|result| result.is_err()).count();
    Ok(Summary { sum: results.into_iter().flatten().sum(), failed })
}

/// Prints a tenant's progress a tenth at a time, and checks its result.
async fn watch(tenant: &str, items: u64, run: Run<Summary>) -> Result<()> {
    let (mut progress, mut tenths) = (run.follow::<MapProgress>(), 0);
    while let Some(MapProgress { done, failed, .. }) = progress.next().await? {
        if done < items && done * 10 / items > tenths {
            tenths = done * 10 / items;
            println!("{tenant}: {done} of {items}, {failed} failed");
        }
    }
    let summary = run.result().await?;
    let sum = (0..items).filter(|item| !is_bad(*item)).map(|item| 2 * item).sum();
    assert_eq!(summary, Summary { sum, failed: (0..items).filter(|item| is_bad(*item)).count() });
    println!("{tenant}: finished {items}, {} failed", summary.failed);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let directory = arguments.next().unwrap_or("data".into());
    let total: u64 = match arguments.next() {
        Some(count) => count.to_string_lossy().parse().map_err(|_| "ITEMS must be a number")?,
        None => 1_000_000,
    };
    let service = Service(TENANTS.map(|tenant| (tenant, Semaphore::new(AT_ONCE as usize))).into());
    let builder = Engine::builder().register(import).register(process);
    let engine = builder.state(service).open(directory).await?;

    let (small, mut watchers) = (total / 100, Vec::new());
    for (tenant, items) in TENANTS.into_iter().zip([total - 2 * small, small, small]) {
        let start =
            engine.start(format!("import-{tenant}-{items}"), import, (tenant.into(), items));
        let run = start.tenant(tenant).await?; // its calls inherit the tenant
        watchers.push(tokio::spawn(watch(tenant, items, run)));
    }
    for watcher in watchers {
        watcher.await??;
    }
    engine.shutdown().await
}

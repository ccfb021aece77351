//! `list`: pages and counts among many runs, first at rest and then under full load.

use std::time::{Duration, Instant, SystemTime};

use perdure::{Client, Context, EngineBuilder, Error, Filter, Result, Stage};

use super::check;
use super::load::{Load, Measured, new_id};
use super::report::Extra;
use super::workloads::Workload;

/// How many of the runs are parked, whatever their number.
const PARKED: u64 = 10;
const PAGES_PER_FILTER: usize = 20;

pub fn register(builder: EngineBuilder) -> EngineBuilder {
    builder.register(listed)
}

#[perdure::function]
async fn listed(cx: Context, number: u64, parks: bool) -> Result<()> {
    match number % 100 {
        _ if parks => std::future::pending().await,
        0 => Err(Error::new("one in a hundred fails")),
        1 => cx.sleep(Duration::MAX).await,
        _ => Ok(()),
    }
}

async fn fill(client: &Client, runs: u64) -> Result<()> {
    let start = |number: u64| {
        let parks = number.is_multiple_of(runs / PARKED) && number < runs / PARKED * PARKED;
        let start = client.start(new_id(), listed, (number, parks));
        if number % 50 == 7 { start.tag("rare") } else { start }
    };
    for first in (0..runs).step_by(100_000) {
        let started = client.start_all((first..runs.min(first + 100_000)).map(start)).await;
        started.into_iter().try_for_each(|run| run.map(drop))?;
    }
    // Writing one waits for the runs' first turns too.
    client.checkpoint().await
}

async fn read_pages(client: &Client, filters: &[Filter]) -> Result<Measured> {
    let (mut measured, began) = (Measured::new()?, Instant::now());
    for first in filters {
        let mut filter = first.clone();
        for _ in 0..PAGES_PER_FILTER {
            let asked = Instant::now();
            let page = client.list(&filter).await?;
            measured.record(asked.elapsed())?;
            check(page.runs.len() == 100 || page.next.is_none())?;
            filter = page.next.map_or(first.clone(), |next| first.clone().after(next));
        }
    }
    measured.elapsed = began.elapsed();
    Ok(measured)
}

pub async fn list(client: &Client, runs: u64) -> Result<(Measured, Extra)> {
    let (runs, began) = (runs.max(PARKED), SystemTime::now());
    fill(client, runs).await?;
    let (ours, middle) = (Filter::new().function("listed"), began + began.elapsed()? / 2);
    let parked = ours.clone().started_since(began).stage(Stage::Parked);
    let filters = [
        Filter::new(),
        parked.clone(),
        Filter::new().stage(Stage::Failed),
        ours.clone().stage(Stage::Running),
        Filter::new().tag("rare"),
        Filter::new().id_prefix("c"),
        Filter::new().started_before(middle),
    ];
    let measured = read_pages(client, &filters).await?;
    let load = Load { workload: Workload::Hello5, concurrency: 2000, length: None, runs: u64::MAX };
    let (_, loaded) = load.apply_until(client, read_pages(client, &filters)).await?;
    let mut extra =
        vec![("loaded_p50_ms", loaded.millis(0.5)), ("loaded_max_ms", loaded.millis(1.0))];

    check(client.list(&parked).await?.runs.len() as u64 == PARKED)?;
    for (name, filter) in
        [("count_ms", ours.clone()), ("count_by_time_ms", ours.started_since(began))]
    {
        let asked = Instant::now();
        check(client.count(&filter).await? >= runs)?;
        extra.push((name, asked.elapsed().as_secs_f64() * 1e3));
    }
    Ok((measured, extra))
}

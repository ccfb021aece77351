//! The workloads whose steps take real time, each beside the same work without an engine.

use std::ops::Range;
use std::time::{Duration, Instant};

use perdure::{Client, Context, EngineBuilder, Result};

use super::check;
use super::load::{Measured, new_id};
use super::report::Extra;

const STEPS_PER_SEARCH: u64 = 1000;
const HASHING_STEP: Duration = Duration::from_millis(1);
const IMAGE_STEP: Duration = Duration::from_millis(50);

pub fn register(builder: EngineBuilder) -> EngineBuilder {
    builder.register(search).register(scan).register(recognise).register(stage)
}

/// The numbers whose hash begins with 20 zero bits.
fn collisions(range: Range<u64>) -> Vec<u64> {
    let mix =
        |hash: u64, _| (hash ^ (hash >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(1);
    range.filter(|number| (0..8).fold(*number, mix) >> 44 == 0).collect()
}

#[perdure::step]
fn scan(range: Range<u64>) -> Result<Vec<u64>> {
    Ok(collisions(range))
}

#[perdure::function]
async fn search(cx: Context, range: Range<u64>, per_step: u64) -> Result<Vec<u64>> {
    let length = (range.end - range.start) / 10;
    let parts = (0..10).map(|part| range.start + part * length).map(|start| start..start + length);
    let call = |part| {
        if length <= per_step { cx.call(scan, part) } else { cx.call(search, (part, per_step)) }
    };
    Ok(cx.try_join_all(parts.map(call)).await?.concat())
}

fn search_on_threads(count: u64) -> Result<Vec<u64>> {
    let threads = std::thread::available_parallelism()?.get() as u64;
    Ok(std::thread::scope(|scope| {
        let part = |part| {
            scope.spawn(move || collisions(count * part / threads..count * (part + 1) / threads))
        };
        let parts: Vec<_> = (0..threads).map(part).collect();
        parts.into_iter().flat_map(|part| part.join().expect("hashing does not panic")).collect()
    }))
}

/// Takes turns at the two, so that both meet the machine in the same mood.
async fn compare<T: PartialEq>(
    (length, runs): (Option<Duration>, u64),
    plain: impl AsyncFn() -> Result<T>,
    durable: impl AsyncFn() -> Result<T>,
) -> Result<(Measured, Extra)> {
    let (mut measured, mut plain_time, began) = (Measured::new()?, Duration::ZERO, Instant::now());
    while measured.latencies.len() < runs
        && (measured.latencies.is_empty() || length.is_none_or(|length| began.elapsed() < length))
    {
        let first = Instant::now();
        let (expected, second) = (plain().await?, Instant::now());
        check(durable().await? == expected)?;
        let latency = second.elapsed();
        measured.record(latency)?;
        (measured.elapsed, plain_time) =
            (measured.elapsed + latency, plain_time + (second - first));
    }
    let plain_ms = plain_time.as_secs_f64() * 1e3 / measured.latencies.len() as f64;
    let share = plain_time.div_duration_f64(measured.elapsed);
    Ok((measured, vec![("plain_ms", plain_ms), ("share_of_plain_speed", share)]))
}

pub async fn collision(
    client: &Client,
    until: (Option<Duration>, u64),
) -> Result<(Measured, Extra)> {
    const SAMPLE: u64 = 4_000_000;
    let began = Instant::now();
    std::hint::black_box(collisions(std::hint::black_box(0..SAMPLE)));
    let per_step = (SAMPLE as f64 * HASHING_STEP.div_duration_f64(began.elapsed())).ceil() as u64;
    let count = per_step * STEPS_PER_SEARCH;
    let durable = async || client.run(new_id(), search, (0..count, per_step)).await;
    compare(until, async || search_on_threads(count), durable).await
}

async fn work_on(image: String, stage: &str) -> String {
    tokio::time::sleep(IMAGE_STEP).await;
    format!("{stage}({image})")
}

#[perdure::step]
async fn stage(image: String, name: String) -> Result<String> {
    Ok(work_on(image, &name).await)
}

async fn pipeline<F: Future<Output = Result<String>>>(
    step: impl Fn(String, &'static str) -> F,
) -> Result<String> {
    let image = step(step("image".into(), "describe").await?, "convert").await?;
    let (labels, thumbnail) =
        tokio::try_join!(biased; step(image.clone(), "label"), step(image, "shrink"))?;
    step(labels + &thumbnail, "store").await
}

#[perdure::function]
async fn recognise(cx: Context) -> Result<String> {
    pipeline(|image, name| cx.call(stage, (image, name.into()))).await
}

pub async fn images(client: &Client, until: (Option<Duration>, u64)) -> Result<(Measured, Extra)> {
    let plain =
        async || pipeline(|image, name| async move { Ok(work_on(image, name).await) }).await;
    compare(until, plain, async || client.run(new_id(), recognise, ()).await).await
}

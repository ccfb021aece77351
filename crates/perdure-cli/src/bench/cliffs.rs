//! Workloads that look for a cliff: a size at which cost or memory stops being level.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use perdure::{Client, Context, EngineBuilder, ErrorKind, Result, StepContext};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::load::{Load, Measured, new_id};
use super::report::Extra;
use super::workloads::{Workload, square};
use super::{Bench, Options, check};

const PAYLOAD_BYTES: usize = 64 << 20;
/// With this many steps at once of this length, an engine can finish 5,000 runs a second.
pub const OVERLOAD_STEPS: usize = 250;
const OVERLOAD_STEP: Duration = Duration::from_millis(50);
const OFFERED_PER_SECOND: f64 = 50_000.0;

/// What the steps of these workloads share with the bench.
#[derive(Clone, Default)]
pub struct Gate {
    pub is_open: watch::Sender<bool>,
    pub arrived: Arc<AtomicU64>,
    passed: Arc<AtomicU64>,
}

impl Gate {
    pub async fn until(counter: &AtomicU64, count: u64) {
        while counter.load(Ordering::Relaxed) < count {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

pub fn register(builder: EngineBuilder) -> EngineBuilder {
    let builder =
        builder.register(pass).register(wait).register(long).register(slow).register(pause);
    builder.register(large).register(make_text)
}

#[perdure::step]
async fn pass(cx: StepContext) -> Result<()> {
    let gate = cx.state::<Gate>()?;
    gate.arrived.fetch_add(1, Ordering::Relaxed);
    gate.is_open.subscribe().wait_for(|is_open| *is_open).await?;
    gate.passed.fetch_add(1, Ordering::Relaxed);
    Ok(())
}

#[perdure::function]
pub async fn wait(cx: Context, until: Option<SystemTime>) -> Result<()> {
    if let Some(until) = until {
        cx.sleep(until.duration_since(cx.now()).unwrap_or_default()).await?;
    }
    cx.call(pass, ()).await
}

/// Returns the sum, and the time at each tenth of the way.
#[perdure::function]
async fn long(cx: Context, tenth: u64) -> Result<(u64, Vec<SystemTime>)> {
    let (mut sum, mut times) = (0, vec![cx.now()]);
    for _ in 0..10 {
        for number in 0..tenth {
            sum += cx.call(square, number % 2).await?;
        }
        times.push(cx.now());
    }
    cx.call(pass, ()).await.map(|()| (sum, times))
}

#[perdure::step]
fn make_text() -> Result<String> {
    let block: String = std::iter::repeat_with(fastrand::alphanumeric).take(1 << 20).collect();
    let mut text = block.repeat(PAYLOAD_BYTES >> 20);
    text.truncate(PAYLOAD_BYTES - "\"\"".len());
    Ok(text)
}

#[perdure::function]
async fn large(cx: Context) -> Result<usize> {
    Ok(cx.call(make_text, ()).await?.len())
}

#[perdure::step]
async fn pause() -> Result<()> {
    tokio::time::sleep(OVERLOAD_STEP).await;
    Ok(())
}

#[perdure::function]
async fn slow(cx: Context) -> Result<()> {
    cx.call(pause, ()).await
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Small runs, one at a time, for as long as `work` takes. They are what the report's figures are of.
async fn beside_small_runs<T>(
    client: &Client,
    work: impl Future<Output = Result<T>>,
) -> Result<(Measured, T)> {
    let load = Load { workload: Workload::Hello3, concurrency: 1, length: None, runs: u64::MAX };
    load.apply_until(client, work).await
}

pub async fn long_run(bench: &mut Bench<'_>, steps: u64) -> Result<(Measured, Extra)> {
    let (id, tenth, began) = (new_id(), steps.div_ceil(20) * 2, Instant::now());
    bench.client.start(&id, long, tenth).await?;
    Gate::until(&bench.gate.arrived, 1).await;
    let measured = Measured::of_one(began.elapsed())?;
    bench.reopen().await?;
    bench.gate.is_open.send_replace(true);
    let replay = Instant::now();
    let (sum, times) = bench.client.run(&id, long, tenth).await?;
    let replay = replay.elapsed();
    check(sum == tenth * 5)?;
    let per_step = |at: usize| {
        millis(times[at + 1].duration_since(times[at]).unwrap_or_default()) * 1e3 / tenth as f64
    };
    // A step is three entries: its call, the turn that gets its result, and that result.
    let replayed = (tenth * 30) as f64 / replay.as_secs_f64();
    Ok((
        measured,
        vec![
            ("first_tenth_us_per_step", per_step(0)),
            ("last_tenth_us_per_step", per_step(9)),
            ("replayed_entries_per_second", replayed),
        ],
    ))
}

/// Runs in a process of its own, which then dies without a shutdown.
pub async fn prepare_backlog(bench: &Bench<'_>, workload: Workload, runs: u64) -> Result<()> {
    // Timers must not fire before the last run has started, so the first tenth sets the pace.
    let (began, mut until) = (Instant::now(), None);
    if workload == Workload::Timers {
        let pace = Load {
            workload: Workload::Waiting,
            concurrency: 2000,
            length: None,
            runs: runs.div_ceil(10),
        };
        pace.apply(&bench.client).await?;
        until = Some(SystemTime::now() + began.elapsed() * 20 + Duration::from_secs(2));
    }
    let mut starts = JoinSet::<Result<()>>::new();
    for first in 0..runs.min(2000) {
        let client = bench.client.clone();
        starts.spawn(async move {
            for _ in (first..runs).step_by(2000) {
                client.start(new_id(), wait, until).await?;
            }
            Ok(())
        });
    }
    starts.join_all().await.into_iter().collect::<Result<()>>()?;
    let left = until.map_or(Ok(Duration::ZERO), |until| until.duration_since(SystemTime::now()));
    Ok(write!(std::io::stdout(), "{}", left.map_err(|_| "the timers fired too soon")?.as_millis())?)
}

/// Leaves `store` with a backlog that is all due.
pub fn make_backlog(options: &Options, store: &std::path::Path, runs: u64) -> Result<()> {
    // Runs with a step under way are not evicted, so they need memory until the process dies.
    let (name, memory) = match options.workload {
        Workload::Timers => ("timers", options.memory.as_u64()),
        _ => ("pending", options.memory.as_u64().max(runs.saturating_mul(8 << 10))),
    };
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.args([
        "bench",
        name,
        "--prepare",
        "--runs",
        &runs.to_string(),
        "--memory",
        &memory.to_string(),
    ]);
    let output =
        command.arg("--store").arg(store).stderr(std::process::Stdio::inherit()).output()?;
    let left =
        String::from_utf8(output.stdout)?.parse().map_err(|_| "the backlog could not be made")?;
    std::thread::sleep(Duration::from_millis(left));
    Ok(())
}

pub async fn drain(bench: &Bench<'_>, runs: u64) -> Result<(Measured, Extra)> {
    bench.gate.is_open.send_replace(true);
    let drained = async {
        Gate::until(&bench.gate.passed, runs).await;
        Ok(())
    };
    let (measured, ()) = beside_small_runs(&bench.client, drained).await?;
    check(bench.gate.passed.load(Ordering::Relaxed) == runs)?;
    let drained = runs as f64 / measured.elapsed.as_secs_f64();
    Ok((measured, vec![("drained_per_second", drained)]))
}

pub async fn payload(bench: &Bench<'_>, runs: u64) -> Result<(Measured, Extra)> {
    let write_and_sync = || {
        let (bytes, mut file) = (vec![1; PAYLOAD_BYTES], tempfile::tempfile_in(bench.store)?);
        let began = Instant::now();
        file.write_all(&bytes).and_then(|()| file.sync_data()).map(|()| began.elapsed())
    };
    let mut plain = (0..5).map(|_| write_and_sync()).collect::<Result<Vec<_>, _>>()?;
    plain.sort();
    let large_runs = async {
        for _ in 0..runs {
            check(bench.client.run(new_id(), large, ()).await? == PAYLOAD_BYTES - 2)?;
        }
        bench.client.checkpoint().await
    };
    let (measured, ()) = beside_small_runs(&bench.client, large_runs).await?;
    let each = millis(measured.elapsed) / runs as f64;
    Ok((measured, vec![("large_run_ms", each), ("plain_write_and_sync_ms", millis(plain[2]))]))
}

/// An open loop: callers come at a fixed rate, whatever became of those before them.
pub async fn overload(bench: &Bench<'_>, length: Duration) -> Result<(Measured, Extra)> {
    let (began, mut measured, mut callers) = (Instant::now(), Measured::new()?, JoinSet::new());
    let (mut offered, mut refused, mut most_waiting) = (0.0, 0.0, 0);
    while began.elapsed() < length {
        while offered < began.elapsed().as_secs_f64() * OFFERED_PER_SECOND {
            let (client, asked) = (bench.client.clone(), Instant::now());
            callers.spawn(
                async move { client.run(new_id(), slow, ()).await.map(|()| asked.elapsed()) },
            );
            offered += 1.0;
        }
        while let Some(caller) = callers.try_join_next() {
            match caller? {
                Ok(latency) => measured.record(latency)?,
                Err(error) if error.kind() == ErrorKind::Overloaded => refused += 1.0,
                Err(error) => return Err(error),
            }
        }
        most_waiting = most_waiting.max(callers.len());
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    measured.elapsed = began.elapsed();
    Ok((
        measured,
        vec![("offered", offered), ("refused", refused), ("most_waiting", most_waiting as f64)],
    ))
}

//! `perdure bench`: a closed loop of runs through the public API.

mod load;
mod report;
mod workloads;

use std::io::Write;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use perdure::{Engine, Error, Pipelining, Result};

use self::load::Load;
use self::report::{Counters, Report};
use self::workloads::Workload;

const DEFAULT_LENGTH: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Options {
    workload: Workload,
    /// The directory of the store [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Which work may start before its cause is on disk
    #[arg(long, default_value = "declared")]
    pipelining: Ahead,
    /// Latency added to each commit, to stand in for cloud storage
    #[arg(long, value_name = "DURATION", default_value = "0ms", value_parser = humantime::parse_duration)]
    commit_delay: Duration,
    /// Start no run after this long [default: 10, unless --runs is given]
    #[arg(long, value_name = "N", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Start no more runs than this
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroU64>,
    /// Runs in flight [default: 2000 for hello5, otherwise 1]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroU32>,
    /// The engine's memory budget
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: ByteSize,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Ahead {
    /// Functions, messages and speculative steps
    Declared,
    /// Every step too
    All,
    /// Nothing
    Off,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let length = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    length.filter(|length| !length.is_zero()).ok_or("expected a number of seconds above zero")
}

pub async fn run(options: Options) -> Result<()> {
    let temporary;
    let store = match &options.store {
        Some(store) => store.as_path(),
        None => {
            temporary = tempfile::tempdir()?;
            temporary.path()
        }
    };
    let pipelining = match options.pipelining {
        Ahead::Declared => Pipelining::Declared,
        Ahead::All => Pipelining::All,
        Ahead::Off => Pipelining::Off,
    };
    let builder = Engine::builder()
        .pipelining(pipelining)
        .commit_delay(options.commit_delay)
        .memory(options.memory.as_u64());
    let engine = workloads::register(builder).open(store).await?;

    let workload = options.workload;
    let load = Load {
        workload,
        concurrency: options.concurrency.map_or(workload.concurrency(), NonZeroU32::get),
        length: options.seconds.or(options.runs.is_none().then_some(DEFAULT_LENGTH)),
        runs: options.runs.map_or(u64::MAX, NonZeroU64::get),
    };
    let before = Counters::read(&engine);
    // An interruption returns through here too, so that the temporary store is removed.
    let measured = tokio::select! {
        measured = load.apply(&engine) => measured,
        _ = tokio::signal::ctrl_c() => Err(Error::new("interrupted")),
    };
    let after = Counters::read(&engine);
    engine.shutdown().await?;

    let report = Report::new(&load, &measured?, before, after);
    let text = if options.json { serde_json::to_string(&report)? } else { report.to_string() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

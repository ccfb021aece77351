//! `perdure bench`: a closed loop of runs through the public API.

mod cliffs;
mod entities;
mod lists;
mod load;
mod overhead;
mod report;
mod workloads;

use std::io::Write;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use perdure::{Engine, Error, Pipelining, Result};

use self::cliffs::Gate;
use self::load::{Load, Measured};
use self::report::{Counters, Extra, Report, Samples};
use self::workloads::Workload;

const DEFAULT_LENGTH: Duration = Duration::from_secs(10);
const MILLION: u64 = 1_000_000;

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
    /// Start no more runs than this [default: a million for waiting, long, timers, pending and list]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroU64>,
    /// Runs in flight [default: 2000 for hello5 and waiting, 256 for bank, 16 for wordcount, otherwise 1]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroU32>,
    /// The engine's memory budget
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: ByteSize,
    /// How long finished runs are kept [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    retention: Option<Duration>,
    /// The text that wordcount counts [default: the Apache licence]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// End as a killed process would, so that the next command on --store has to recover
    #[arg(long, requires = "store")]
    no_shutdown: bool,
    #[arg(long, hide = true)]
    prepare: bool,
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

fn check(is_right: bool) -> Result<()> {
    if is_right { Ok(()) } else { Err(Error::new("a result is wrong")) }
}

/// An open engine, and what is needed to open it again.
struct Bench<'a> {
    options: &'a Options,
    store: &'a Path,
    gate: Gate,
    engine: Engine,
    /// As of a reopening, which resets the engine's counts.
    last_counters: Option<Counters>,
}

pub async fn run(options: Options) -> Result<()> {
    let temporary = options.store.is_none().then(tempfile::tempdir).transpose()?;
    let store = options.store.as_deref().or(temporary.as_ref().map(|directory| directory.path()));
    // An interruption returns through here too, so that the temporary store is removed.
    let report = tokio::select! {
        report = measure(&options, store.expect("one is given or made")) => report?,
        _ = tokio::signal::ctrl_c() => return Err(Error::new("interrupted")),
    };
    let text = if options.json { report.to_json() } else { report.to_table() };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

async fn measure(options: &Options, store: &Path) -> Result<Report> {
    let has_backlog = matches!(options.workload, Workload::Timers | Workload::Pending);
    if has_backlog && !options.prepare {
        cliffs::make_backlog(options, store, options.runs_or(MILLION))?;
    }
    let (gate, opening) = (Gate::default(), Instant::now());
    let engine = options.open(store, &gate).await?;
    let opening = ("open_ms", opening.elapsed().as_secs_f64() * 1e3);
    let mut bench = Bench { options, store, gate, engine, last_counters: None };
    if has_backlog && options.prepare {
        cliffs::prepare_backlog(&bench, options.workload, options.runs_or(MILLION)).await?;
        std::io::stdout().flush()?;
        std::process::exit(0);
    }

    let (before, mut samples) = (Counters::read(&bench.engine), Samples::default());
    let (measured, mut extra) = tokio::select! {
        measured = bench.apply() => measured?,
        never = samples.take_for_ever(store) => match never {},
    };
    extra.push(opening);
    let after = bench.last_counters.unwrap_or(Counters::read(&bench.engine));
    match options.no_shutdown {
        true => std::mem::forget(bench.engine),
        false => bench.engine.shutdown().await?,
    }
    let mut report =
        Report::new(serde_json::to_value(options.workload)?, &measured, extra, [before, after]);
    report.add_trend(&measured, &samples);
    Ok(report)
}

impl Bench<'_> {
    async fn apply(&mut self) -> Result<(Measured, Extra)> {
        let options @ &Options { workload, seconds, runs, concurrency, .. } = self.options;
        let (runs, length) = match workload {
            Workload::Long => return cliffs::long_run(self, options.runs_or(MILLION)).await,
            Workload::Timers | Workload::Pending => {
                return cliffs::drain(self, options.runs_or(MILLION)).await;
            }
            Workload::List => return lists::list(&self.engine, options.runs_or(MILLION)).await,
            Workload::Payload => return cliffs::payload(self, options.runs_or(10)).await,
            Workload::Overload => {
                return cliffs::overload(self, seconds.unwrap_or(DEFAULT_LENGTH)).await;
            }
            Workload::Waiting if seconds.is_none() => (options.runs_or(MILLION), None),
            _ => (options.runs_or(u64::MAX), seconds.or(runs.is_none().then_some(DEFAULT_LENGTH))),
        };
        let concurrency = concurrency.map_or(workload.concurrency(), NonZeroU32::get);
        let (engine, load) = (&self.engine, Load { workload, concurrency, length, runs });
        match workload {
            Workload::Bank => entities::bank(engine, load).await,
            Workload::Wordcount => entities::wordcount(engine, load, options.text.as_deref()).await,
            Workload::Collision => overhead::collision(engine, (length, runs)).await,
            Workload::Images => overhead::images(engine, (length, runs)).await,
            _ => Ok((load.apply(engine).await?, Extra::new())),
        }
    }

    async fn reopen(&mut self) -> Result<()> {
        self.last_counters = Some(Counters::read(&self.engine));
        self.engine.shutdown().await?;
        self.engine = self.options.open(self.store, &self.gate).await?;
        Ok(())
    }
}

impl Options {
    fn runs_or(&self, default: u64) -> u64 {
        self.runs.map_or(default, NonZeroU64::get)
    }

    async fn open(&self, store: &Path, gate: &Gate) -> Result<Engine> {
        let pipelining = match self.pipelining {
            Ahead::Declared => Pipelining::Declared,
            Ahead::All => Pipelining::All,
            Ahead::Off => Pipelining::Off,
        };
        let mut builder = Engine::builder()
            .state(gate.clone())
            .pipelining(pipelining)
            .commit_delay(self.commit_delay)
            .memory(self.memory.as_u64());
        if let Some(retention) = self.retention {
            builder = builder.retention(retention);
        }
        if self.workload == Workload::Overload {
            builder = builder.max_steps(cliffs::OVERLOAD_STEPS);
        }
        let parts = [
            workloads::register,
            cliffs::register,
            entities::register,
            overhead::register,
            lists::register,
        ];
        parts.into_iter().fold(builder, |builder, register| register(builder)).open(store).await
    }
}

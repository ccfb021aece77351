//! `perdure bench`: a closed loop of runs through the public API.

mod cliffs;
mod crowd;
mod entities;
mod http;
mod lists;
mod load;
mod overhead;
mod report;
mod resonate;
mod workloads;

use std::io::Write;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use perdure::{Client, Engine, EngineBuilder, Error, Pipelining, Result, Worker};

use self::cliffs::Gate;
use self::load::{Load, Measured};
use self::report::{Counters, Extra, Report, Samples};
use self::workloads::Workload;
use crate::connection::Connection;

const DEFAULT_LENGTH: Duration = Duration::from_secs(10);
const MILLION: u64 = 1_000_000;

#[derive(Args)]
#[command(mut_arg("url", |url| url.env(None).help("Be a client and a worker of this server, in place of an embedded engine")
.conflicts_with_all(["store", "pipelining", "commit_delay", "memory", "retention"])))]
pub struct Options {
    workload: Workload,
    /// Start and await the runs over plain HTTP
    #[arg(long, requires = "url")]
    http: bool,
    /// Speak the Resonate protocol, as its SDKs do for local steps
    #[arg(long, requires = "url", conflicts_with = "http")]
    resonate: bool,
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
    /// Runs in flight [default: 2000 for hello5 and waiting, 256 for bank and empty, 16 for wordcount, otherwise 1]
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
    #[command(flatten)]
    connection: Connection,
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

/// What runs the workload's code.
enum Host {
    Engine(Engine),
    Worker(Worker),
}

/// An open engine, and what is needed to open it again.
struct Bench<'a> {
    options: &'a Options,
    store: &'a Path,
    gate: Gate,
    client: Client,
    host: Host,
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
    options.check_fit()?;
    if has_backlog && !options.prepare {
        cliffs::make_backlog(options, store, options.runs_or(MILLION))?;
    }
    let (gate, opening) = (Gate::default(), Instant::now());
    let (client, host) = options.open(store, &gate).await?;
    let opening = ("open_ms", opening.elapsed().as_secs_f64() * 1e3);
    let mut bench = Bench { options, store, gate, client, host, last_counters: None };
    if has_backlog && options.prepare {
        cliffs::prepare_backlog(&bench, options.workload, options.runs_or(MILLION)).await?;
        std::io::stdout().flush()?;
        std::process::exit(0);
    }

    let (before, mut samples) = (bench.counters().await?, Samples::default());
    let (measured, mut extra) = tokio::select! {
        measured = bench.apply() => measured?,
        never = samples.take_for_ever(store) => match never {},
    };
    extra.push(opening);
    let after = bench.last_counters.unwrap_or(bench.counters().await?);
    match options.no_shutdown {
        true => std::mem::forget(bench),
        false => bench.host.shutdown().await?,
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
            Workload::Crowd => return crowd::crowd(self, options.runs_or(10_000)).await,
            Workload::List => return lists::list(&self.client, options.runs_or(MILLION)).await,
            Workload::Payload => return cliffs::payload(self, options.runs_or(10)).await,
            Workload::Overload => {
                return cliffs::overload(self, seconds.unwrap_or(DEFAULT_LENGTH)).await;
            }
            Workload::Waiting if seconds.is_none() => (options.runs_or(MILLION), None),
            _ => (options.runs_or(u64::MAX), seconds.or(runs.is_none().then_some(DEFAULT_LENGTH))),
        };
        let concurrency = concurrency.map_or(workload.concurrency(), NonZeroU32::get);
        let (client, load) = (&self.client, Load { workload, concurrency, length, runs });
        match workload {
            _ if options.resonate || workload == Workload::Empty => {
                let runner = resonate::Resonate::new(options.connection.target()?.address()?)?;
                Ok((load.apply(&runner).await?, Extra::new()))
            }
            _ if options.http => Ok((
                load.apply(&http::Http::connect(options.connection.target()?.address()?).await?)
                    .await?,
                Extra::new(),
            )),
            Workload::Bank => entities::bank(client, load).await,
            Workload::Wordcount => entities::wordcount(client, load, options.text.as_deref()).await,
            Workload::Collision => overhead::collision(client, (length, runs)).await,
            Workload::Images => overhead::images(client, (length, runs)).await,
            _ => Ok((load.apply(client).await?, Extra::new())),
        }
    }

    async fn counters(&self) -> Result<Counters> {
        Counters::read(&self.client, matches!(self.host, Host::Engine(_))).await
    }

    async fn reopen(&mut self) -> Result<()> {
        self.last_counters = Some(self.counters().await?);
        self.host.shutdown().await?;
        (self.client, self.host) = self.options.open(self.store, &self.gate).await?;
        Ok(())
    }
}

impl Host {
    async fn shutdown(&self) -> Result<()> {
        match self {
            Self::Engine(engine) => engine.shutdown().await,
            Self::Worker(worker) => worker.shutdown().await,
        }
    }
}

impl Options {
    fn runs_or(&self, default: u64) -> u64 {
        self.runs.map_or(default, NonZeroU64::get)
    }

    fn check_fit(&self) -> Result<()> {
        match (self.workload, self.connection.given.has_url()) {
            (Workload::Crowd | Workload::Empty, false) => {
                Err(Error::invalid("this workload needs --url"))
            }
            (Workload::Timers | Workload::Pending, true) => {
                Err(Error::invalid("this workload opens a store of its own, so it takes no --url"))
            }
            _ => Ok(()),
        }
    }

    async fn open(&self, store: &Path, gate: &Gate) -> Result<(Client, Host)> {
        if self.connection.given.has_url() {
            crate::raise_file_limit();
            return Ok((self.connection.client().await?, Host::Worker(self.worker(gate).await?)));
        }
        let engine = self.builder(gate).open(store).await?;
        Ok((engine.client(), Host::Engine(engine)))
    }

    async fn worker(&self, gate: &Gate) -> Result<Worker> {
        let ((_, worker), target) = (self.builder(gate).split(), self.connection.target()?);
        let worker = match self.workload {
            Workload::Overload => worker.max_steps(cliffs::OVERLOAD_STEPS),
            // It is stopped with a step that waits for the next worker.
            Workload::Long => worker.grace(Duration::ZERO),
            _ => worker,
        };
        target.apply(worker.connect(&target.url)).await
    }

    fn builder(&self, gate: &Gate) -> EngineBuilder {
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
        parts.into_iter().fold(builder, |builder, register| register(builder))
    }
}

//! The figures of one measurement.

use std::fmt;

use perdure::{Engine, Metrics};
use serde::Serialize;

use super::load::{Load, Measured};
use super::workloads::Workload;

#[derive(Clone, Copy)]
pub struct Counters {
    engine: Metrics,
    written: Option<u64>,
}

impl Counters {
    pub fn read(engine: &Engine) -> Self {
        Self { engine: engine.metrics(), written: process_figure("io", "write_bytes:") }
    }
}

/// A number that Linux keeps about this process.
fn process_figure(file: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

#[derive(Serialize)]
pub struct Report {
    workload: Workload,
    concurrency: u32,
    runs: u64,
    seconds: f64,
    per_second: f64,
    p50_ms: f64,
    p95_ms: f64,
    p99_ms: f64,
    commits_per_run: f64,
    /// Everything sent to the disk: log, checkpoints and compaction.
    bytes_per_run: Option<u64>,
    log_bytes_per_run: u64,
    peak_rss_mib: Option<u64>,
}

impl Report {
    pub fn new(load: &Load, measured: &Measured, before: Counters, after: Counters) -> Self {
        let (runs, seconds) = (measured.latencies.len(), measured.elapsed.as_secs_f64());
        let rounded = |value: f64| (value * 1e4).round() / 1e4;
        let latency =
            |quantile| rounded(measured.latencies.value_at_quantile(quantile) as f64 / 1e6);
        Self {
            workload: load.workload,
            concurrency: load.concurrency,
            runs,
            seconds: rounded(seconds),
            per_second: rounded(runs as f64 / seconds),
            p50_ms: latency(0.5),
            p95_ms: latency(0.95),
            p99_ms: latency(0.99),
            commits_per_run: rounded(
                (after.engine.commits - before.engine.commits) as f64 / runs as f64,
            ),
            bytes_per_run: after
                .written
                .zip(before.written)
                .map(|(after, before)| (after - before) / runs),
            log_bytes_per_run: (after.engine.log_bytes - before.engine.log_bytes) / runs,
            peak_rss_mib: process_figure("status", "VmHWM:").map(|kib| kib / 1024),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs, seconds, concurrency, per_second, p50_ms, p95_ms, p99_ms, .. } = self;
        let known =
            |figure: Option<u64>| figure.map_or("unknown".into(), |figure| figure.to_string());
        writeln!(
            f,
            "runs             {runs} in {seconds:.1} s, {concurrency} in flight, all checked"
        )?;
        writeln!(f, "per second       {per_second:.1}")?;
        writeln!(f, "latency, ms      p50 {p50_ms:.2}, p95 {p95_ms:.2}, p99 {p99_ms:.2}")?;
        writeln!(f, "commits per run  {}", self.commits_per_run)?;
        writeln!(
            f,
            "bytes per run    {} ({} of log)",
            known(self.bytes_per_run),
            self.log_bytes_per_run
        )?;
        write!(f, "peak memory, MiB {}", known(self.peak_rss_mib))
    }
}

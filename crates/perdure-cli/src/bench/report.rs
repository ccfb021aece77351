//! The figures of one measurement.

use std::path::Path;
use std::time::Duration;

use perdure::{Client, Metrics};
use serde_json::{Value, json};

use super::load::Measured;

/// Figures that only some workloads have.
pub type Extra = Vec<(&'static str, f64)>;

#[derive(Clone, Copy)]
pub struct Counters {
    engine: Metrics,
    /// Everything sent to the disk: log, checkpoints and compaction. A server does not say.
    written: Option<u64>,
}

impl Counters {
    pub async fn read(client: &Client, is_embedded: bool) -> perdure::Result<Self> {
        Ok(Self {
            engine: client.metrics().await?,
            written: process_figure("io", "write_bytes:").filter(|_| is_embedded),
        })
    }
}

/// A number that Linux keeps about this process.
fn process_figure(file: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

fn memory_mib(label: &str) -> Option<u64> {
    process_figure("status", label).map(|kib| kib >> 10)
}

fn bytes_under(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

/// Memory and disk in MiB, at each second.
#[derive(Default)]
pub struct Samples(Vec<(Option<u64>, u64)>);

impl Samples {
    pub async fn take_for_ever(&mut self, store: &Path) -> std::convert::Infallible {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.tick().await;
        loop {
            seconds.tick().await;
            self.0.push((memory_mib("VmRSS:"), bytes_under(store) >> 20));
        }
    }
}

pub struct Report(Vec<(&'static str, Value)>);

fn rounded(value: f64) -> Value {
    if value >= 1000.0 { json!(value.round() as u64) } else { json!((value * 1e4).round() / 1e4) }
}

impl Report {
    pub fn new(
        workload: Value,
        measured: &Measured,
        extra: Extra,
        [before, after]: [Counters; 2],
    ) -> Self {
        let (runs, seconds) = (measured.latencies.len(), measured.elapsed.as_secs_f64());
        let latency = |quantile| rounded(measured.millis(quantile));
        let per_run =
            |after: u64, before: u64| rounded((after - before) as f64 / runs.max(1) as f64);
        let mut figures = vec![
            ("workload", workload),
            ("runs", json!(runs)),
            ("seconds", rounded(seconds)),
            ("per_second", rounded(runs as f64 / seconds)),
            ("p50_ms", latency(0.5)),
            ("p95_ms", latency(0.95)),
            ("p99_ms", latency(0.99)),
            ("max_ms", latency(1.0)),
            ("commits_per_run", per_run(after.engine.commits, before.engine.commits)),
            ("bytes_per_run", json!(after.written.zip(before.written).map(|(a, b)| per_run(a, b)))),
            ("log_bytes_per_run", per_run(after.engine.log_bytes, before.engine.log_bytes)),
            ("peak_rss_mib", json!(memory_mib("VmHWM:"))),
        ];
        figures.extend(extra.into_iter().map(|(name, value)| (name, rounded(value))));
        Self(figures)
    }

    /// For a long measurement, adds the mean speed and the most memory and disk in each tenth of it.
    pub fn add_trend(&mut self, measured: &Measured, Samples(samples): &Samples) {
        let length = (measured.elapsed.as_secs_f64() / 10.0) as usize;
        if length < 3 {
            return;
        }
        let speeds = measured.each_second.chunks_exact(length).take(10);
        let speeds: Value = speeds.map(|tenth| tenth.iter().sum::<u64>() / length as u64).collect();
        let tenths = || samples.chunks(length).take(10);
        let memory = tenths().map(|tenth| tenth.iter().map(|sample| sample.0).max().flatten());
        let disk = tenths().map(|tenth| tenth.iter().map(|sample| sample.1).max());
        self.0.push(("per_second_by_tenth", speeds));
        self.0.extend([
            ("rss_mib_by_tenth", memory.collect()),
            ("disk_mib_by_tenth", disk.collect()),
        ]);
    }

    pub fn to_json(&self) -> String {
        let fields = self.0.iter().map(|(name, value)| format!("\"{name}\":{value}"));
        format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
    }

    pub fn to_table(&self) -> String {
        let lines = self
            .0
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| format!("{name:<28}{}", value.to_string().trim_matches('"')));
        lines.collect::<Vec<_>>().join("\n")
    }
}

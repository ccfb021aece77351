//! Keeps a number of runs in flight, and times each from request to result.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use perdure::{Client, Result};
use tokio::task::JoinSet;

use super::workloads::Workload;

#[derive(Clone, Copy)]
pub struct Load {
    pub workload: Workload,
    pub concurrency: u32,
    pub length: Option<Duration>,
    pub runs: u64,
}

#[derive(Clone)]
pub struct Measured {
    pub elapsed: Duration,
    /// In nanoseconds.
    pub latencies: Histogram<u64>,
    /// How many runs ended in each second.
    pub each_second: Vec<u64>,
}

/// A way to the engine.
pub trait Runner: Clone + Send + Sync + 'static {
    fn run_and_check(
        &self,
        workload: Workload,
        id: &str,
    ) -> impl Future<Output = Result<()>> + Send;
}

impl Runner for Client {
    async fn run_and_check(&self, workload: Workload, id: &str) -> Result<()> {
        workload.run_and_check(self, id).await
    }
}

struct Progress {
    began: Instant,
    /// How many more runs may start.
    left: AtomicU64,
    measured: Mutex<Measured>,
}

/// Random, as users' ids are: ids in order would flatter the store.
pub fn new_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

impl Measured {
    pub fn new() -> Result<Self> {
        Ok(Self { elapsed: Duration::ZERO, latencies: Histogram::new(3)?, each_second: Vec::new() })
    }

    pub fn of_one(latency: Duration) -> Result<Self> {
        let mut measured = Self { elapsed: latency, ..Self::new()? };
        measured.record(latency).map(|()| measured)
    }

    pub fn millis(&self, quantile: f64) -> f64 {
        self.latencies.value_at_quantile(quantile) as f64 / 1e6
    }

    pub fn record(&mut self, latency: Duration) -> Result<()> {
        Ok(self.latencies.record(latency.as_nanos() as u64)?)
    }
}

impl Load {
    pub async fn apply(self, client: &impl Runner) -> Result<Measured> {
        let (progress, clients) = self.begin(client)?;
        progress.end(clients).await
    }

    pub async fn apply_until<T>(
        self,
        client: &Client,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(Measured, T)> {
        let (progress, clients) = self.begin(client)?;
        let output = work.await?;
        progress.left.store(0, Ordering::Relaxed);
        Ok((progress.end(clients).await?, output))
    }

    fn begin(self, runner: &impl Runner) -> Result<(Arc<Progress>, JoinSet<Result<()>>)> {
        let count = u64::from(self.concurrency).min(self.runs);
        let (left, measured) = ((self.runs - count).into(), Measured::new()?.into());
        let progress = Arc::new(Progress { began: Instant::now(), left, measured });
        let clients = (0..count).map(|_| self.repeat(runner.clone(), progress.clone())).collect();
        Ok((progress, clients))
    }

    async fn repeat(self, runner: impl Runner, progress: Arc<Progress>) -> Result<()> {
        let mut now = Instant::now();
        loop {
            runner.run_and_check(self.workload, &new_id()).await?;
            let began = std::mem::replace(&mut now, Instant::now());
            let elapsed = now - progress.began;
            progress.record(now - began, elapsed.as_secs() as usize)?;
            let take_one = |left: u64| left.checked_sub(1);
            if self.length.is_some_and(|length| elapsed >= length)
                || progress.left.try_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_err()
            {
                return Ok(());
            }
        }
    }
}

impl Progress {
    fn record(&self, latency: Duration, second: usize) -> Result<()> {
        let mut measured = self.measured.lock();
        if measured.each_second.len() <= second {
            measured.each_second.resize(second + 1, 0);
        }
        measured.each_second[second] += 1;
        measured.record(latency)
    }

    async fn end(&self, mut clients: JoinSet<Result<()>>) -> Result<Measured> {
        while let Some(client) = clients.join_next().await {
            client??;
        }
        Ok(Measured { elapsed: self.began.elapsed(), ..self.measured.lock().clone() })
    }
}

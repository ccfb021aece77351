//! Keeps a number of runs in flight, and times each from request to result.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use perdure::{Engine, Result};
use tokio::task::JoinSet;

use super::workloads::Workload;

#[derive(Clone, Copy)]
pub struct Load {
    pub workload: Workload,
    pub concurrency: u32,
    pub length: Option<Duration>,
    pub runs: u64,
}

pub struct Measured {
    pub elapsed: Duration,
    /// In nanoseconds.
    pub latencies: Histogram<u64>,
}

struct Progress {
    began: Instant,
    started: AtomicU64,
    latencies: Mutex<Histogram<u64>>,
}

impl Load {
    pub async fn apply(self, engine: &Engine) -> Result<Measured> {
        let latencies = Mutex::new(Histogram::new(3)?);
        let progress = Arc::new(Progress { began: Instant::now(), started: 0.into(), latencies });
        let clients = 0..u64::from(self.concurrency).min(self.runs);
        let mut clients: JoinSet<_> =
            clients.map(|_| self.client(engine.clone(), progress.clone())).collect();
        while let Some(client) = clients.join_next().await {
            client??;
        }
        Ok(Measured {
            elapsed: progress.began.elapsed(),
            latencies: progress.latencies.lock().clone(),
        })
    }

    async fn client(self, engine: Engine, progress: Arc<Progress>) -> Result<()> {
        let mut now = Instant::now();
        while progress.started.fetch_add(1, Ordering::Relaxed) < self.runs {
            // Random ids, as users have: ids in order would flatter the store.
            let id = format!("{:016x}", fastrand::u64(..));
            self.workload.run_and_check(&engine, &id).await?;
            let began = std::mem::replace(&mut now, Instant::now());
            progress.latencies.lock().record((now - began).as_nanos() as u64)?;
            if self.length.is_some_and(|length| now - progress.began >= length) {
                break;
            }
        }
        Ok(())
    }
}

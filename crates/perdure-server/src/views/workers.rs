//! Workers.

use perdure_sdk::WorkerStatus;
use serde::Serialize;
use utoipa::ToSchema;

use super::Moment;

#[derive(Debug, Serialize, ToSchema)]
pub struct Workers {
    pub workers: Vec<Worker>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Worker {
    pub name: String,
    /// When it connected.
    pub since: Moment,
    pub groups: Vec<String>,
    pub functions: Vec<WorkerFunction>,
    pub steps: Vec<String>,
    pub entities: Vec<String>,
    pub running_steps: usize,
    pub max_steps: usize,
    /// Whether it takes no new work, because it is about to stop.
    pub is_draining: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct WorkerFunction {
    pub name: String,
    pub version: u32,
}

impl From<Vec<WorkerStatus>> for Workers {
    fn from(workers: Vec<WorkerStatus>) -> Self {
        let worker = |status| {
            let WorkerStatus {
                name,
                since,
                groups,
                functions,
                steps,
                entities,
                running_steps,
                max_steps,
                is_draining,
                ..
            } = status;
            let functions = functions
                .into_iter()
                .map(|(name, version)| WorkerFunction { name, version })
                .collect();
            Worker {
                name,
                since: Moment(since),
                groups,
                functions,
                steps,
                entities,
                running_steps,
                max_steps,
                is_draining,
            }
        };
        Self { workers: workers.into_iter().map(worker).collect() }
    }
}

//! An open promise in the protocol's terms.

use perdure_core::{Incarnation, Key, Lease, Run, Snapshot, TaskState};
use perdure_engine::TaskStanding;

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub incarnation: Incarnation,
    pub promise: Snapshot,
    pub task: Option<(Phase, u64)>,
    pub is_delegated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Pending,
    Acquired(Lease),
    Suspended,
    Halted,
    Fulfilled,
}

impl Phase {
    /// With the task's version.
    pub fn of(promise: &Snapshot, task: &TaskStanding) -> (Self, u64) {
        let phase = match &task.state {
            _ if promise.settlement.is_some() => Self::Fulfilled,
            _ if task.is_halted => Self::Halted,
            TaskState::Offered => Self::Pending,
            TaskState::Leased(lease) => Self::Acquired(lease.clone()),
            TaskState::Waiting => Self::Suspended,
        };
        (phase, task.version)
    }
}

impl View {
    pub fn of(key: &Key, run: &Run) -> Option<Self> {
        let promise = run.snapshot(key)?;
        let task = run.task().map(|task| TaskStanding {
            version: task.version,
            resumes: task.resumes,
            state: task.state.clone(),
            is_halted: run.is_suspended(),
        });
        let task = task.map(|task| Phase::of(&promise, &task));
        Some(Self { incarnation: run.incarnation, promise, task, is_delegated: run.is_delegated() })
    }

    pub fn is_pending(&self) -> bool {
        self.promise.settlement.is_none()
    }

    pub fn version(&self) -> u64 {
        self.task.as_ref().map_or(0, |(_, version)| *version)
    }

    pub fn is(&self, wanted: &Phase) -> bool {
        self.task.as_ref().is_some_and(|(phase, _)| phase == wanted)
    }

    pub fn is_at(&self, phase: &Phase, version: u64) -> bool {
        self.is(phase) && self.version() == version
    }

    pub fn is_held_at(&self, version: u64) -> bool {
        matches!(self.task, Some((Phase::Acquired(_), held)) if held == version)
    }
}

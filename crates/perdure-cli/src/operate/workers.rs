//! `perdure workers`.

use clap::Args;
use perdure::Result;
use perdure::server::views::{self, Worker, WorkerFunction};

use super::Session;
use crate::{Exit, output};

#[derive(Args)]
pub struct Workers {}

pub(super) async fn list(session: &Session, _: Workers) -> Result<Exit> {
    let header = Some(["NAME", "SINCE", "STEPS", "GROUPS", "CODE"]);
    session.show(session.client.workers().await?.into(), |views::Workers { workers }| {
        output::table(header, workers.into_iter().map(row))
    })
}

fn row(worker: Worker) -> [String; 5] {
    let function = |WorkerFunction { name, version }| {
        if version > 1 { format!("{name} v{version}") } else { name }
    };
    let code: Vec<String> = worker
        .functions
        .into_iter()
        .map(function)
        .chain(worker.steps)
        .chain(worker.entities)
        .collect();
    let steps = format!(
        "{} of {}{}",
        worker.running_steps,
        worker.max_steps,
        if worker.is_draining { ", draining" } else { "" }
    );
    [
        worker.name,
        worker.since.to_string(),
        steps,
        worker.groups.join(", "),
        output::shortened(code.join(", ")),
    ]
}

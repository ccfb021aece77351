//! `perdure verify`, `backup` and `restore`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use perdure::Result;
use perdure::offline::{self, Verified};

#[derive(Args)]
pub struct Verify {
    /// The directory of the store
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Backup {
    /// The directory of the store
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// A new or empty directory for the backup
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

#[derive(Args)]
pub struct Restore {
    /// A new or empty directory for the store
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// The directory of the backup
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
}

pub fn verify(Verify { store, json }: Verify) -> Result<()> {
    let bar = spinner("{spinner} checked {human_pos} runs")?;
    let verified = offline::verify(&store, move || bar.inc(1));
    let line = match (&verified, json) {
        (Ok(Verified { unfinished_runs, finished_runs, entities, later_events, .. }), true) => {
            serde_json::json!({
                "whole": true,
                "unfinished_runs": unfinished_runs,
                "finished_runs": finished_runs,
                "entities": entities,
                "later_events": later_events,
            })
            .to_string()
        }
        (Ok(Verified { unfinished_runs, finished_runs, entities, later_events, .. }), false) => {
            format!(
                "{store:?} is whole: {unfinished_runs} unfinished and {finished_runs} finished runs and \
             {entities} entities in its checkpoint, and {later_events} later events in its log"
            )
        }
        (Err(error), true) => {
            serde_json::json!({ "whole": false, "error": error.to_string() }).to_string()
        }
        (Err(error), false) => return Err(error.clone()),
    };
    writeln!(std::io::stdout(), "{line}")?;
    verified.map(drop)
}

pub fn backup(Backup { store, to }: Backup) -> Result<()> {
    copy(&store, &to)
}

pub fn restore(Restore { store, from }: Restore) -> Result<()> {
    copy(&from, &store)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let bar = spinner("{spinner} copied {binary_bytes}")?;
    offline::copy(from, to, move |bytes| bar.inc(bytes))?;
    Ok(writeln!(std::io::stdout(), "copied {from:?} to {to:?}")?)
}

/// It shows only on a terminal, and goes when it is dropped.
fn spinner(template: &str) -> Result<ProgressBar> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

//! `perdure verify`, `backup` and `restore`.

use std::path::{Path, PathBuf};

use clap::Args;

use perdure::Result;
use perdure::offline::{self, Verified};

use crate::connection::Connection;
use crate::output::{self, print, progress};

const COPYING: &str = "{spinner} copied {binary_bytes}";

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
    /// The directory of a store that is not in use, in place of a server
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// A new or empty directory for the backup
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Restore {
    /// A new or empty directory for the store
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// The directory of the backup
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn verify(Verify { store, json }: Verify) -> Result<()> {
    let bar = progress("{spinner} checked {human_pos} runs")?;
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
            output::json(&serde_json::json!({ "whole": false, "error": error.to_string() }))
        }
        (Err(error), false) => return Err(error.clone()),
    };
    print(line)?;
    verified.map(drop)
}

pub async fn backup(Backup { store, to, json, connection }: Backup) -> Result<()> {
    if let Some(store) = store {
        return copy(&store, &to, json);
    }
    let (client, bar) = (connection.client().await?, progress(COPYING)?);
    client.backup_with_progress(&to, move |bytes| bar.inc(bytes)).await?;
    confirm("the server's store", &to, json)
}

pub fn restore(Restore { store, from, json }: Restore) -> Result<()> {
    copy(&from, &store, json)
}

fn copy(from: &Path, to: &Path, json: bool) -> Result<()> {
    let bar = progress(COPYING)?;
    offline::copy(from, to, move |bytes| bar.inc(bytes))?;
    confirm(&format!("{from:?}"), to, json)
}

fn confirm(source: &str, to: &Path, json: bool) -> Result<()> {
    if json {
        print(output::json(&serde_json::json!({ "done": "copied", "to": to.to_string_lossy() })))
    } else {
        print(format_args!("copied {source} to {to:?}"))
    }
}

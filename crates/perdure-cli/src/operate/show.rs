//! `perdure show`.

use clap::Args;
use perdure::Result;
use perdure::server::views::{Journal, JournalEntry, PendingCall, Progress, RunStatus};

use super::{Session, function_name};
use crate::Exit;
use crate::output::{self, json, shortened};

#[derive(Args)]
pub struct Show {
    /// The run's id
    id: String,
    /// Print its journal instead. With --json, each page is a line
    #[arg(long)]
    journal: bool,
    /// Print what it has published last instead
    #[arg(long, conflicts_with = "journal")]
    progress: bool,
}

pub(super) async fn show(session: &Session, Show { id, journal, progress }: Show) -> Result<Exit> {
    if progress {
        let view = Progress { progress: session.client.progress(&id).await? };
        return session.show(view, |view| output::print(json(&view.progress)));
    } else if !journal {
        return session.show(RunStatus::fetch(&session.client, &id).await?, print_status);
    }
    let (mut header, mut after) = (Some(["CALL", "EVENT", "WHAT", "VALUE"]), None::<String>);
    loop {
        let page = Journal::from(session.client.journal(&id, after.as_deref()).await?);
        after = page.next.clone();
        session.show(page, |page| {
            output::table(header.take(), page.entries.into_iter().map(entry_row))
        })?;
        if after.is_none() || !output::has_reader() {
            return Ok(Exit::Done);
        }
    }
}

fn print_status(status: RunStatus) -> Result<()> {
    let version = status
        .version
        .filter(|version| *version > 1)
        .map_or(String::new(), |version| format!(", version {version}"));
    output::fields([
        ("id", Some(status.id)),
        ("function", Some(function_name(status.function) + &version)),
        ("stage", Some(output::word(&status.stage))),
        ("task", status.task),
        ("parked", status.parked),
        ("waiting", status.needs_worker),
        ("until", status.until.map(|until| until.to_string())),
        (
            "busy for",
            status.busy_for.filter(|span| span.0.as_secs() > 0).map(|span| span.to_string()),
        ),
        ("started", Some(status.started.to_string())),
        ("tags", Some(status.tags.join(", "))),
        ("input", Some(status.input_preview.replace(['\t', '\r', '\n'], " "))),
        ("result", status.result.map(|result| shortened(json(&result)))),
        ("error", status.error.map(|error| error.message)),
        ("calls", Some(format!("{}, of which {} unsettled", status.calls, status.pending_count))),
        ("unread signals", (status.unread_signals > 0).then(|| status.unread_signals.to_string())),
        ("last refusal", status.last_refusal),
    ])?;
    if !status.pending.is_empty() {
        output::print("")?;
        output::table(
            Some(["CALL", "WAITS FOR", "NAME", "DETAILS"]),
            status.pending.into_iter().map(pending_row),
        )?;
    }
    Ok(())
}

fn pending_row(call: PendingCall) -> [String; 4] {
    let due = if call.waits_for == "step" { "next attempt at" } else { "until" };
    let details = [
        call.running_for.map(|age| format!("running for {age}")),
        call.worker.map(|worker| format!("on {worker}")),
        call.group.map(|group| format!("in group {group}")),
        call.holder.map(|holder| format!("locked by {holder}")),
        call.until.map(|until| format!("{due} {until}")),
        call.failures
            .zip(call.last_error)
            .map(|(failures, error)| format!("attempt {failures} failed: {}", shortened(error))),
    ];
    [
        call.position.to_string(),
        call.waits_for.into(),
        call.name.unwrap_or_default(),
        details.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

fn entry_row(
    JournalEntry { event, time, position, kind, target, input, result, error }: JournalEntry,
) -> [String; 4] {
    let what = [time.map(|time| time.to_string()), kind.map(Into::into), target];
    let value = input
        .or(result)
        .map(|value| json(&value))
        .or(error.map(|error| format!("error: {}", error.message)));
    let what = what.into_iter().flatten().collect::<Vec<String>>().join(" ");
    [
        position.map_or(String::new(), |position| position.to_string()),
        event.into(),
        what,
        shortened(value.unwrap_or_default()),
    ]
}

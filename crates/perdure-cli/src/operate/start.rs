//! `perdure start` and `result`.

use std::time::Duration;

use clap::Args;
use perdure::Result;
use perdure::server::views::{Failure, Moment, Outcome, RunOptions, Span, Value, new_id};

use super::{Session, waiting};
use crate::input::Input;
use crate::{Exit, output};

#[derive(Args)]
pub struct Start {
    /// The name of the function. Its latest version runs
    function: String,
    /// The run's id. Starting it again does no harm [default: a random one]
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    input: Input,
    /// Wait for the result, and print that in place of the id
    #[arg(long, short)]
    wait: bool,
    /// Wait no longer than this. The run goes on
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// A tag that lists can find it by
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Whom the work is for
    #[arg(long)]
    tenant: Option<String>,
    /// Wherever work waits, a higher one goes first
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i8>,
    /// Only a worker in this group runs it
    #[arg(long)]
    group: Option<String>,
    /// When it begins, as in 2027-03-28T01:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "after")]
    at: Option<Moment>,
    /// How long from now it begins
    #[arg(long, value_name = "DURATION")]
    after: Option<Span>,
}

#[derive(Args)]
pub struct Await {
    /// The run's id
    id: String,
    /// Wait no longer than this. The run goes on
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
}

pub(super) async fn start(session: &Session, start: Start) -> Result<Exit> {
    let Start { function, id, input, wait, timeout, tags, tenant, priority, group, at, after } =
        start;
    let (id, options) = (
        id.map_or_else(new_id, Ok)?,
        RunOptions { tags: &tags, tenant: &tenant, priority, group: &group, at, after },
    );
    options.apply(session.client.start_by_name::<Value>(&id, &function, input.read()?)).await?;
    if wait || timeout.is_some() {
        return result(session, Await { id, timeout }).await;
    }
    lack(session, &id).await.iter().for_each(|warning| eprintln!("{warning}"));
    session.show(Outcome::unfinished(id), |outcome| output::print(output::plain(outcome.id)))
}

pub(super) async fn result(session: &Session, Await { id, timeout }: Await) -> Result<Exit> {
    let wait = timeout.map_or(Duration::MAX, |Span(timeout)| timeout);
    let outcome =
        waiting(Outcome::within(&session.client, id.clone(), wait), lack(session, &id)).await?;
    let (exit, complaint) = match (&outcome.result, &outcome.error) {
        (Some(_), _) => (Exit::Done, None),
        (_, Some(Failure { message, .. })) => {
            let subject = format!("run {id:?} ");
            let is_named = message.starts_with(&subject);
            (
                Exit::Failed,
                Some(if is_named {
                    message.clone()
                } else {
                    format!("{subject}ended with: {message}")
                }),
            )
        }
        _ => (Exit::TimedOut, Some(format!("run {id:?} has not finished yet"))),
    };
    complaint.iter().for_each(|complaint| eprintln!("error: {}", output::plain(complaint)));
    session.show(outcome, |outcome| {
        outcome.result.iter().try_for_each(|result| output::print(output::json(result)))
    })?;
    Ok(exit)
}

async fn lack(session: &Session, id: &str) -> Option<String> {
    Some(format!(
        "note: run {id:?} waits, since {}",
        output::plain(session.client.status(id).await.ok()?.needs_worker?)
    ))
}

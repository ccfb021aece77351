//! `perdure start` and `result`.

use std::time::Duration;

use clap::Args;
use perdure::server::views::{Failure, Moment, Outcome, RunOptions, Span, Value, new_id};
use perdure::{Result, RunState};

use super::{Session, waiting};
use crate::input::Input;
use crate::{Exit, output};

/// How long after a timeout the server gets to say whether the run has ended.
const LAST_ANSWER_WITHIN: Duration = Duration::from_secs(5);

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
    /// Wait as --wait does, but no longer than this. The run goes on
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
    let status = session.client.status(&id).await.ok();
    status.and_then(|status| lack(&id, status.needs_worker)).iter().for_each(output::remark);
    session.show(Outcome::unfinished(id), |outcome| output::print(output::plain(outcome.id)))
}

pub(super) async fn result(session: &Session, Await { id, timeout }: Await) -> Result<Exit> {
    let wait = timeout.map_or(Duration::MAX, |Span(timeout)| timeout);
    let answer =
        waiting(Outcome::within(&session.client, id.clone(), wait), hindrance(session, &id));
    // A client would wait a minute for a server that has gone.
    let Ok(outcome) = tokio::time::timeout(wait.saturating_add(LAST_ANSWER_WITHIN), answer).await
    else {
        output::remark(format_args!("error: the server has not answered in time about run {id:?}"));
        return Ok(Exit::Unavailable);
    };
    let outcome = outcome?;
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
    complaint.iter().for_each(|complaint| output::remark(format_args!("error: {complaint}")));
    session.show(outcome, |outcome| {
        outcome.result.iter().try_for_each(|result| output::print(output::json(result)))
    })?;
    Ok(exit)
}

fn lack(id: &str, needs_worker: Option<String>) -> Option<String> {
    Some(format!("note: run {id:?} waits, since {}", needs_worker?))
}

/// It names the run in any case. Whoever interrupts the wait has no other way to learn a random id.
async fn hindrance(session: &Session, id: &str) -> Option<String> {
    let status = session.client.status(id).await.ok()?;
    lack(id, status.needs_worker).or(Some(match status.state {
        RunState::Pending { until: Some(until) } => {
            format!("note: run {id:?} is pending until {}", Moment(until))
        }
        RunState::Suspended => format!("note: run {id:?} is suspended until `perdure resume`"),
        _ => format!("note: waiting for run {id:?}"),
    }))
}

//! `perdure schedule`.

use clap::{ArgGroup, Args, Subcommand};
use futures_util::future::try_join_all;
use perdure::Result;
use perdure::server::views::{CatchUp, Moment, Overlap, Plan, ScheduleIds, ScheduleStatus, Span};

use super::{Session, variant};
use crate::input::Input;
use crate::{Exit, output};

#[derive(Args)]
pub struct Schedule {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Creates a schedule, or changes it.
    Set(Box<Set>),
    /// Lists the schedules.
    List,
    /// Shows where a schedule stands.
    Show(Named),
    /// Starts no more of its runs until it is resumed.
    Pause(Named),
    /// Lets a paused schedule go on.
    Resume(Named),
    /// Removes a schedule. The runs that it has started go on.
    Delete(Named),
}

#[derive(Args)]
struct Named {
    /// The schedule's id
    id: String,
}

#[derive(Args)]
#[command(group(ArgGroup::new("when").args(["cron", "every"]).required(true)))]
struct Set {
    /// The schedule's id
    id: String,
    /// The name of the function that it starts
    function: String,
    #[command(flatten)]
    input: Input,
    /// A cron line, as in "30 2 * * *"
    #[arg(long, value_name = "LINE")]
    cron: Option<String>,
    /// The time zone of the cron line, as in Europe/Berlin [default: UTC]
    #[arg(long, conflicts_with = "every")]
    zone: Option<String>,
    /// An interval, as in 15m
    #[arg(long, value_name = "DURATION")]
    every: Option<Span>,
    /// If its last run has not finished: skip, queue, replace or allow [default: skip]
    #[arg(long, value_parser = variant::<Overlap>)]
    overlap: Option<Overlap>,
    /// For the times that it missed: skip, latest or all [default: latest]
    #[arg(long, value_parser = variant::<CatchUp>)]
    catch_up: Option<CatchUp>,
    /// The tenant of its runs
    #[arg(long)]
    tenant: Option<String>,
}

pub(super) async fn run(session: &Session, Schedule { command }: Schedule) -> Result<Exit> {
    let client = &session.client;
    match command {
        Command::Set(set) => {
            let Set { id, function, input, cron, zone, every, overlap, catch_up, tenant } = *set;
            Plan {
                function,
                input: Some(input.read()?),
                cron,
                zone,
                every,
                overlap,
                catch_up,
                tenant,
            }
            .set(client, &id)
            .await?;
            session.show(ScheduleStatus::fetch(client, &id).await?, print_status)
        }
        Command::List => {
            let schedules = client.schedules().await?;
            let shown = schedules.iter().filter(|_| !session.is_json);
            let statuses = try_join_all(shown.map(|id| ScheduleStatus::fetch(client, id))).await?;
            let row = |status: ScheduleStatus| {
                [when(&status.plan), next(&status), status.id, status.plan.function]
            };
            let rows = statuses
                .into_iter()
                .map(row)
                .map(|[when, next, id, function]| [id, function, when, next]);
            session.show(ScheduleIds { schedules }, |_| {
                output::table(Some(["ID", "FUNCTION", "WHEN", "NEXT"]), rows)
            })
        }
        Command::Show(Named { id }) => {
            session.show(ScheduleStatus::fetch(client, &id).await?, print_status)
        }
        Command::Pause(Named { id }) => {
            client.pause_schedule(&id).await.and_then(|()| session.confirm("paused", &id))
        }
        Command::Resume(Named { id }) => {
            client.resume_schedule(&id).await.and_then(|()| session.confirm("resumed", &id))
        }
        Command::Delete(Named { id }) => {
            // After a typo, "deleted" would hide that the schedule goes on.
            client.schedule_status(&id).await?;
            client.delete_schedule(&id).await.and_then(|()| session.confirm("deleted", &id))
        }
    }
}

fn when(plan: &Plan) -> String {
    match (&plan.cron, &plan.zone, plan.every) {
        (Some(line), Some(zone), _) => format!("{line} in {zone}"),
        (.., every) => every.map_or(String::new(), |every| format!("every {every}")),
    }
}

fn next(status: &ScheduleStatus) -> String {
    status
        .next
        .as_ref()
        .map_or(if status.is_paused { "paused" } else { "never" }.into(), Moment::to_string)
}

fn print_status(status: ScheduleStatus) -> Result<()> {
    let (when, next, plan) = (when(&status.plan), next(&status), status.plan);
    output::fields([
        ("id", Some(status.id)),
        ("function", Some(plan.function)),
        ("input", Some(output::shortened(output::json(&plan.input)))),
        ("when", Some(when)),
        ("overlap", Some(output::word(&plan.overlap))),
        ("catch up", Some(output::word(&plan.catch_up))),
        ("tenant", plan.tenant),
        ("next", Some(next)),
        ("last", status.last.map(|last| last.to_string())),
        ("running", status.running),
        (
            "runs",
            Some(format!(
                "{} started, {} skipped, {} queued",
                status.started, status.skipped, status.queued
            )),
        ),
        ("last error", status.last_error),
    ])
}

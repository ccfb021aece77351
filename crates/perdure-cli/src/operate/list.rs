//! `perdure list`.

use clap::Args;
use perdure::server::views::{Conditions, Count, Moment, RunSummary, Runs, Stage};
use perdure::{Filter, Result};

use super::{Session, function_name, variant};
use crate::{Exit, output};

const PAGE_OF_ALL: usize = 10_000;

#[derive(Args)]
pub struct List {
    /// Runs in any of these stages: pending, running, suspended, parked, completed, failed, cancelled, terminated
    #[arg(long, value_parser = variant::<Stage>, value_delimiter = ',')]
    stage: Vec<Stage>,
    /// Runs of this function
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Runs whose ids begin with this. They may come in the order of their ids
    #[arg(long, value_name = "TEXT")]
    id_prefix: Option<String>,
    /// Runs with all of these tags
    #[arg(long)]
    tag: Vec<String>,
    /// Runs started at this time or later, as in 2027-03-28T01:00:00Z
    #[arg(long, value_name = "TIME")]
    started_since: Option<Moment>,
    /// Runs started before this time
    #[arg(long, value_name = "TIME")]
    started_before: Option<Moment>,
    /// The size of the page, up to 10000 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Go on from an earlier page
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Print every page. With --json, each is a line
    #[arg(long)]
    all: bool,
    /// Print only how many there are
    #[arg(long, conflicts_with_all = ["all", "limit", "after"])]
    count: bool,
}

pub(super) async fn list(session: &Session, list: List) -> Result<Exit> {
    let List {
        stage,
        function,
        id_prefix,
        tag,
        started_since,
        started_before,
        limit,
        after,
        all,
        count,
    } = list;
    let limit = limit.or(all.then_some(PAGE_OF_ALL));
    let mut filter = Filter::from(Conditions {
        stage,
        function,
        id_prefix,
        tag,
        started_since,
        started_before,
        limit,
        after,
    });
    if count {
        return session
            .show(Count { count: session.client.count(&filter).await? }, |Count { count }| {
                output::print(count)
            });
    }
    let mut header = Some(["ID", "FUNCTION", "STAGE", "STARTED", "TAGS"]);
    loop {
        let page = Runs::from(session.client.list(&filter).await?);
        let next = page.next.clone();
        let row = |RunSummary { id, function, stage, started, tags }| {
            [
                id,
                function_name(function),
                output::word(&stage),
                started.to_string(),
                tags.join(", "),
            ]
        };
        session.show(page, |page| output::table(header.take(), page.runs.into_iter().map(row)))?;
        match next {
            _ if !output::has_reader() => break,
            Some(next) if all => filter = filter.after(next),
            Some(next) if !session.is_json => {
                break output::remark(format_args!("there are more: add --all, or --after {next}"));
            }
            _ => break,
        }
    }
    Ok(Exit::Done)
}

//! Listing and counting runs.

use std::time::SystemTime;

use perdure_core::limits::MAX_PAGE_ROWS;
use perdure_core::{Key, Kind, Row, codec};
use perdure_engine::{Answer, Command, Cursor, Query, moment};

use super::misanswered;
use crate::time::epoch_millis;
use crate::{Client, Error, Result, Stage};

const DEFAULT_PAGE: usize = 100;

/// Which runs to [list](Client::list) or [count](Client::count). A run must meet every condition.
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter {
    query: Query,
    is_empty: bool,
    cursor: Option<String>,
}

/// One page of a list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// As many as the filter's limit, unless this is the last page.
    pub runs: Vec<RunSummary>,
    /// For [`Filter::after`], if there are more.
    pub next: Option<String>,
}

/// A run as a list shows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunSummary {
    /// The run's id.
    pub id: String,
    /// The name of its function.
    pub function: String,
    /// Whether it is running, stopped or finished.
    pub stage: Stage,
    /// When it was started.
    pub started: SystemTime,
    /// The tags that it was started with.
    pub tags: Vec<String>,
}

impl Default for Filter {
    fn default() -> Self {
        Self { query: Query::all(Kind::Run, ""), is_empty: false, cursor: None }
    }
}

impl Filter {
    /// All runs, children included.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs in this stage, or in any other that is given too.
    pub fn stage(mut self, stage: Stage) -> Self {
        self.query.stages.push(stage);
        self
    }

    /// Runs of the function with this name, in any version.
    pub fn function(mut self, name: impl AsRef<str>) -> Self {
        self.query.function = Some(name.as_ref().into());
        self
    }

    /// Runs whose ids begin with this. They may then come in the order of their ids.
    pub fn id_prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.query.prefix = prefix.as_ref().into();
        self
    }

    /// Runs with this tag, and with every other that is given. Give the rarest first.
    pub fn tag(mut self, tag: impl AsRef<str>) -> Self {
        self.query.tags.push(tag.as_ref().into());
        self
    }

    /// Runs that were started in this millisecond or later.
    pub fn started_since(mut self, time: SystemTime) -> Self {
        self.query.since = whole_millis(time);
        self
    }

    /// Runs that were started before this millisecond.
    pub fn started_before(mut self, time: SystemTime) -> Self {
        (self.query.until, self.is_empty) = whole_millis(time).overflowing_sub(1);
        self
    }

    /// Sets the size of a page, from 1 to 10,000. The default is 100.
    pub fn limit(mut self, runs: usize) -> Self {
        self.query.limit = Some(runs);
        self
    }

    /// Goes on from the [`next`](Page::next) of a page of the same filter.
    pub fn after(mut self, cursor: impl Into<String>) -> Self {
        self.cursor = Some(cursor.into());
        self
    }

    fn matches_nothing(&self) -> bool {
        self.is_empty || self.query.since > self.query.until
    }
}

/// Rounds down, as a run's own time was.
fn whole_millis(time: SystemTime) -> u64 {
    let rounded_up = epoch_millis(time);
    rounded_up - u64::from(moment(rounded_up) > time && rounded_up > 0)
}

impl Client {
    /// A page of runs, the newest first. Paging yields each run that matches throughout exactly once.
    pub async fn list(&self, filter: &Filter) -> Result<Page> {
        let limit = filter.query.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_PAGE_ROWS).contains(&limit) {
            return Err(Error::invalid(format_args!(
                "a page's limit is {limit}, and must be from 1 to {MAX_PAGE_ROWS}"
            )));
        }
        let after = filter.cursor.as_ref().map(|cursor| {
            let decoded =
                hex::decode(cursor.trim()).ok().and_then(|bytes| codec::decode(&bytes).ok());
            decoded.ok_or_else(|| {
                Error::invalid(format_args!("{cursor:?} is not the `next` of a page"))
            })
        });
        let (mut query, mut rows) =
            (Query { after: after.transpose()?, ..filter.query.clone() }, Vec::new());
        let mut has_more = !filter.matches_nothing();
        while has_more && rows.len() < limit {
            query.limit = Some(limit - rows.len());
            rows.extend(self.search(&mut query).await?.rows);
            has_more = query.after.is_some();
        }
        let summary = |Row { key, function, stage, started, tags, .. }| RunSummary {
            id: key.id().into_owned(),
            function: function.to_string(),
            stage,
            started: moment(started),
            tags: tags.iter().map(ToString::to_string).collect(),
        };
        let next =
            query.after.filter(|_| has_more).map(|cursor| hex::encode(codec::encode(&cursor)));
        Ok(Page { runs: rows.into_iter().map(summary).collect(), next })
    }

    /// How many runs match. By stage and function alone, that takes no time; with other conditions
    /// it takes time in proportion to the answer.
    pub async fn count(&self, filter: &Filter) -> Result<u64> {
        let (mut query, mut count) = (Query { limit: None, ..filter.query.clone() }, 0);
        let mut has_more = !filter.matches_nothing();
        while has_more {
            count += self.search(&mut query).await?.count;
            has_more = query.after.is_some();
        }
        Ok(count)
    }

    pub(crate) async fn keys(
        &self,
        kind: Kind,
        prefix: &str,
        after: Option<Key>,
        limit: usize,
    ) -> Result<Vec<Key>> {
        // An entity without state is pending.
        let stages = vec![Stage::Running, Stage::Parked];
        let (mut query, mut keys) =
            (Query { stages, after: after.map(Cursor::Id), ..by_prefix(kind, prefix) }, Vec::new());
        loop {
            keys.extend(self.search(&mut query).await?.rows.into_iter().map(|row| row.key));
            if query.after.is_none() || keys.len() >= limit {
                keys.truncate(limit);
                return Ok(keys);
            }
        }
    }

    /// Reads one page, and moves the query's cursor past it.
    pub(super) async fn search(&self, query: &mut Query) -> Result<perdure_engine::Page> {
        let asked = Box::new(Query { namespace: self.space_name(), ..query.clone() });
        let Answer::Page(mut page) = self.command(Command::Query(asked)).await? else {
            return Err(misanswered());
        };
        query.after = page.next.take();
        Ok(*page)
    }
}

pub(super) fn by_prefix(kind: Kind, prefix: &str) -> Query {
    Query { prefix: prefix.into(), limit: Some(1024), ..Query::all(kind, "") }
}

//! Searches of promises and tasks: a list finds the candidates in the order of their ids, and each is then read.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use perdure_core::{Key, Kind, Stage};
use perdure_engine::{Answer, Command, Cursor, OpenAsk, Page, Query, Standing};

use super::records::{Json, promise_state, task_state};
use super::request::{Data, Tags};
use super::values::indexed_tags;
use super::{Door, Result, misanswered};
use crate::api::ApiError;

const MAX_LIMIT: usize = 1000;
/// With no more matches than this, the index of tags is quicker than reading every id.
const FEW_TAGGED: usize = 2000;
/// Each may hold two whole payloads.
const READ_AT_ONCE: usize = 32;
/// A page ends early once it is this large.
const PAGE_BYTES: usize = 16 << 20;

pub(super) fn limit_of(data: &Data<'_>, default: usize) -> Result<usize> {
    let limit = Some(data.limit.unwrap_or(default)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| ApiError::invalid(format!("`limit` must be from 1 to {MAX_LIMIT}")))
}

pub(super) fn has_tags(labels: &[u8], wanted: Option<&Tags<'_>>) -> bool {
    let Some(wanted) = wanted.map(|wanted| &wanted.0).filter(|wanted| !wanted.is_empty()) else {
        return true;
    };
    let tags: BTreeMap<String, String> = serde_json::from_slice(labels).unwrap_or_default();
    wanted.iter().all(|(name, value)| tags.get(&**name).is_some_and(|found| found == &**value))
}

/// The stages in which a promise or a task of this state can be.
fn stages_of(state: &str, is_task: bool) -> Result<Vec<Stage>> {
    use Stage::*;
    Ok(match (state, is_task) {
        ("pending", false) => vec![Pending, Running, Suspended, Parked],
        ("resolved", false) => vec![Completed],
        ("rejected", false) => vec![Failed],
        // Reading one that is overdue settles it.
        ("rejected_timedout", false) => vec![Pending, Running, Suspended, Parked, Failed],
        ("rejected_canceled", false) => vec![Cancelled, Terminated],
        ("pending" | "acquired" | "suspended", true) => vec![Running, Parked],
        ("halted", true) => vec![Suspended, Parked],
        ("fulfilled", true) => vec![Completed, Failed, Cancelled, Terminated],
        _ => {
            return Err(ApiError::invalid(format!(
                "{state:?} is not a state that can be searched for"
            )));
        }
    })
}

impl Door<'_> {
    /// All open promises, by id.
    pub(super) fn every_promise(&self) -> Query {
        let before_all = Key::of(Kind::Run, self.namespace.as_bytes(), [b"", b"", b""]);
        let after = Some(Cursor::Id(before_all));
        Query {
            is_open: true,
            limit: Some(MAX_LIMIT),
            after,
            ..Query::all(Kind::Run, self.namespace)
        }
    }

    pub(super) async fn page(&self, query: &Query) -> Result<Box<Page>> {
        let answer = self.shared.command(Command::Query(Box::new(query.clone()))).await?;
        if let Answer::Page(page) = answer { Ok(page) } else { Err(misanswered()) }
    }

    /// Leaves out those that have been removed meanwhile.
    pub(super) async fn read_all(&self, keys: &[Key], ask: &OpenAsk) -> Result<Vec<Standing>> {
        let answers =
            try_join_all(keys.iter().map(|key| self.shared.ask(key.clone(), ask.clone().into())))
                .await?;
        let found = answers.into_iter().filter_map(|answer| match answer {
            Some(Answer::Promise(standing)) => Some(*standing),
            _ => None,
        });
        Ok(found.collect())
    }

    /// The next keys in order. It moves the query's cursor past them, and removes it at the end.
    async fn candidates(&self, query: &mut Query, is_first: bool) -> Result<Vec<Key>> {
        if is_first && !query.tags.is_empty() {
            let page =
                self.page(&Query { after: None, limit: Some(FEW_TAGGED), ..query.clone() }).await?;
            if page.next.is_none()
                && let Some(Cursor::Id(after)) = query.after.take()
            {
                let mut keys: Vec<Key> =
                    page.rows.into_iter().map(|row| row.key).filter(|key| *key > after).collect();
                keys.sort();
                return Ok(keys);
            }
        }
        let Page { rows, next, .. } = *self.page(query).await?;
        query.after = next;
        Ok(rows.into_iter().map(|row| row.key).collect())
    }

    pub(super) async fn search(
        &self,
        is_task: bool,
        data: &Data<'_>,
        json: &mut Json,
    ) -> Result<()> {
        let (limit, state, tags) =
            (limit_of(data, 100)?, data.state.as_deref(), data.tags.as_ref().filter(|_| !is_task));
        let stages = state.map(|state| stages_of(state, is_task)).transpose()?.unwrap_or_default();
        let mut query = Query { stages, tags: indexed_tags(tags), ..self.every_promise() };
        if let Some(cursor) = data.cursor.as_deref().filter(|cursor| !cursor.is_empty()) {
            query.after = Some(Cursor::Id(self.key(cursor)?));
        }
        let matches = |standing: &Standing| {
            let found =
                if is_task { task_state(standing) } else { Some(promise_state(&standing.promise)) };
            found.is_some_and(|found| state.is_none_or(|state| state == found))
                && has_tags(&standing.promise.terms.labels, tags)
        };
        let (mut found, mut bytes, mut has_more, mut is_first) = (Vec::new(), 0, false, true);
        'pages: while query.after.is_some() {
            for keys in self
                .candidates(&mut query, std::mem::take(&mut is_first))
                .await?
                .chunks(READ_AT_ONCE)
            {
                for standing in
                    self.read_all(keys, &OpenAsk::Get).await?.into_iter().filter(matches)
                {
                    has_more = found.len() == limit || bytes > PAGE_BYTES;
                    if has_more {
                        break 'pages;
                    }
                    bytes += standing.promise.payload_bytes();
                    found.push(standing);
                }
            }
        }
        match is_task {
            true => json.raw(r#"{"tasks":"#).list(&found, |json, standing| json.task(standing)),
            false => json
                .raw(r#"{"promises":"#)
                .list(&found, |json, standing| json.promise(&standing.promise)),
        };
        json.optional(
            "cursor",
            found.last().filter(|_| has_more).map(|last| last.promise.key.id()),
        )
        .raw("}");
        Ok(())
    }
}

//! Reads the index, newest first.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use perdure_core::checkpoint::index::{self, Posting, Term};
use perdure_core::checkpoint::layout::Place;
use perdure_core::{Millis, Row, Stage, codec};
use perdure_storage::Result;
use strum::VariantArray;

use super::Reader;
use crate::{Cursor, Page, stored};

/// How many runs one page looks at under each term: if it only counts, and if it has to read them.
const COUNTED_AT_ONCE: usize = 100_000;
const READ_AT_ONCE: usize = 2048;

fn size(posting: &Posting) -> usize {
    if let Posting::Packed(_, places) = posting { places.len() } else { 1 }
}

impl Reader<'_> {
    pub(super) fn by_time(&mut self) -> Result<Page> {
        let query = self.query;
        let (newest, after) = match &query.after {
            Some(Cursor::Time(time, key)) => {
                (query.until.min(*time), key.as_ref().filter(|_| *time <= query.until))
            }
            _ => (query.until, None),
        };
        let filters = query.tags.len() + usize::from(query.function.is_some());
        let terms_decide = query.prefix.as_bytes().is_empty() && filters <= 1 && !query.is_open;
        let budget =
            if terms_decide { query.limit.unwrap_or(COUNTED_AT_ONCE) } else { READ_AT_ONCE };
        let (mut postings, mut oldest) = (Vec::new(), query.since);
        for term in self.terms() {
            oldest = self.read_term(term, oldest..=newest, budget, &mut postings)?;
        }
        postings.retain(|(started, _)| *started >= oldest);
        postings.sort_by_key(|(started, _)| Reverse(*started));
        let is_covered = |row: &Row, oldest| {
            (oldest..=newest).contains(&row.started)
                && after.is_none_or(|after| row.started < newest || row.key > *after)
        };

        let mut rows = Vec::new();
        let reads_rows = query.limit.is_some() || !terms_decide;
        for group in postings.chunk_by(|a, b| a.0 == b.0).filter(|_| reads_rows) {
            for (_, posting) in group {
                self.read_rows(posting, |row| {
                    rows.extend(
                        Some(row).filter(|row| query.matches(row) && is_covered(row, oldest)),
                    )
                })?;
            }
            if query.limit.is_some_and(|limit| rows.len() >= limit) {
                oldest = group[0].0;
                break;
            }
        }
        let next = (oldest > query.since).then(|| Cursor::Time(oldest - 1, None));
        let Some(limit) = query.limit else {
            let stored = if reads_rows {
                rows.len()
            } else {
                postings.iter().map(|(_, posting)| size(posting)).sum()
            };
            let count = self.corrected_count(stored as u64, |row| is_covered(row, oldest));
            return Ok(Page { rows: Vec::new(), count, next });
        };
        let order = |row: &Row| (Reverse(row.started), row.key.clone());
        let (rows, has_more) =
            self.corrected_rows(&rows, |row| is_covered(row, oldest), order, limit);
        let last = rows.last().filter(|_| has_more);
        let next = last.map(|last| Cursor::Time(last.started, Some(last.key.clone()))).or(next);
        Ok(Page { rows, count: 0, next })
    }

    fn terms(&self) -> Vec<Term> {
        let namespace = self.query.namespace.as_bytes();
        let stages = Stage::VARIANTS.iter().filter(|stage| self.query.has_stage(**stage));
        match self.query.tags.first() {
            Some(tag) => stages.map(|stage| Term::tag(namespace, *stage, tag)).collect(),
            None => self
                .groups()
                .map(|(function, stage, _)| Term::function(namespace, stage, function))
                .collect(),
        }
    }

    /// Reads whole milliseconds until the budget is spent, and returns how far back it has all.
    fn read_term(
        &self,
        term: Term,
        times: std::ops::RangeInclusive<Millis>,
        budget: usize,
        postings: &mut Vec<(Millis, Posting)>,
    ) -> Result<Millis> {
        let (store, mut oldest, mut last, mut seen) = (self.store, *times.start(), *times.end(), 0);
        stored::scan(store, &term.prefix(), &term.from(last), |key, value| {
            let started = stored::understand(store, "a key of the index", index::started(key))?;
            if started < oldest {
                return Ok(ControlFlow::Break(()));
            } else if seen > budget && started < last {
                oldest = last;
                return Ok(ControlFlow::Break(()));
            }
            let posting = stored::understand(store, "an entry of the index", codec::decode(value))?;
            if !matches!(posting, Posting::Packed(pack, _) if pack < self.expired_packs) {
                (last, seen) = (started, seen + size(&posting));
                postings.push((started, posting));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(oldest)
    }

    fn read_rows(&mut self, posting: &Posting, mut visit: impl FnMut(Row)) -> Result<()> {
        match posting {
            Posting::Live(row) => visit(row.clone()),
            Posting::Packed(pack, places) => {
                for &index in places {
                    self.finished(Place { pack: *pack, index })?.into_iter().for_each(&mut visit);
                }
            }
        }
        Ok(())
    }
}

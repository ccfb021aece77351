//! Every row that was ever durable, against which lists and counts are checked.

use std::collections::{BTreeMap, BTreeSet};

use perdure_core::{Key, Row};
use perdure_engine::Query;

/// Times are counts of durable batches.
#[derive(Default)]
pub struct Rows {
    current: BTreeMap<Key, (Row, u64)>,
    past: Vec<(Row, u64, u64)>,
}

/// The steps and sleeps of a task are listed only among open promises.
fn matches(query: &Query, row: &Row) -> bool {
    let is_hidden = match query.is_open {
        true => !row.key.is_rooted(),
        false => matches!(row.function.as_bytes(), b"$step" | b"$sleep"),
    };
    !is_hidden && Query { is_open: row.key.is_rooted(), ..query.clone() }.matches(row)
}

impl Rows {
    pub(super) fn note(&mut self, key: &Key, row: Option<Row>, now: u64) {
        if self.current.get(key).map(|(row, _)| row) != row.as_ref() {
            self.past.extend(self.current.remove(key).map(|(row, since)| (row, since, now)));
            self.current.extend(row.map(|row| (key.clone(), (row, now))));
        }
    }

    /// The rows that have matched ever since `asked_at`, and those that did at some time since.
    fn bounds(&self, query: &Query, asked_at: u64) -> [Vec<&Row>; 2] {
        let current = || self.current.values().filter(|(row, _)| matches(query, row));
        let past =
            self.past.iter().filter(|(row, _, until)| *until > asked_at && matches(query, row));
        let always = current().filter(|(_, since)| *since <= asked_at).map(|(row, _)| row);
        [always.collect(), current().map(|(row, _)| row).chain(past.map(|(row, ..)| row)).collect()]
    }

    pub fn check_list(&self, query: &Query, asked_at: u64, rows: &[Row]) {
        let [always, ever] = self.bounds(query, asked_at);
        assert_eq!(
            rows.iter().find(|row| !ever.contains(row)),
            None,
            "it is not durable: {query:?}"
        );
        assert_eq!(
            always.iter().find(|row| !rows.contains(row)),
            None,
            "it is not listed: {query:?}"
        );
        let distinct: BTreeSet<_> = rows.iter().map(|row| (&row.key, row.incarnation)).collect();
        assert_eq!(distinct.len(), rows.len(), "a run is listed twice: {rows:?}");
    }

    /// An expired run may be counted until the next checkpoint.
    pub fn check_count(&self, query: &Query, asked_at: u64, count: u64, has_expiry: bool) {
        let [always, ever] = self.bounds(query, asked_at).map(|rows| rows.len() as u64);
        assert!(
            has_expiry || (always..=ever).contains(&count),
            "{count} is not {always}..={ever}: {query:?}"
        );
    }
}

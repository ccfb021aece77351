//! The index that lists read. Under each term it has runs by their start, newest first.
//!
//! A run has one term for its stage and function, and one for its stage and each tag. Finished runs
//! of one pack that share a term and a millisecond share a key, so a busy engine writes few.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Write;
use super::layout::Place;
use crate::codec::{self, DecodeError};
use crate::{Key, Kind, Millis, Relisting, Row, Run, Stage, Text};

/// A hash. Whoever reads a row under it checks the row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term(u64);

impl Term {
    pub fn function(namespace: &[u8], stage: Stage, name: &Text) -> Self {
        Self(xxh3_64_with_seed(name.as_bytes(), xxh3_64_with_seed(namespace, stage as u64)))
    }

    pub fn tag(namespace: &[u8], stage: Stage, tag: &Text) -> Self {
        Self(!Self::function(namespace, stage, tag).0)
    }

    fn all_of(row: &Row) -> impl Iterator<Item = Self> {
        let namespace = row.key.namespace();
        let tags = row.tags.iter().map(move |tag| Self::tag(namespace, row.stage, tag));
        let is_listed = !Run::is_minor(&row.function);
        tags.chain(is_listed.then(|| Self::function(namespace, row.stage, &row.function)))
    }

    pub fn prefix(self) -> Vec<u8> {
        [&b"i"[..], &self.0.to_be_bytes()].concat()
    }

    /// Precedes the keys of the runs that started at this time or earlier.
    pub fn from(self, started: Millis) -> Vec<u8> {
        [&b"i"[..], &self.0.to_be_bytes(), &(!started).to_be_bytes()].concat()
    }

    fn live(self, started: Millis, key: &Key) -> Vec<u8> {
        [&self.from(started)[..], b"r", key.as_bytes()].concat()
    }

    fn packed(self, started: Millis, pack: u64) -> Vec<u8> {
        [&self.from(started)[..], b"f", &pack.to_be_bytes()].concat()
    }
}

pub fn started(store_key: &[u8]) -> Result<Millis, DecodeError> {
    let time = store_key.get(9..).and_then(<[u8]>::first_chunk);
    time.map(|time| !Millis::from_be_bytes(*time)).ok_or_else(DecodeError::end_of_input)
}

#[derive(Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Posting {
    #[n(0)]
    Live(#[n(0)] Row),
    /// A pack, and places in it.
    #[n(1)]
    Packed(#[n(0)] u64, #[n(1)] Vec<u32>),
}

/// The keys and values for an unfinished run.
pub fn of_live(row: &Row) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let value = codec::encode(&Posting::Live(row.clone()));
    Term::all_of(row).map(move |term| (term.live(row.started, &row.key), value.clone()))
}

/// The keys and values for finished runs.
pub fn of_finished<'a>(
    runs: impl Iterator<Item = (&'a Row, Place)>,
) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let mut groups = BTreeMap::<_, Vec<u32>>::new();
    for (row, place) in runs {
        for term in Term::all_of(row) {
            groups.entry((place.pack, row.started, term)).or_default().push(place.index);
        }
    }
    groups.into_iter().map(|((pack, started, term), places)| {
        (term.packed(started, pack), codec::encode(&Posting::Packed(pack, places)))
    })
}

/// The writes for unfinished runs, the latest first.
pub(super) fn live_writes<'a>(
    changes: impl DoubleEndedIterator<Item = &'a Relisting>,
) -> impl Iterator<Item = Write<'a>> {
    let is_live =
        |change: &&Relisting| matches!(change, Relisting::Live(_) | Relisting::Outdated(_));
    let of_runs =
        changes.rev().filter(is_live).filter(|change| change.row().key.kind() == Kind::Run);
    of_runs.flat_map(|change| {
        of_live(change.row()).map(|(key, value)| (key, change.is_addition().then(|| value.into())))
    })
}

/// How many runs there are of each namespace, function and stage.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub struct Tally(#[n(0)] pub BTreeMap<(Text, Text, Stage), u64>);

impl Tally {
    pub fn count(&mut self, row: &Row, is_addition: bool) {
        if row.key.kind() != Kind::Run {
            return;
        }
        let group = (Text::from_bytes(row.key.namespace()), row.function.clone(), row.stage);
        let count = self.0.entry(group.clone()).or_default();
        *count = if is_addition { count.saturating_add(1) } else { count.saturating_sub(1) };
        if *count == 0 {
            self.0.remove(&group);
        }
    }
}

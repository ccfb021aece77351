//! Reads the checkpoint's values.

use std::fmt::Display;
use std::ops::ControlFlow;

use perdure_core::checkpoint::layout::{self, Manifest, Place, Stored};
use perdure_core::checkpoint::pack;
use perdure_core::codec::{self, DecodeError};
use perdure_core::{Head, Key, PartitionId, Run};
use perdure_storage::{Error, Result, Store};

pub struct Found {
    pub(crate) run: Run,
    /// Present if it has finished.
    pub(crate) place: Option<Place>,
}

impl Found {
    /// An expired run stays in the store until the next checkpoint.
    pub(crate) fn unless_expired(self, head: &Head) -> Option<Run> {
        self.place.is_none_or(|place| place.pack >= head.expired_packs).then_some(self.run)
    }
}

pub(crate) fn manifest(store: &dyn Store) -> Result<Option<Manifest>> {
    let value = store.get(layout::MANIFEST)?;
    value.map(|value| understand(store, "the manifest", codec::decode(&value))).transpose()
}

pub(crate) fn head(store: &dyn Store, partition: PartitionId) -> Result<Head> {
    let what = format_args!("the head of partition {partition}");
    understand(store, what, codec::decode(&required(store, what, &layout::head(partition))?))
}

pub(crate) fn run(store: &dyn Store, key: &Key) -> Result<Option<Found>> {
    let Some(value) = store.get(&layout::run(key))? else { return Ok(None) };
    let what = format_args!("run {key}");
    let place = match understand(store, what, codec::decode(&value))? {
        Stored::Live(run) => return Ok(Some(Found { run, place: None })),
        Stored::Finished(place) => place,
    };
    match store.get(&layout::pack(place.pack))? {
        Some(runs) => {
            let run = understand(store, what, pack::read(&runs, place.index, key))?;
            Ok(Some(Found { run, place: Some(place) }))
        }
        // It expired, and a checkpoint deleted it between the two reads.
        None if store.get(&layout::run(key))?.is_none() => Ok(None),
        None => Err(missing(store, what)),
    }
}

/// Like [`Store::scan`], for a visitor that can fail.
pub(crate) fn scan(
    store: &dyn Store,
    prefix: &[u8],
    from: &[u8],
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut result = Ok(());
    store.scan(prefix, from, &mut |key, value| {
        visit(key, value).unwrap_or_else(|error| {
            result = Err(error);
            ControlFlow::Break(())
        })
    })?;
    result
}

pub(crate) fn required(store: &dyn Store, what: impl Display, key: &[u8]) -> Result<Vec<u8>> {
    store.get(key)?.ok_or_else(|| missing(store, what))
}

pub(crate) fn missing(store: &dyn Store, what: impl Display) -> Error {
    store.damaged(format!("{what} is missing"))
}

pub(crate) fn understand<T>(
    store: &dyn Store,
    what: impl Display,
    decoded: std::result::Result<T, DecodeError>,
) -> Result<T> {
    decoded.map_err(|error| store.damaged(format!("{what} is unreadable: {error}")))
}

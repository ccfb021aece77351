//! Reads the checkpoint's values.

use perdure_core::checkpoint::layout::{self, Manifest, Stored};
use perdure_core::codec::{self, DecodeError};
use perdure_core::{Head, Key, PartitionId, Run};
use perdure_storage::{Result, Store};

pub(crate) fn manifest(store: &dyn Store) -> Result<Option<Manifest>> {
    let value = store.get(layout::MANIFEST)?;
    value.map(|value| understand(store, "the manifest", codec::decode(&value))).transpose()
}

pub(crate) fn head(store: &dyn Store, partition: PartitionId) -> Result<Head> {
    let what = format_args!("the head of partition {partition}");
    understand(store, what, codec::decode(&required(store, what, &layout::head(partition))?))
}

pub(crate) fn run(store: &dyn Store, key: &Key) -> Result<Option<Run>> {
    let Some(value) = store.get(&layout::run(key))? else { return Ok(None) };
    let what = format_args!("run {key}");
    match understand(store, what, codec::decode(&value))? {
        Stored::Live(run) => Ok(Some(run)),
        Stored::Finished(place) => {
            let pack = required(store, what, &layout::pack(place.pack))?;
            understand(store, what, place.read(key, &pack)).map(Some)
        }
    }
}

pub(crate) fn required(
    store: &dyn Store,
    what: impl std::fmt::Display,
    key: &[u8],
) -> Result<Vec<u8>> {
    store.get(key)?.ok_or_else(|| store.damaged(format!("{what} is missing")))
}

pub(crate) fn understand<T>(
    store: &dyn Store,
    what: impl std::fmt::Display,
    decoded: std::result::Result<T, DecodeError>,
) -> Result<T> {
    decoded.map_err(|error| store.damaged(format!("{what} is unreadable: {error}")))
}

//! Work on a store that no engine has open. Each of these blocks, and runs none of its functions.

use std::path::Path;
use std::time::SystemTime;

use perdure_engine::offline;
pub use perdure_engine::offline::Verified;
use perdure_storage::{Identity, Storage, local};

use crate::{Error, Result};

/// Tests every checksum, recovers as an engine would, and reads every run. It changes no byte.
/// `progress` is called for each run. An error names the damaged file.
pub fn verify(store: impl AsRef<Path>, mut progress: impl FnMut()) -> Result<Verified> {
    local::inspect(store.as_ref())
        .and_then(|mut storage| offline::verify(&mut storage, &mut progress))
        .map_err(|error| Error::from_storage(&error))
}

/// Copies a store into a new or empty directory: a backup, or the restoring of one. It changes no
/// byte of `from`. `progress` is given the size of each piece copied.
pub fn copy(
    from: impl AsRef<Path>,
    to: impl AsRef<Path>,
    mut progress: impl FnMut(u64),
) -> Result<()> {
    let mut source = local::inspect(from.as_ref()).map_err(|error| Error::from_storage(&error))?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    create_copy(source.identity.clone(), to.as_ref(), |copy| {
        offline::copy(&mut source, copy, now, &mut progress)
    })
}

/// A copy gets a fingerprint of its own, so that its files are never taken for the original's.
pub(crate) fn create_copy(
    original: Identity,
    to: &Path,
    fill: impl FnOnce(&mut Storage) -> perdure_storage::Result<()>,
) -> Result<()> {
    let identity = Identity { fingerprint: getrandom::u64()?, ..original };
    local::create_copy(to, identity, fill).map_err(|error| Error::from_storage(&error))
}

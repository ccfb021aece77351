use std::fs::{File, TryLockError};
use std::path::Path;

use crate::{Error, Result};

/// The lock on a store's directory. The store holds it, since it outlives every use of the log.
pub(super) struct Lock(File);

impl Lock {
    pub fn exclusive(path: &Path) -> Result<Self> {
        Self::take(path, File::try_lock)
    }

    pub fn shared(path: &Path) -> Result<Self> {
        Self::take(path, File::try_lock_shared)
    }

    fn take(path: &Path, lock: fn(&File) -> std::result::Result<(), TryLockError>) -> Result<Self> {
        let directory = File::open(path).map_err(Error::io("open", path))?;
        match lock(&directory) {
            Ok(()) => Ok(Self(directory)),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(path.into())),
            Err(TryLockError::Error(error)) => Err(Error::io("lock", path)(error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}

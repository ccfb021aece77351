use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },

    #[error("the disk is full: cannot {action} {path:?}")]
    Full { action: &'static str, path: PathBuf },

    #[error(
        "the disk is nearly full: {path:?} has {} KiB free, and new runs need {} KiB. \
         Free some space, or purge finished runs",
        free >> 10,
        wanted >> 10
    )]
    NearlyFull { path: PathBuf, free: u64, wanted: u64 },

    #[error("a write to {0:?} failed and may have taken effect; the engine must be opened again")]
    InDoubt(PathBuf),

    #[error("{path:?} is damaged: {detail}")]
    Damaged { path: PathBuf, detail: String },

    #[error("{0:?} is locked: another engine has it open, in this process or another")]
    Locked(PathBuf),

    #[error(
        "{path:?} is not a Perdure store: it holds {found:?} and no FORMAT file. \
         Name an empty or new directory to create one"
    )]
    Foreign { path: PathBuf, found: String },

    #[error(
        "{path:?} has format version {found}, which is newer than this release's version \
         {supported}. Open it with a newer Perdure"
    )]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },

    #[error("{path:?} was created with {stored} partitions, and cannot be opened with {wanted}")]
    Partitions { path: PathBuf, stored: u16, wanted: u16 },

    #[error(
        "{path:?} belongs to the world {stored:?}, and this program {}. Its unfinished runs would \
         act a second time. If that is meant, open it once with `.change_world()`",
        given.as_ref().map_or("names none".into(), |given| format!("acts on {given:?}"))
    )]
    World { path: PathBuf, stored: String, given: Option<String> },

    #[error("{0:?} is not a Perdure store: it has no FORMAT file")]
    NoStore(PathBuf),

    #[error("{path:?} already holds {found:?}. A copy goes into an empty or new directory")]
    NotEmpty { path: PathBuf, found: String },

    #[error("{0:?} is a backup or a restore that did not finish. Make it again")]
    UnfinishedCopy(PathBuf),

    #[error("the store is closed")]
    Closed,

    #[error("a bug in Perdure or its storage library stopped the engine: {0}")]
    Panicked(String),
}

impl Error {
    /// For `map_err`: names the file, and recognises a full disk.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::Full { action, path: path.into() }
            }
            _ => Self::Io { action, path: path.into(), source },
        }
    }

    /// A failed sync may have dropped the data, so even a full disk is no reason to try again.
    pub(crate) fn sync(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action: "sync", path: path.into(), source }
    }

    pub(crate) fn damaged(path: &Path, detail: impl Into<String>) -> Self {
        Self::Damaged { path: path.into(), detail: detail.into() }
    }
}

//! Storage in one directory: our own log files, and checkpoints in an LSM tree.

mod directory;
mod disk;
mod identity;
mod lock;
mod log;
mod store;

pub use directory::{DEFAULT_PARTITIONS, Options, create_copy, inspect, open};
pub use disk::{BLOCK, Disk, DiskFile, OsDisk};
pub use identity::FORMAT_VERSION;
pub use log::SegmentLog;

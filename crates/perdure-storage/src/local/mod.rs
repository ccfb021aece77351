//! Storage in one directory: our own log files, and checkpoints in fjall.

mod directory;
mod disk;
mod identity;
mod log;
mod store;

pub use directory::{Options, open};
pub use disk::{BLOCK, Disk, DiskFile, OsDisk};
pub use identity::FORMAT_VERSION;
pub use log::SegmentLog;

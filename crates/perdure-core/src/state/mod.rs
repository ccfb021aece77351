//! The parts of a partition's state.

mod channels;
mod journal;
mod partition;
mod pending;
mod run;
mod suspicion;

pub use journal::{Chunk, Entry, Journal};
pub use partition::{Head, Partition, Resident};
pub use pending::{Failing, Pending, PendingStep};
pub use run::{ParkCause, Parked, Run};
pub use suspicion::Custody;

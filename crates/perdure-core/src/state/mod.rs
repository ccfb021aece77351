//! The parts of a partition's state.

mod channels;
mod entity;
mod extra;
mod gate;
mod journal;
mod mail;
mod open;
mod partition;
mod pending;
mod run;
mod suspicion;

pub(crate) use entity::Queued;
pub use entity::{Entity, Errand};
pub use extra::{Claim, Extra, WHOLE_RUN};
pub use gate::Gate;
pub use journal::{Chunk, Entry, Journal, Promised};
pub use mail::Mail;
pub use open::{Lease, Open, Task, TaskState};
pub use partition::{Head, Partition, Resident};
pub use pending::{Failing, Pending, PendingStep};
pub use run::{ParkCause, Parked, Run};
pub use suspicion::Custody;

//! The JSON of the HTTP API, which the command line prints too. `/openapi.json` describes it.
#![allow(missing_docs)]

/// An enum of the library, with its variants in lower case.
macro_rules! mirror {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "lowercase")]
        pub enum $name { $($variant),* }

        impl From<$name> for perdure_sdk::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }

        impl From<perdure_sdk::$name> for $name {
            fn from(value: perdure_sdk::$name) -> Self {
                match value { $(perdure_sdk::$name::$variant => Self::$variant),* }
            }
        }
    };
}

mod entities;
mod journal;
mod lists;
mod runs;
mod schedules;
mod values;
mod workers;

pub use self::entities::{EntityKeys, EntityStatus, Returned};
pub use self::journal::{Journal, JournalEntry};
pub use self::lists::{Conditions, Count, RunSummary, Runs};
pub use self::runs::{Outcome, PendingCall, Progress, RunOptions, RunStatus, Stage, new_id};
pub use self::schedules::{CatchUp, Overlap, Plan, ScheduleIds, ScheduleStatus};
pub use self::values::{Failure, Moment, Refused, Span, Value};
pub use self::workers::{Worker, WorkerFunction, Workers};

//! What the driver and a worker's [`Executor`](crate::Executor) tell each other.

use minicbor::{Decode, Encode};
use perdure_core::{CallId, Delivery, Incarnation, Key, Limit, Millis, Payload, PromiseRef, Text};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Activation, AttemptId, Produced, StepResult};

/// Names one connection of a worker. No number is used twice, which fences what comes late.
pub type WorkerId = u64;

/// Names one copy of a run's future on a worker. Once a turn of it fails to commit, it is over.
pub type StayId = u64;

/// Takes a worker's orders without waiting. The driver drops it to end the connection.
pub type Line = Box<dyn FnMut(Vec<Order>) + Send>;

/// What the driver hears from a worker's connection.
pub enum News {
    Joined {
        namespace: Text,
        introduction: Box<Introduction>,
        line: Line,
    },
    Reports(Vec<Report>),
    /// The connection has ended, or has been silent for a lease.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum Craft {
    #[n(0)]
    Function,
    #[n(1)]
    Step,
    #[n(2)]
    Entity,
}

/// Code that a process has.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Skill {
    #[n(0)]
    pub craft: Craft,
    #[n(1)]
    pub name: Text,
    #[n(2)]
    pub version: u32,
    #[n(3)]
    pub limit: Option<Limit>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Introduction {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub skills: Vec<Skill>,
    #[n(2)]
    pub groups: Vec<Text>,

    /// Its credit. Each order for an attempt or a turn takes one, and its report gives it back.
    #[n(3)]
    pub max_steps: u32,
    #[n(4)]
    pub max_turns: u32,

    /// Whether it has been connected before, so that its code is not new.
    #[n(5)]
    pub is_returning: bool,

    /// The attempts that it began under an earlier connection, each with its digest.
    #[n(6)]
    pub orphans: Vec<(Incarnation, CallId, u64)>,
}

/// Tells an attempt from one of a lost history that had the same place, or in which it was cancelled.
pub(crate) fn digest(name: &Text, input: &Payload, number: u32, is_cancelled: bool) -> u64 {
    let seed = u64::from(is_cancelled) << 32 | u64::from(number);
    xxh3_64_with_seed(input, xxh3_64_with_seed(name.as_bytes(), seed))
}

#[derive(Encode, Decode)]
#[cbor(flat)]
pub enum Order {
    #[n(0)]
    Welcome,
    #[n(1)]
    Turn(#[n(0)] TurnOrder),

    /// More of the journal for a turn, and whether that is all.
    #[n(2)]
    Page(#[n(0)] StayId, #[n(1)] Payload, #[n(2)] bool),
    #[n(3)]
    Forget(#[n(0)] StayId),
    #[n(4)]
    Attempt(#[n(0)] AttemptOrder),

    /// An orphan goes on as this attempt.
    #[n(5)]
    Adopt(#[n(0)] AttemptId),
    #[n(6)]
    Cancel(#[n(0)] AttemptId),
    #[n(7)]
    Abandon(#[n(0)] AttemptId),

    /// Nothing is left at a worker that drains.
    #[n(8)]
    Drained,
}

#[derive(Encode, Decode)]
pub struct TurnOrder {
    #[n(0)]
    pub stay: StayId,
    #[n(1)]
    pub number: u64,
    #[n(2)]
    pub now: Millis,
    #[n(3)]
    pub deliveries: Vec<Delivery>,

    /// Begins the stay, and says whether pages of a journal follow.
    #[n(4)]
    pub opening: Option<Box<(Activation, bool)>>,
}

#[derive(Encode, Decode)]
pub struct AttemptOrder {
    #[n(0)]
    pub serial: u64,
    #[n(1)]
    pub promise: PromiseRef,
    #[n(2)]
    pub name: Text,
    #[n(3)]
    pub input: Payload,
    #[n(4)]
    pub number: u32,
    #[n(5)]
    pub progress: Option<Box<Payload>>,
    #[n(6)]
    pub is_timed: bool,
    #[n(7)]
    pub sequel: Option<Sequel>,
}

/// The run waits for this step alone, and its future is at the same worker. So the worker may take
/// the next turn as the step ends, which saves a round trip and a sync.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Sequel {
    #[n(0)]
    pub stay: StayId,
    #[n(1)]
    pub number: u64,

    /// The server's clock, and the run's.
    #[n(2)]
    pub time: Millis,
    #[n(3)]
    pub now: Millis,
}

#[derive(Encode, Decode)]
#[cbor(flat)]
pub enum Report {
    /// With how many deliveries it consumed, and whether it is a sequel.
    #[n(0)]
    Turn(#[n(0)] StayId, #[n(1)] u32, #[n(2)] Produced, #[n(3)] bool),

    /// The turn cannot be taken, for this reason.
    #[n(1)]
    Stuck(#[n(0)] StayId, #[n(1)] String),

    /// The worker no longer has the future.
    #[n(2)]
    Missing(#[n(0)] StayId),
    #[n(3)]
    WantsPage(#[n(0)] StayId),

    /// With the sequel if that has begun, and the time that it sees.
    #[n(4)]
    Attempt(#[n(0)] AttemptId, #[n(1)] StepResult, #[n(2)] Option<Sequel>),
    #[n(5)]
    Heartbeat(#[n(0)] AttemptId, #[n(1)] Option<Payload>),
    #[n(6)]
    Misbehaved(#[n(0)] Key, #[n(1)] Incarnation, #[n(2)] String),

    /// It wants no new work.
    #[n(7)]
    Draining,

    /// It drops what it still has, and no run is to blame.
    #[n(8)]
    Leaving,
}

//! Everything that can happen to a partition. Each file holds related events and how they apply.
//!
//! An event that no longer fits the state, such as a second result for a call, changes nothing.

mod calls;
mod checker;
mod claims;
mod delegation;
mod edit;
mod ending;
mod entities;
mod lifecycle;
mod mail;
mod messages;
mod parking;
mod promises;
mod removal;
mod start;
mod steps;
mod tasks;
mod timers;
mod turn;
mod workers;

use minicbor::{Decode, Encode};
use strum::{IntoStaticStr, VariantNames};

pub use claims::Limited;
pub use delegation::Delegated;
pub use entities::{EntityWork, Operated};
pub use messages::{Acknowledged, Asked, ReceiptsDropped, Received};
pub use parking::{Acquitted, Death, Park, Resume, Revived, Trial};
pub use promises::{Listened, Settled};
pub use removal::{Expired, Purged};
pub use start::Start;
pub use steps::{Heartbeat, StepBegan, StepFailed, StepSettled};
pub use tasks::{TaskChange, Tasked};
pub use timers::TimersFired;
pub use turn::{Notes, Turn};
pub use workers::{Bound, Unattended};

use crate::{Effect, Key, Partition, PartitionId, Payload, Resident};

#[derive(Clone, Debug, PartialEq, Encode, Decode, IntoStaticStr, VariantNames)]
#[cbor(flat)]
pub enum Event {
    #[n(0)]
    Opened,
    #[n(1)]
    Closed,
    #[n(2)]
    Start(#[n(0)] Start),
    #[n(3)]
    Turn(#[n(0)] Turn),
    #[n(4)]
    StepSettled(#[n(0)] StepSettled),
    #[n(5)]
    StepFailed(#[n(0)] StepFailed),
    #[n(6)]
    TimersFired(#[n(0)] TimersFired),
    #[n(7)]
    Received(#[n(0)] Received),
    #[n(8)]
    Acknowledged(#[n(0)] Acknowledged),
    #[n(9)]
    Park(#[n(0)] Park),
    #[n(10)]
    Resume(#[n(0)] Resume),
    #[n(11)]
    Revived(#[n(0)] Revived),
    #[n(12)]
    Trial(#[n(0)] Trial),
    #[n(13)]
    Purged(#[n(0)] Purged),
    #[n(14)]
    Expired(#[n(0)] Expired),
    #[n(15)]
    Asked(#[n(0)] Asked),
    #[n(16)]
    Operated(#[n(0)] Operated),
    #[n(17)]
    Limited(#[n(0)] Limited),
    #[n(18)]
    StepBegan(#[n(0)] StepBegan),
    #[n(19)]
    Heartbeat(#[n(0)] Heartbeat),
    #[n(20)]
    Bound(#[n(0)] Bound),
    #[n(21)]
    Unattended(#[n(0)] Unattended),
    #[n(22)]
    Deployed,
    #[n(23)]
    ReceiptsDropped(#[n(0)] ReceiptsDropped),
    #[n(24)]
    Acquitted(#[n(0)] Acquitted),
    #[n(25)]
    Settled(#[n(0)] Settled),
    #[n(26)]
    Listened(#[n(0)] Listened),
    #[n(27)]
    Tasked(#[n(0)] Tasked),
    #[n(28)]
    Delegated(#[n(0)] Delegated),
}

/// An event as the log holds it.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Record {
    #[n(0)]
    pub partition: PartitionId,
    #[n(1)]
    pub position: u64,
    #[n(2)]
    pub event: Event,
}

/// The run that an event changed, if it changed one.
pub type Changed<'a, L> = Option<&'a mut Resident<L>>;

impl Event {
    /// The run that must be in memory, if it exists, before the event is applied.
    pub fn needs(&self) -> Option<&Key> {
        match self {
            // A start is logged only once its id is known to be new.
            Self::Start(_) => None,
            Self::Received(event) => event.message.needs(),
            _ => self.subject(),
        }
    }

    /// The inputs, results and states that a turn carries.
    #[inline]
    pub fn payloads(&self) -> impl Iterator<Item = &Payload> {
        let (turn, work) = match self {
            Self::Turn(turn) => (Some(turn), None),
            Self::Operated(operated) => (None, Some(&operated.work)),
            _ => (None, None),
        };
        let of_work = work
            .into_iter()
            .flat_map(|work| work.state.iter().chain(work.results.iter().flatten()));
        turn.into_iter().flat_map(Turn::payloads).chain(of_work)
    }

    /// The one run that the event may create or change.
    pub fn subject(&self) -> Option<&Key> {
        match self {
            Self::Opened
            | Self::Closed
            | Self::Acknowledged(_)
            | Self::Expired(_)
            | Self::Deployed
            | Self::ReceiptsDropped(_) => None,
            Self::Received(Received { message, .. }) | Self::Asked(Asked { message, .. }) => {
                Some(&message.to)
            }
            Self::Start(Start { run, .. })
            | Self::Purged(Purged { run })
            | Self::Turn(Turn { run, .. })
            | Self::StepSettled(StepSettled { run, .. })
            | Self::StepFailed(StepFailed { run, .. })
            | Self::TimersFired(TimersFired { run, .. })
            | Self::Park(Park { run, .. })
            | Self::Resume(Resume { run, .. })
            | Self::Revived(Revived { run, .. })
            | Self::Acquitted(Acquitted { run })
            | Self::Bound(Bound { run, .. })
            | Self::Unattended(Unattended { run })
            | Self::Settled(Settled { run, .. })
            | Self::Listened(Listened { run, .. })
            | Self::Tasked(Tasked { run, .. })
            | Self::Delegated(Delegated { run, .. })
            | Self::Operated(Operated { run, .. })
            | Self::Limited(Limited { run, .. })
            | Self::StepBegan(StepBegan { run, .. })
            | Self::Heartbeat(Heartbeat { run, .. })
            | Self::Trial(Trial { run, .. }) => Some(run),
        }
    }
}

impl<L: Default> Partition<L> {
    /// Folds one event into the state. An event at or below the state's position is skipped.
    pub fn apply(
        &mut self,
        position: u64,
        event: Event,
        effects: &mut Vec<Effect>,
    ) -> Changed<'_, L> {
        if position <= self.head.position {
            return None;
        }
        assert_eq!(position, self.head.position + 1, "a partition's events have no gaps");
        self.head.position = position;
        if self.is_checked {
            checker::apply_and_check(self, event, effects)
        } else {
            self.fold(event, effects)
        }
    }

    fn fold(&mut self, event: Event, effects: &mut Vec<Effect>) -> Changed<'_, L> {
        match event {
            Event::Opened => lifecycle::open(self, effects),
            Event::Closed => lifecycle::close(self),
            Event::Start(event) => event.apply(self, effects),
            Event::Turn(event) => event.apply(self, effects),
            Event::StepSettled(event) => event.apply(self, effects),
            Event::StepFailed(event) => event.apply(self, effects),
            Event::TimersFired(event) => event.apply(self, effects),
            Event::Received(event) => event.apply(self, effects),
            Event::Acknowledged(event) => event.apply(self),
            Event::Park(event) => event.apply(self, effects),
            Event::Resume(event) => event.apply(self, effects),
            Event::Revived(event) => event.apply(self, effects),
            Event::Trial(event) => event.apply(self, effects),
            Event::Purged(event) => event.apply(self),
            Event::Expired(event) => event.apply(self),
            Event::Asked(event) => event.apply(self, effects),
            Event::Operated(event) => event.apply(self, effects),
            Event::Limited(event) => event.apply(self, effects),
            Event::StepBegan(event) => event.apply(self, effects),
            Event::Heartbeat(event) => event.apply(self, effects),
            Event::Bound(event) => event.apply(self, effects),
            Event::Unattended(event) => event.apply(self, effects),
            Event::Deployed => workers::deploy(self),
            Event::ReceiptsDropped(event) => event.apply(self),
            Event::Acquitted(event) => event.apply(self, effects),
            Event::Settled(event) => event.apply(self, effects),
            Event::Listened(event) => event.apply(self, effects),
            Event::Tasked(event) => event.apply(self, effects),
            Event::Delegated(event) => event.apply(self, effects),
        }
    }
}

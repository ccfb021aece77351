//! The evidence that a run is what keeps killing the process, or its worker.

use minicbor::{Decode, Encode};

use crate::codec;

/// Crashes without progress, after which a run is tried apart from the other suspects.
const CRASHES_TO_SUSPECT: u32 = 2;
/// Crashes while it was on trial alone, after which a run is parked.
const CRASHES_TO_CONVICT: u32 = 3;

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Suspicion {
    /// The partition's crash count when this run was last held to account.
    #[n(0)]
    pub(crate) counted: u64,
    /// Crashes that the run's work has lived through since it last made progress.
    #[cbor(n(1), decode_with = "codec::count")]
    pub crashes: u32,
    /// Those of them that happened while it was on trial alone.
    #[cbor(n(2), decode_with = "codec::count")]
    pub crashes_alone: u32,
    /// Those of them that happened after its trial had ended.
    #[cbor(n(3), decode_with = "codec::count")]
    pub late_crashes: u32,
    #[n(4)]
    pub custody: Custody,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Custody {
    #[default]
    #[n(0)]
    Free,
    /// It does nothing until its trial, so a crash says nothing about it.
    #[n(1)]
    Held,
    #[n(2)]
    TriedInGroup,
    #[n(3)]
    TriedAlone,
}

impl Suspicion {
    pub fn is_suspect(&self) -> bool {
        self.crashes >= CRASHES_TO_SUSPECT
    }

    pub fn is_on_trial(&self) -> bool {
        matches!(self.custody, Custody::TriedInGroup | Custody::TriedAlone)
    }

    pub(crate) fn is_convicted(&self) -> bool {
        self.crashes_alone >= CRASHES_TO_CONVICT
    }

    /// Whether a [`Revived`](crate::event::Revived) event must precede the run's work.
    pub fn is_stale(&self, partition_crashes: u64) -> bool {
        self.counted < partition_crashes || (self.is_suspect() && self.custody != Custody::Held)
    }

    pub(crate) fn count(&mut self, partition_crashes: u64, has_crashed: bool) {
        if has_crashed && self.custody != Custody::Held {
            self.late_crashes += u32::from(self.is_suspect() && self.custody == Custody::Free);
            self.crashes_alone += u32::from(self.custody == Custody::TriedAlone);
            self.crashes += 1;
        }
        self.counted = partition_crashes;
        self.custody = if self.is_suspect() { Custody::Held } else { Custody::Free };
    }

    pub(crate) fn clear(&mut self) {
        *self = Self { counted: self.counted, ..Self::default() };
    }
}

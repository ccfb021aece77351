//! The evidence that a run is what keeps killing the process.

use minicbor::{Decode, Encode};

/// Crashes without progress, after which a run is tried apart from the other suspects.
const CRASHES_TO_SUSPECT: u32 = 2;
/// Crashes during its own trials, after which a run is parked.
const CRASHES_TO_CONVICT: u32 = 3;

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Suspicion {
    /// The partition's crash count when this run was last held to account.
    #[n(0)]
    pub(crate) counted: u64,
    /// Crashes that the run's work has lived through since it last made progress.
    #[n(1)]
    pub crashes: u32,
    /// Those of them that happened during its trial.
    #[n(2)]
    pub crashes_on_trial: u32,
    #[n(3)]
    pub on_trial: bool,
}

impl Suspicion {
    pub fn is_suspect(&self) -> bool {
        self.crashes >= CRASHES_TO_SUSPECT
    }

    pub(crate) fn is_convicted(&self) -> bool {
        self.crashes_on_trial >= CRASHES_TO_CONVICT
    }

    /// Whether a [`Revived`](crate::event::Revived) event must precede the run's work.
    pub fn is_stale(&self, partition_crashes: u64) -> bool {
        self.counted < partition_crashes || self.on_trial
    }

    pub(crate) fn count(&mut self, partition_crashes: u64) {
        if self.counted < partition_crashes {
            self.crashes += 1;
            self.crashes_on_trial += u32::from(self.on_trial);
        }
        self.counted = partition_crashes;
        self.on_trial = false;
    }

    pub(crate) fn clear(&mut self) {
        *self = Self { counted: self.counted, ..Self::default() };
    }
}

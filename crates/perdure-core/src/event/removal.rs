use minicbor::{Decode, Encode};

use super::Changed;
use crate::{Key, Partition};

/// A finished run is forgotten, and its id is free again.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Purged {
    #[n(0)]
    pub run: Key,
}

impl Purged {
    pub(super) fn apply<L>(self, partition: &mut Partition<L>) -> Changed<'_, L> {
        let resident = partition.runs.get_mut(&self.run)?;
        resident.run.outcome()?;
        resident.is_purged = true;
        Some(resident)
    }
}

/// The finished runs in the packs below this number are forgotten.
///
/// It is an event because a child's start depends on whether its id is free, and recovery must
/// find the same answer.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Expired {
    #[n(0)]
    pub packs: u64,
}

impl Expired {
    pub(super) fn apply<L>(self, partition: &mut Partition<L>) -> Changed<'_, L> {
        partition.head.expired_packs = partition.head.expired_packs.max(self.packs);
        None
    }
}

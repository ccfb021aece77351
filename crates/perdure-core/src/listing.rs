//! A run as a list shows it, and what decides whether a list has it.

use minicbor::{Decode, Encode};

use crate::{Incarnation, Key, Millis, Partition, Resident, Run, Text};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode, strum::VariantArray,
)]
#[cbor(index_only)]
/// The stage of a run's life, without its details.
pub enum Stage {
    /// It waits for its start time or for a limit. Also a standalone promise that has not settled.
    #[n(0)]
    Pending,
    /// Working or waiting.
    #[n(1)]
    Running,
    /// Held by a client.
    #[n(2)]
    Suspended,
    /// Stopped for an operator.
    #[n(3)]
    Parked,
    /// Finished with a value.
    #[n(4)]
    Completed,
    /// Finished with an error.
    #[n(5)]
    Failed,
    /// Finished because it was cancelled.
    #[n(6)]
    Cancelled,
    /// Finished because it was terminated.
    #[n(7)]
    Terminated,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Row {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub incarnation: Incarnation,
    #[n(2)]
    pub function: Text,
    #[n(3)]
    pub stage: Stage,
    #[n(4)]
    pub started: Millis,
    #[n(5)]
    pub tags: Vec<Text>,
}

impl Row {
    #[inline]
    pub fn of(key: &Key, run: &Run) -> Self {
        Self {
            key: key.clone(),
            incarnation: run.incarnation,
            function: run.function.clone(),
            stage: run.stage(),
            started: run.started,
            tags: run.options().tags.clone(),
        }
    }
}

/// One step from the rows that the store has to the rows as they are now.
#[derive(Clone, Debug)]
pub enum Relisting {
    Live(Row),
    Finished(Row, crate::checkpoint::layout::Place),
    /// The row that was live no longer holds.
    Outdated(Row),
    Purged(Row),
}

impl Relisting {
    pub fn row(&self) -> &Row {
        let (Self::Live(row) | Self::Finished(row, _) | Self::Outdated(row) | Self::Purged(row)) =
            self;
        row
    }

    pub fn is_addition(&self) -> bool {
        matches!(self, Self::Live(_) | Self::Finished(..))
    }
}

impl<L> Resident<L> {
    #[inline]
    pub(crate) fn outdated_row(&self) -> Option<Relisting> {
        Some(Relisting::Outdated(Row {
            stage: self.stored_stage?,
            ..Row::of(&self.key, &self.run)
        }))
    }

    /// How its row differs from the one in the last checkpoint that was frozen.
    pub(crate) fn relistings(&self) -> impl Iterator<Item = Relisting> + use<L> {
        let differs = self.changed && self.stored_stage != Some(self.run.stage());
        let changes = differs
            .then(|| [self.outdated_row(), Some(Relisting::Live(Row::of(&self.key, &self.run)))]);
        changes.into_iter().flatten().flatten()
    }
}

impl<L> Partition<L> {
    /// How the rows of the loaded runs differ from those in the last checkpoint that was frozen.
    pub fn relistings(&mut self) -> impl Iterator<Item = Relisting> {
        self.relisted.retain(|key| self.runs.contains_key(key));
        self.relisted.sort();
        self.relisted.dedup();
        self.relisted.iter().flat_map(|key| self.runs[key].relistings())
    }
}

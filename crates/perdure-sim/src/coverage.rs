//! Counts what a simulation reached, so that a path that it never takes is noticed.

use std::collections::BTreeMap;

use perdure_core::event::{Asked, Received};
use perdure_core::{Call, Content, Event};
use perdure_engine::Rare;
use strum::{IntoStaticStr, VariantArray, VariantNames};

/// What the simulation does to the engine.
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantNames)]
pub enum Mishap {
    Crash,
    PowerLoss,
    CrashInStorage,
    CrashInRecovery,
    KilledByStep,
    TornWrite,
    ReorderedWrites,
    LostWrite,
    LostDirectoryChange,
    FailedRead,
    FailedWrite,
    FailedSync,
    FailedAfterTakingEffect,
    FullDisk,
    SlowStorage,
    ClockLeapt,
    ClockWentBack,
    UnacknowledgedBatchSurvived,
    SegmentRecycled,
    SegmentRemoved,
    TrimPutOff,
    CheckpointInjected,
    BrokenDeploy,
    CleanShutdown,
    RestoredFromCopy,
    WorkerCrashed,
    WorkerKilledByStep,
    WorkerFroze,
    WorkerShutDown,
    LeaseLapsed,
    ConnectionCut,
    NoWorkerAtAll,
    ReplyLost,
    HolderStalled,
    HolderCrashed,
    StreamCut,
    NoticeLostWithStream,
    OfferIgnored,
}

/// What a turn or a task can do beside its calls.
#[derive(Clone, Copy, IntoStaticStr, VariantNames)]
pub enum Feat {
    FoldedJournal,
    ContinuedAsNew,
    RefusedValue,
    GaveSignalBack,
    PreloadedPromise,
    CrossedBothWays,
    ScheduledPromise,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage(pub BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn add(&mut self, what: impl Into<&'static str>, count: u64) {
        *self.0.entry(what.into()).or_default() += count;
    }

    pub fn add_event(&mut self, event: &Event) {
        self.add(event, 1);
        match event {
            Event::Received(Received { message, .. }) | Event::Asked(Asked { message, .. }) => {
                self.add(&message.content, 1)
            }
            Event::Turn(turn) => {
                for call in &turn.calls {
                    self.add(call, 1);
                    self.add(
                        Feat::FoldedJournal,
                        matches!(call, Call::Round(round) if round.folds).into(),
                    );
                }
                if let Some(notes) = &turn.notes {
                    self.add(Feat::ContinuedAsNew, notes.continues.is_some().into());
                    self.add(Feat::RefusedValue, notes.refused.len() as u64);
                    self.add(Feat::GaveSignalBack, notes.unread.len() as u64);
                }
            }
            _ => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, count)| self.add(*what, *count));
    }

    pub fn count(&self, what: impl Into<&'static str>) -> u64 {
        self.0.get(what.into()).copied().unwrap_or(0)
    }

    /// The lists come from the types, so a new event kind must join the simulation.
    pub fn unreached(&self) -> Vec<&'static str> {
        let named =
            [Event::VARIANTS, Content::VARIANTS, Call::VARIANTS, Feat::VARIANTS, Mishap::VARIANTS]
                .concat()
                .into_iter();
        named
            .chain(Rare::VARIANTS.iter().map(Into::into))
            .filter(|what| self.count(*what) == 0)
            .collect()
    }
}

use strum::{EnumCount, IntoStaticStr, VariantArray};

/// Paths that ordinary load seldom takes. The driver counts them, and a simulation must reach each.
#[derive(Clone, Copy, Debug, EnumCount, IntoStaticStr, VariantArray)]
pub enum Rare {
    RunEvicted,
    FutureEvicted,
    WokenFromStore,
    ReplayedFromStoredChunks,
    FinishedRunReadBack,
    PurgedRunAskedFor,
    ExpiredRunLoaded,
    ExpiryHeldBack,
    MessageWaitedForLoad,
    MessageWaitedForMemory,
    DuplicateMessage,
    StepWaitedForSlot,
    StepOutOfPatience,
    StepAbandoned,
    AttemptTimedOut,
    OutcomeUnknown,
    TurnOutdated,
    ClockWasAhead,
    ResumedOnOpening,
    ParkedAsKiller,
    PayloadWrittenInPieces,
    DiskNearlyFull,
    CommitRetried,
    CheckpointRetried,
    CheckpointStalled,
}

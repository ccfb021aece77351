//! What clients ask of open promises and their tasks, and what they are told.

use minicbor::{Decode, Encode};
use perdure_core::{Address, Beginning, Key, Lease, Millis, Payload, Run, Settlement, Shared};
use perdure_core::{Snapshot, TaskState, Text};

/// Each first applies the deadline of the promise that it is sent to. The engine sets every time.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum OpenAsk {
    #[n(0)]
    Get,
    /// If the promise exists, that is the answer, however it differs.
    #[n(1)]
    Create(#[n(0)] Beginning, #[n(1)] Option<Fence>),
    /// If it has settled, that is the answer. Under a fence, a missing one is [`Refusal::Unfit`](crate::Refusal::Unfit).
    #[n(2)]
    Settle(#[n(0)] Settlement, #[n(1)] Option<Fence>),
    #[n(3)]
    Listen(#[n(0)] Address),
    /// This task is to hear when the promise settles.
    #[n(4)]
    Callback(#[n(0)] Key),
    /// Creates it if it is new, and acquires its task at any version.
    #[n(5)]
    CreateAndAcquire(#[n(0)] Beginning, #[n(1)] Lease),
    #[n(6)]
    Acquire(#[n(0)] u64, #[n(1)] Lease),
    #[n(7)]
    Release(#[n(0)] u64),
    #[n(8)]
    Fulfil(#[n(0)] u64, #[n(1)] Settlement),
    /// Is answered with [`Answer::Done`](crate::Answer::Done) if the task waits, and with the task if it is to go on.
    #[n(9)]
    Suspend(#[n(0)] Suspension),
    #[n(10)]
    Halt,
    #[n(11)]
    Continue,
    /// Like `Get`, with all that waits on it, and without applying the deadline.
    #[n(12)]
    Inspect,
    /// The driver's own, for a request that is about more than one promise.
    #[n(13)]
    Leg(#[n(0)] Leg),
}

/// The request counts only if this task is held at this version.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Fence {
    #[n(0)]
    pub task: Key,
    #[n(1)]
    pub version: u64,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Suspension {
    #[n(0)]
    pub version: u64,
    #[n(1)]
    pub awaited: Vec<Key>,
    /// How many of them are known to exist.
    #[n(2)]
    pub(crate) checked: usize,
    /// If one of those has settled, the batch by which that is durable.
    #[n(3)]
    pub(crate) settled_in: Option<u64>,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Leg {
    /// At a fence's task: if it is held at this version, go back to that promise with that request.
    #[n(0)]
    Vouch(#[n(0)] u64, #[n(1)] Key, #[n(2)] Box<OpenAsk>),
    /// At an awaited promise, for this task.
    #[n(1)]
    Probe(#[n(0)] Key, #[n(1)] Suspension),
    /// At the task that asks for a callback from this promise, which was so as of that batch.
    #[n(2)]
    Await(#[n(0)] Box<Standing>, #[n(1)] u64),
    /// A worker of the native protocol has the task's function.
    #[n(3)]
    Delegate,
}

impl Suspension {
    pub fn new(version: u64, awaited: Vec<Key>) -> Self {
        Self { version, awaited, checked: 0, settled_in: None }
    }
}

impl OpenAsk {
    pub(crate) fn adds_work(&self) -> bool {
        matches!(self, Self::Create(..) | Self::CreateAndAcquire(..) | Self::Leg(Leg::Delegate))
    }

    pub(crate) fn fence(&self) -> Option<&Fence> {
        match self {
            Self::Create(_, fence) | Self::Settle(_, fence) => fence.as_ref(),
            _ => None,
        }
    }

    pub(crate) fn payloads(&self) -> &[Payload] {
        match self {
            Self::Create(beginning, _) | Self::CreateAndAcquire(beginning, _) => {
                std::slice::from_ref(&beginning.input)
            }
            Self::Settle(settlement, _) | Self::Fulfil(_, settlement) => {
                settlement.outcome.as_ref().map_or(&[], std::slice::from_ref)
            }
            _ => &[],
        }
    }
}

/// Where an open promise stands.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Standing {
    #[n(0)]
    pub promise: Snapshot,
    #[n(1)]
    pub task: Option<TaskStanding>,
    /// For whoever is to run the task: the first entries of its journal, one after another.
    #[n(2)]
    pub journal: Payload,
    #[n(3)]
    pub inspection: Option<Box<Inspection>>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct TaskStanding {
    #[n(0)]
    pub version: u64,
    #[n(1)]
    pub resumes: u64,
    /// It says nothing once the promise has settled, or while the task is halted.
    #[n(2)]
    pub state: TaskState,
    #[n(3)]
    pub is_halted: bool,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Inspection {
    #[n(0)]
    pub listeners: Vec<Address>,
    /// The promises that wake its task.
    #[n(1)]
    pub awaited: Vec<Key>,
    /// When its task's lease ends, or the task is offered again.
    #[n(2)]
    pub due: Option<Millis>,
}

impl Standing {
    pub(crate) fn of(key: &Key, run: &Run) -> Option<Box<Self>> {
        let task = run.task().map(|task| TaskStanding {
            version: task.version,
            resumes: task.resumes,
            state: task.state.clone(),
            is_halted: run.is_suspended(),
        });
        let (promise, journal) = (run.snapshot(key)?, Payload::default());
        Some(Box::new(Self { promise, task, journal, inspection: None }))
    }
}

/// Names one stream of notices. No number is used twice.
pub type OutletId = u64;

/// A stream to a process that runs tasks or waits for promises.
pub struct Outlet {
    /// Its namespace, group and process. Without them, it takes what is addressed to any URL.
    pub member: Option<[Text; 3]>,
    /// How many offers it may have that nobody has acquired.
    pub window: usize,
    /// It must not wait. What it drops is repaired as any other loss is.
    pub line: Box<dyn FnMut(Notice) + Send>,
}

/// Sent only once it is durable, and never acknowledged.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Notice {
    #[n(0)]
    pub to: Address,
    #[n(1)]
    pub tidings: Tidings,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Tidings {
    /// The task can be acquired at this version.
    #[n(0)]
    Offer(#[n(0)] Key, #[n(1)] u64),
    #[n(1)]
    Settled(#[n(0)] Shared<Snapshot>),
}

impl Notice {
    pub fn payload_bytes(&self) -> usize {
        if let Tidings::Settled(promise) = &self.tidings { promise.payload_bytes() } else { 0 }
    }

    pub fn key(&self) -> &Key {
        match &self.tidings {
            Tidings::Offer(key, _) => key,
            Tidings::Settled(promise) => &promise.key,
        }
    }
}

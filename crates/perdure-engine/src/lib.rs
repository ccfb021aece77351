//! Drives partitions: intake, commits, effects, loading and checkpoints.
//!
//! The [`Driver`] makes every decision and does nothing itself. It takes [`Input`]s and the time,
//! and hands out [`Job`]s and step [`Attempt`]s, whose results come back as inputs. [`threads`] runs
//! those on a real machine; a test can run them in any order, on any disk and clock.
//!
//! Code that this process lacks runs on workers. The driver sends them [`Order`]s, and an
//! [`Executor`] at each makes that end's decisions, likewise without I/O.

mod attempt;
mod batch;
mod crossing;
mod driver;
mod executor;
mod history;
mod host;
mod job;
mod mailbox;
pub mod offline;
mod open;
mod orders;
mod query;
mod quiet;
mod rare;
mod recovery;
mod request;
mod settings;
mod status;
mod stored;
pub mod threads;
pub mod vetting;

pub use attempt::{Attempt, AttemptEnd, AttemptId, StepResult, StopSignal, Work};
pub use batch::BatchReader;
pub use driver::{Driver, Input, Now, Shift};
pub use executor::{Executor, Task, TaskEnd};
pub use host::{Activation, Coroutine, Host, Produced, Progressed, panic_message};
pub use job::{Done, Job, Services};
pub use mailbox::Mailbox;
pub use open::{
    Fence, Inspection, Leg, Notice, OpenAsk, Outlet, OutletId, Standing, Suspension, TaskStanding,
    Tidings,
};
pub use orders::{
    AttemptOrder, Craft, Introduction, Line, News, Order, Report, Sequel, Skill, StayId, TurnOrder,
    WorkerId,
};
pub use query::{Cursor, Page, Query};
pub use quiet::quietly;
pub use rare::Rare;
pub use recovery::recover;
pub use request::{Answer, Ask, Command, JournalPage, Letter, Refusal, Reply, Request};
pub use settings::Settings;
pub use status::{EntityStatus, PendingCall, RunState, Status, Waiting, WorkerStatus, moment};

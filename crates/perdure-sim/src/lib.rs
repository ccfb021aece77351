//! Runs the real driver, log, recovery and function runtime on a pretend machine.
//!
//! One seed fixes the clock, the schedule, the workload and the faults. A broken guarantee panics.
//! Only the checkpoint store's library and the threads are left out; tests with real files and real
//! kills cover those.

mod check;
mod clients;
mod coverage;
mod machine;
mod process;
mod simulation;
mod workload;

pub use coverage::{Coverage, Mishap};
pub use machine::{Fault, Machine};
pub use simulation::{Simulation, simulate};

//! Runs the real driver, log, recovery, workers and function runtime on pretend machines.
//!
//! One seed fixes the clock, the schedule, the workload and the faults. A broken guarantee panics.
//! Only the checkpoint store's library, the sockets and the threads are left out; tests with real
//! files and real kills cover those.

mod check;
mod clients;
mod coverage;
mod crowd;
mod fleet;
mod machine;
mod process;
mod simulation;
mod steps;
mod workload;

pub use coverage::{Coverage, Mishap};
pub use machine::{Fault, Machine};
pub use simulation::{Simulation, simulate};

//! The `perdure` command.

mod bench;
mod maintenance;

use std::process::ExitCode;

use clap::Parser;

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Durable execution: async functions that survive crashes, deploys and months of waiting.
#[derive(Parser)]
#[command(name = "perdure", version)]
enum Command {
    /// Measures a workload on an embedded engine, and checks every result.
    Bench(bench::Options),
    /// Checks a store that is not in use, and changes no byte of it.
    Verify(maintenance::Verify),
    /// Copies a store that is not in use. A running program calls `engine.backup` instead.
    Backup(maintenance::Backup),
    /// Makes a store from a backup.
    Restore(maintenance::Restore),
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Bench(options) => bench::run(options).await,
        Command::Verify(options) => maintenance::verify(options),
        Command::Backup(options) => maintenance::backup(options),
        Command::Restore(options) => maintenance::restore(options),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

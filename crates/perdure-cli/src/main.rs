//! The `perdure` command.

mod bench;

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
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Bench(options) => bench::run(options).await,
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

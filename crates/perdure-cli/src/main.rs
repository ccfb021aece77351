//! The `perdure` command.

mod bench;
mod config;
mod connection;
mod input;
mod maintenance;
mod operate;
mod output;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use perdure::{Error, ErrorKind, Result};

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXIT_CODES: &str = "Exit codes:
  0  done
  1  the run or the operation failed, or something else went wrong
  2  bad usage or input
  3  not found
  4  the request does not fit the state of the run
  5  the run or the entity is parked
  6  the server or the store cannot be used now
  7  the token does not allow it
  8  the wait timed out";

/// Durable execution: async functions that survive crashes, deploys and months of waiting.
#[derive(Parser)]
#[command(name = "perdure", version, after_help = EXIT_CODES)]
enum Command {
    /// Runs a server for workers, clients and HTTP.
    Serve(serve::Options),
    #[command(flatten)]
    Operate(operate::Command),
    /// Copies the store of a running server, or one that is not in use.
    Backup(maintenance::Backup),
    /// Makes a store from a backup.
    Restore(maintenance::Restore),
    /// Checks a store that is not in use, and changes no byte of it.
    Verify(maintenance::Verify),
    /// Measures a workload, embedded or against a server, and checks every result.
    Bench(bench::Options),
    /// Prints a script that completes these commands in a shell.
    Completions { shell: clap_complete::Shell },
}

/// How a command ends that has said all that it has to say.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Invalid = 2,
    NotFound = 3,
    Conflict = 4,
    Parked = 5,
    Unavailable = 6,
    Denied = 7,
    TimedOut = 8,
}

impl Exit {
    fn complain(error: &Error) -> Self {
        output::remark(format_args!("error: {error}"));
        if error.kind() == ErrorKind::Denied {
            output::remark(
                "note: the token comes from --token, --token-file, PERDURE_TOKEN or --config",
            );
        }
        match error.kind() {
            ErrorKind::Invalid => Self::Invalid,
            ErrorKind::NotFound => Self::NotFound,
            ErrorKind::Conflict => Self::Conflict,
            ErrorKind::Parked => Self::Parked,
            ErrorKind::Unavailable
            | ErrorKind::Overloaded
            | ErrorKind::Storage
            | ErrorKind::Closed => Self::Unavailable,
            ErrorKind::Denied => Self::Denied,
            _ => Self::Failed,
        }
    }
}

fn main() -> ExitCode {
    let exit = match Command::try_parse() {
        Ok(command) => on_runtime(command).unwrap_or_else(|error| Exit::complain(&error)),
        Err(error) => misused(&error),
    };
    ExitCode::from(exit as u8)
}

/// Clap quotes an argument or a variable as it is, and a script may have taken that from anywhere.
fn misused(error: &clap::Error) -> Exit {
    let ours =
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PERDURE_"));
    let mut given = std::env::args_os().chain(ours.map(|(_, value)| value));
    let is_safe = |text: &str| output::plain(text) == text;
    if !error.use_stderr() || given.all(|text| is_safe(&text.to_string_lossy())) {
        error.exit();
    }
    // As one line, so that a line break which it quotes cannot begin a line that passes for ours.
    output::remark(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "));
    Exit::Invalid
}

fn on_runtime(command: Command) -> Result<Exit> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().on_thread_park(serve::before_idling).build()?.block_on(run(command))
}

async fn run(command: Command) -> Result<Exit> {
    match command {
        Command::Operate(command) => return command.run().await,
        Command::Serve(options) => serve::run(options).await?,
        Command::Backup(options) => maintenance::backup(options).await?,
        Command::Restore(options) => maintenance::restore(options)?,
        Command::Verify(options) => maintenance::verify(options)?,
        Command::Bench(options) => bench::run(options).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "perdure", &mut script);
            output::print(String::from_utf8(script)?.trim_end())?;
        }
    }
    Ok(Exit::Done)
}

/// Lets the process have as many connections as the system would allow it.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(1 << 20)), maximum });
}

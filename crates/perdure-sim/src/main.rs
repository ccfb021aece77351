//! Runs seeds for as long as is asked, and prints what they reached.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use perdure_sim::{Coverage, Mishap, simulate};

/// Deterministic simulation of Perdure. A failure prints its seed, which replays it exactly.
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Stop after this many seeds
    #[arg(long, default_value_t = u64::MAX, hide_default_value = true)]
    seeds: u64,
    /// Stop after this long
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Go on after a seed has failed
    #[arg(long)]
    keep_going: bool,
}

fn main() -> ExitCode {
    let (options, began) = (Options::parse(), Instant::now());
    let (mut coverage, mut count, mut failures) = (Coverage::default(), 0, 0);
    while count < options.seeds && began.elapsed() < options.duration {
        let seed = options.seed.wrapping_add(count);
        if let Ok(reached) = std::panic::catch_unwind(|| simulate(seed)) {
            coverage.merge(&reached);
        } else {
            println!("seed {seed} failed; replay it with --seed {seed} --seeds 1");
            failures += 1;
            if !options.keep_going {
                return ExitCode::FAILURE;
            }
        }
        count += 1;
    }
    coverage.0.iter().for_each(|(what, count)| println!("{count:>12} {what}"));
    println!("never reached: {:?}", coverage.unreached());
    if failures > 0 {
        println!("{failures} of {count} seeds failed");
        return ExitCode::FAILURE;
    }
    println!("{count} seeds with {} crashes kept every guarantee", coverage.count(Mishap::Crash));
    ExitCode::SUCCESS
}

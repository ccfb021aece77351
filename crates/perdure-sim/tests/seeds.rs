use std::panic::catch_unwind;

use perdure_sim::{Coverage, Fault, Simulation, simulate};

/// Seeds from zero. The halves run side by side, for under two minutes.
const SEEDS: u64 = 1800;

fn simulate_all(seeds: impl Iterator<Item = u64>) -> Coverage {
    let mut coverage = Coverage::default();
    for seed in seeds {
        let reached = catch_unwind(|| simulate(seed));
        coverage
            .merge(&reached.unwrap_or_else(|_| panic!("replay it with --seed {seed} --seeds 1")));
    }
    coverage
}

#[test]
fn the_seeds_keep_every_guarantee_and_reach_every_path() {
    let odd = std::thread::spawn(|| simulate_all((1..SEEDS).step_by(2)));
    let mut coverage = simulate_all((0..SEEDS).step_by(2));
    coverage.merge(&odd.join().expect("every odd seed passes"));
    assert_eq!(coverage.unreached(), [""; 0]);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..30 {
        assert_eq!(simulate(seed), simulate(seed));
    }
}

/// The fault injector, over a first start-up, runs, a shutdown, a second start-up and more runs.
#[test]
fn any_one_storage_access_may_fail() {
    for (seed, fault) in (0..6).flat_map(|seed| [(seed, Fault::Error), (seed, Fault::Crash)]) {
        let is_reached = |accesses: &u64| {
            let mut simulation = Simulation::new(seed);
            simulation.plan_fault(*accesses, fault);
            simulation.run_programs(2);
            simulation.run_programs(3);
            let is_reached = !simulation.is_fault_still_planned();
            simulation.finish();
            is_reached
        };
        assert!((0..).take_while(is_reached).count() > 30, "seed {seed}");
    }
}

//! A replay sees what the first run saw.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use perdure::{Context, Result, StepContext};

use crate::support::*;
use crate::with;

/// Restarts the engine while the run is at its gate.
macro_rules! across_a_restart {
    ($world:expr, $builder:expr, $function:expr, $input:expr) => {{
        let engine = $world.open($builder).await;
        engine.start("a", $function, $input).await.unwrap();
        $world.noted("at the gate").await;
        drop(engine);
        $world.open_gate();
        $world.open($builder).await.run("a", $function, $input).await.unwrap()
    }};
}

#[perdure::step]
async fn jittery(number: u64) -> Result<u64> {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..5))).await;
    Ok(number)
}

#[tokio::test]
async fn time_and_random_numbers_are_the_same_on_replay() {
    #[perdure::function]
    async fn draws(cx: Context) -> Result<Vec<(SystemTime, u64)>> {
        let mut seen = Vec::new();
        for _ in 0..5 {
            seen.push((cx.now(), cx.random()));
            cx.sleep(Duration::from_millis(2)).await?;
        }
        cx.call(note, format!("{seen:?}")).await?;
        cx.call(gate, ()).await?;
        Ok(seen)
    }
    let (world, began) = (World::new(), SystemTime::now() - Duration::from_millis(1));
    let seen = across_a_restart!(world, with!(draws), draws, ());
    assert_eq!(world.notes()[0], format!("{seen:?}"));
    assert!(seen[0].0 >= began && seen[4].0 <= SystemTime::now());
    assert!(seen.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 != pair[1].1));
    let other = world.open(with!(draws)).await.run("b", draws, ()).await.unwrap();
    assert_ne!(other[0].1, seen[0].1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wide_join_keeps_its_order_of_arrival_through_a_restart() {
    #[perdure::function]
    async fn wide(cx: Context, width: u64) -> Result<Vec<u64>> {
        let mut calls: FuturesUnordered<_> = (0..width).map(|i| cx.call(jittery, i)).collect();
        let (mut arrived, mut midway) = (Vec::new(), None);
        while let Some(number) = calls.next().await {
            arrived.push(number?);
            if arrived.len() as u64 == width / 2 {
                midway = Some((cx.call(note, format!("{arrived:?}")), cx.call(gate, ())));
            }
        }
        midway.unwrap().1.await?;
        Ok(arrived)
    }
    for width in [10, 1024, 100_000] {
        let world = World::new();
        let mut arrived = across_a_restart!(world, with!(wide, jittery), wide, width);
        assert!(world.notes().contains(&format!("{:?}", &arrived[..width as usize / 2])));
        arrived.sort();
        assert!(arrived.into_iter().eq(0..width));
    }
}

#[tokio::test]
async fn a_wide_join_polls_each_branch_a_few_times() {
    static POLLS: AtomicU64 = AtomicU64::new(0);
    #[perdure::function]
    async fn wide(cx: Context) -> Result<u64> {
        let branch = |i| {
            let mut promise = Box::pin(cx.call(echo, i));
            std::future::poll_fn(move |task| {
                POLLS.fetch_add(1, Ordering::Relaxed);
                promise.as_mut().poll(task)
            })
        };
        let all = cx.join_all((0..5000).map(branch)).await.into_iter().sum::<Result<u64>>()?;
        let in_order = cx.try_join_all((0..5000).map(branch)).await?;
        assert!(in_order.into_iter().eq(0..5000));
        Ok(all)
    }
    let world = World::new();
    assert_eq!(world.open(with!(wide)).await.run("a", wide, ()).await.unwrap(), 12_497_500);
    assert_eq!(POLLS.load(Ordering::Relaxed), 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn interleaved_branches_and_races_replay_faithfully() {
    #[perdure::function]
    async fn tangled(cx: Context) -> Result<String> {
        let branch = async |first: u64| {
            let mut winners = Vec::new();
            for round in 0..20 {
                let racers = (0..3).map(|racer| cx.call(jittery, first + 10 * round + racer));
                winners.push(cx.race_all(racers).await?.1?);
                winners.push(tokio::select! {
                    biased;
                    _ = cx.sleep(Duration::from_millis(2)) => 0,
                    number = cx.call(jittery, round) => number?,
                });
            }
            Result::<_>::Ok(winners)
        };
        let seen = format!("{:?}", tokio::try_join!(branch(1000), branch(2000), branch(3000))?);
        cx.call(note, seen.clone()).await?;
        cx.call(gate, ()).await?;
        Ok(seen)
    }
    let world = World::new();
    let seen = across_a_restart!(world, with!(tangled, jittery), tangled, ());
    assert_eq!(world.notes()[0], seen);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_run_is_replayed_once_and_repeats_no_step() {
    static STEPS: AtomicU64 = AtomicU64::new(0);
    static BEGINNINGS: AtomicU64 = AtomicU64::new(0);
    #[perdure::step(speculative)]
    async fn counted(_: StepContext, number: u64) -> Result<u64> {
        STEPS.fetch_add(1, Ordering::Relaxed);
        Ok(number)
    }
    #[perdure::function]
    async fn long(cx: Context) -> Result<u64> {
        BEGINNINGS.fetch_add(1, Ordering::Relaxed);
        let mut sum = 0;
        for number in 0..100_000 {
            sum += cx.call(counted, number).await?;
            if number == 99_000 {
                cx.call(gate, ()).await?;
            }
        }
        Ok(sum)
    }
    let world = World::new();
    let sum = across_a_restart!(world, with!(long, counted).checkpoint_bytes(4 << 20), long, ());
    assert_eq!(sum, 4_999_950_000);
    assert_eq!((STEPS.load(Ordering::Relaxed), BEGINNINGS.load(Ordering::Relaxed)), (100_000, 2));
}

//! Limits, priority and fairness.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use perdure::{
    Client, Context, EngineBuilder, ErrorKind, Filter, Limit, Result, Retry, RunState, Stage,
    StepContext,
};

use crate::clock::*;
use crate::support::*;
use crate::with;

fn one_at_a_time() -> Limit {
    Limit::new().concurrency(1)
}

/// How many steps are under way, and the most that ever were: of each tenant, and of `"all"`.
#[derive(Clone, Default)]
struct Meter(Arc<Mutex<BTreeMap<String, (i32, i32)>>>);

impl Meter {
    fn add(&self, tenant: &str, change: i32) {
        let mut counts = self.0.lock().unwrap();
        for name in [tenant, "all"] {
            let (now, most) = counts.entry(name.into()).or_default();
            (*now, *most) = (*now + change, (*now + change).max(*most));
        }
    }

    fn most(&self, name: &str) -> i32 {
        self.0.lock().unwrap().get(name).map_or(0, |(_, most)| *most)
    }
}

#[perdure::step(limit = Limit::new().concurrency(3))]
async fn metered(cx: StepContext, tenant: String) -> Result<()> {
    cx.state::<Meter>()?.add(&tenant, 1);
    Outside::of(&cx).pass_gate().await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    cx.state::<Meter>()?.add(&tenant, -1);
    Ok(())
}

#[perdure::function]
async fn four_steps(cx: Context, tenant: String) -> Result<()> {
    cx.try_join_all((0..4).map(|_| cx.call(metered, tenant.clone()))).await.map(drop)
}

/// Opens the engine once for each builder, with as many steps at once as is given beside it.
async fn meter_of_last(openings: Vec<(EngineBuilder, i32)>) -> Meter {
    let (world, mut meter, mut left) = (World::new(), Meter::default(), openings.len());
    for (builder, most) in openings {
        (meter, left) = (Meter::default(), left - 1);
        let engine =
            world.open(builder.register(metered).register(four_steps).state(meter.clone())).await;
        let mut runs = Vec::new();
        for (id, tenant) in ["a", "b", "a", "b", "a", "b"].into_iter().enumerate() {
            runs.push(
                engine
                    .start(id.to_string(), four_steps, tenant.into())
                    .tenant(tenant)
                    .await
                    .unwrap(),
            );
        }
        until("the limit to be reached", async || meter.most("all") >= most).await;
        engine.checkpoint().await.unwrap();
        if left == 0 {
            world.open_gate();
            futures_util::future::try_join_all(runs.iter().map(|run| run.result())).await.unwrap();
        }
        assert_eq!(meter.most("all"), most);
    }
    meter
}

#[tokio::test]
async fn a_limit_of_a_step_holds_across_runs_and_restarts() {
    meter_of_last(vec![(with!(), 3), (with!(), 3)]).await;
}

#[tokio::test]
async fn each_tenant_has_its_own_limit_which_calls_inherit() {
    let limited = || (with!().limit(metered, Limit::new().tenant_concurrency(2)), 4);
    let meter = meter_of_last(vec![limited(), limited()]).await;
    assert_eq!([meter.most("a"), meter.most("b")], [2, 2]);
}

#[tokio::test]
async fn a_raised_limit_reaches_steps_that_wait() {
    meter_of_last(vec![(with!(), 3), (with!().limit(metered, Limit::new().concurrency(7)), 7)])
        .await;
}

#[tokio::test]
async fn a_lowered_limit_holds_for_steps_that_run_again_after_a_restart() {
    meter_of_last(vec![(with!(), 3), (with!().limit(metered, one_at_a_time()), 1)]).await;
}

#[tokio::test]
async fn a_removed_limit_frees_runs_that_wait() {
    let world = World::new();
    let engine = world.open(with!(nap).limit(nap, Limit::new().rate(1, DAY))).await;
    engine.run("first", nap, Duration::ZERO).await.unwrap();
    engine.start("second", nap, Duration::ZERO).await.unwrap();
    engine.shutdown().await.unwrap();
    let engine = world.open(with!(nap)).await;
    until("the run", async || state(&engine, "second").await == RunState::Completed).await;
}

#[tokio::test]
async fn a_limit_of_zero_is_refused() {
    let opened =
        with!(nap).limit(nap, Limit::new().rate(0, DAY)).open(&World::new().directory).await;
    assert_error(opened, ErrorKind::Invalid, &["`nap`", "zero"]);
}

#[tokio::test]
async fn runs_begin_as_the_limit_of_their_function_allows_through_a_restart() {
    for (limit, expected) in [
        (Limit::new().concurrency(2), [0, 0, 5, 5, 10, 10]),
        (Limit::new().tenant_concurrency(2), [0, 0, 0, 0, 5, 5]),
        (Limit::new().rate(12, DAY), [0, 2, 4, 6, 8, 10]),
        (Limit::new().tenant_rate(12, DAY), [0, 0, 2, 2, 4, 4]),
        (Limit::new().concurrency(3).tenant_rate(1, HOUR), [0, 0, 1, 5, 5, 6]),
    ] {
        let mut engine = skipping(with!().limit(nap, limit));
        let (began, ids) = (engine.now(), ["a1", "a2", "a3", "b1", "b2", "b3"]);
        for id in ids {
            engine.start(id, nap, 5 * HOUR).tenant(&id[..1]).await.unwrap();
        }
        settle(&engine).await;
        let pending = engine.count(&Filter::new().stage(Stage::Pending)).await.unwrap();
        assert_eq!(pending as usize, expected.iter().filter(|hour| **hour > 0).count());
        engine.restart(Duration::ZERO).unwrap();
        let mut found = Vec::new();
        for id in ids {
            found.push(hours(began, engine.run(id, nap, 5 * HOUR).await.unwrap()));
        }
        found.sort();
        assert_eq!(found, expected, "{limit:?}");
    }
}

#[tokio::test]
async fn steps_are_spaced_by_their_rate_through_a_restart() {
    #[perdure::function]
    async fn spaced(cx: Context) -> Result<Vec<SystemTime>> {
        let call = async |tenant| cx.call(echo, 0).tenant(tenant).await.map(|_| cx.now());
        cx.try_join_all(["a", "a", "b", "b"].map(call)).await
    }
    for (limit, expected) in [
        (Limit::new().rate(1, HOUR), [0, 1, 2, 3]),
        (Limit::new().tenant_rate(1, HOUR), [0, 0, 1, 1]),
    ] {
        let mut engine = skipping(with!(spaced, echo).limit(echo, limit));
        let began = engine.now();
        engine.start("a", spaced, ()).await.unwrap();
        settle(&engine).await;
        engine.restart(Duration::ZERO).unwrap();
        let times = engine.run("a", spaced, ()).await.unwrap();
        let mut found: Vec<_> = times.into_iter().map(|time| hours(began, time)).collect();
        found.sort();
        assert_eq!(found, expected, "{limit:?}");
    }
}

#[perdure::step]
async fn work(cx: StepContext, name: String) -> Result<()> {
    Outside::of(&cx).note(&name);
    match &*name {
        "fails" | "retries" => Err("it broke".into()),
        "hangs" | "times out" | "attempt times out" => std::future::pending().await,
        _ => {
            Outside::of(&cx).pass_gate().await;
            Ok(())
        }
    }
}

#[perdure::function]
async fn worker(cx: Context, name: String) -> Result<()> {
    let (call, brief) = (cx.call(work, name.clone()), Duration::from_millis(200));
    match &*name {
        "fails" => call.retry(Retry::never()).await,
        "retries" => call.retry(Retry::default().first_delay(DAY)).await,
        "times out" => call.timeout(brief).await,
        "attempt times out" => {
            call.attempt_timeout(brief).retry(Retry::default().first_delay(DAY)).await
        }
        "parks" => cx.sleep(Duration::ZERO).await.map(|()| panic!("a bug")),
        _ => call.await,
    }
}

async fn has_called(engine: &Client, id: &str) {
    until("a call", async || engine.status(id).await.unwrap().calls > 0).await;
}

async fn next_gets_through(engine: &Client, after: &str) {
    let id = format!("next after it {after}");
    engine.start(&id, worker, "next".into()).await.unwrap();
    until(&id, async || state(engine, &id).await == RunState::Completed).await;
}

/// A holder and one that waits behind it are stopped, the latter first.
async fn permits_come_back(builder: EngineBuilder, after: &[&str]) {
    let world = World::new();
    let engine = world.open(builder.register(work).register(worker)).await;
    world.open_gate();
    for name in after {
        engine.start(name, worker, name.to_string()).await.unwrap();
        has_called(&engine, name).await;
        next_gets_through(&engine, name).await;
    }
    for (round, way) in (1..).zip(["is cancelled", "is terminated"]) {
        let holder = engine.start(way, worker, "hangs".into()).await.unwrap();
        until("the step", async || world.notes().iter().filter(|n| *n == "hangs").count() == round)
            .await;
        let waiter = engine.start(format!("{way} too"), worker, "withdrawn".into()).await.unwrap();
        for run in [waiter, holder] {
            match way {
                "is cancelled" => run.cancel().await.unwrap(),
                _ => engine.terminate(run.id(), "enough").await.unwrap(),
            }
            run.result().await.unwrap_err();
        }
        next_gets_through(&engine, way).await;
    }
    assert!(!world.notes().contains(&"withdrawn".into()));
}

#[tokio::test]
async fn a_step_gives_its_permit_back_however_it_ends() {
    let ways = ["fails", "retries", "times out", "attempt times out"];
    permits_come_back(with!().limit(work, one_at_a_time()), &ways).await;
}

#[tokio::test]
async fn a_run_gives_its_permit_back_however_it_ends() {
    permits_come_back(with!().limit(worker, one_at_a_time()), &["fails", "times out"]).await;
}

#[tokio::test]
async fn a_parked_run_holds_no_permit_of_a_step_and_asks_again_later() {
    #[perdure::function(name = "worker")]
    async fn mended(cx: Context, name: String) -> Result<()> {
        let call = cx.call(work, name);
        cx.sleep(Duration::ZERO).await?;
        call.await
    }
    let (world, builder) = (World::new(), || with!(work).limit(work, one_at_a_time()));
    let engine = world.open(builder().register(worker)).await;
    engine.start("holder", worker, "holder".into()).await.unwrap();
    world.noted("holder").await;
    assert_error(engine.run("a", worker, "parks".into()).await, ErrorKind::Parked, &["a bug"]);
    world.open_gate();
    next_gets_through(&engine, "parks").await;
    assert_eq!(world.notes(), ["holder", "next"]);
    drop(engine);
    world.open(builder().register(mended)).await.run("a", mended, "parks".into()).await.unwrap();
}

#[tokio::test]
async fn a_limit_holds_for_more_runs_than_fit_in_memory() {
    let (world, meter) = (World::new(), Meter::default());
    let builder = with!(metered, four_steps).limit(metered, Limit::new().concurrency(40));
    let engine = world.open(builder.memory(1 << 20).state(meter.clone())).await;
    let starts = (0..1000).map(|id| engine.start(id.to_string(), four_steps, noise(id % 9, 900)));
    let runs = engine.start_all(starts).await;
    until("the limit to be reached", async || meter.most("all") >= 40).await;
    world.open_gate();
    for run in runs {
        run.unwrap().result().await.unwrap();
    }
    assert_eq!(meter.most("all"), 40);
}

/// Runs of `(id, priority)` queue up behind one that holds the only place. An id begins with its tenant.
async fn orders_of(queue: &[(&str, i8)]) -> Vec<(&'static str, Vec<String>)> {
    let mut orders = Vec::new();
    for (place, builder) in [
        ("a step's limit", with!().limit(work, one_at_a_time())),
        ("a function's limit", with!().limit(worker, one_at_a_time())),
        ("max_steps", with!().max_steps(1)),
    ] {
        let world = World::new();
        let engine = world.open(builder.register(work).register(worker)).await;
        engine.start("holder", worker, "holder".into()).await.unwrap();
        world.noted("holder").await;
        for &(id, priority) in queue {
            engine.start(id, worker, id.into()).tenant(&id[..1]).priority(priority).await.unwrap();
            if place != "a function's limit" {
                has_called(&engine, id).await;
            }
        }
        engine.checkpoint().await.unwrap();
        world.open_gate();
        until("every step", async || world.notes().len() > queue.len()).await;
        orders.push((place, world.notes().split_off(1)));
    }
    orders
}

#[tokio::test]
async fn a_higher_priority_goes_first_wherever_work_waits() {
    for (place, order) in
        orders_of(&[("a1", -1), ("a2", 0), ("b1", 127), ("a3", 5), ("b2", -128), ("a4", 0)]).await
    {
        assert_eq!(order, ["b1", "a3", "a2", "a4", "a1", "b2"], "at {place}");
    }
}

#[tokio::test]
async fn tenants_take_turns_wherever_work_waits() {
    for (place, order) in orders_of(&["a1", "a2", "a3", "a4", "b1", "b2"].map(|id| (id, 0))).await {
        assert_eq!(order, ["a1", "b1", "a2", "b2", "a3", "a4"], "at {place}");
    }
}

#[tokio::test]
async fn the_tenant_and_priority_of_a_call_count_within_one_run() {
    #[perdure::function]
    async fn mixed(cx: Context) -> Result<()> {
        let call =
            |id: &str| cx.call(work, id.into()).tenant(&id[..1]).priority((id == "c1").into());
        cx.try_join_all(["a1", "a2", "a3", "b1", "b2", "c1"].map(call)).await.map(drop)
    }
    for (place, builder) in
        [("a limit", with!().limit(work, one_at_a_time())), ("max_steps", with!().max_steps(1))]
    {
        let world = World::new();
        let engine = world.open(builder.register(work).register(worker).register(mixed)).await;
        engine.start("holder", worker, "holder".into()).await.unwrap();
        world.noted("holder").await;
        let run = engine.start("mixed", mixed, ()).await.unwrap();
        has_called(&engine, "mixed").await;
        engine.checkpoint().await.unwrap();
        world.open_gate();
        run.result().await.unwrap();
        assert_eq!(world.notes()[1..], ["c1", "a1", "b1", "a2", "b2", "a3"], "at {place}");
    }
}

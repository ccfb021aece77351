//! Where features meet: undos, timeouts, locks, promises, patches and loops, two or three at a time.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Mutex;
use std::time::Duration;

use perdure::{Context, Either, Engine, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::support::{PATIENCE, TestEngine, assert_error, echo};

const HOUR: Duration = Duration::from_secs(3600);
const MS: Duration = Duration::from_millis(1);

#[derive(Default, Serialize, Deserialize)]
struct Account {
    balance: i64,
}

#[perdure::entity]
impl Account {
    fn add(&mut self, amount: i64) -> i64 {
        self.balance += amount;
        self.balance
    }
}

#[perdure::step]
async fn nothing() -> Result<()> {
    Ok(())
}

#[perdure::function]
async fn hold(cx: Context, keys: Vec<String>) -> Result<()> {
    let _locks = cx.lock(keys.iter().map(Account::entity)).await?;
    cx.promise("release").await
}

#[perdure::function]
async fn debit(cx: Context) -> Result<()> {
    let a = Account::entity("a");
    cx.ask(a.add(-100)).undo_operation(a.add(100)).await?;
    Ok(())
}

#[tokio::test]
async fn an_operation_that_was_withdrawn_is_not_undone() -> Result<()> {
    let engine =
        TestEngine::open(Engine::builder().register(hold).register(debit).entity::<Account>())?;
    engine.start("hold", hold, vec!["a".into()]).await?;
    engine.advance(MS).await?;
    let run = engine.start("debit", debit, ()).await?;
    engine.advance(MS).await?;
    engine.cancel("debit").await?;
    engine.advance(MS).await?;
    engine.resolve("hold", "release", ()).await?;
    assert!(run.result().await.is_err());
    assert_eq!(engine.ask(Account::entity("a").add(0)).await?, 0);
    Ok(())
}

#[perdure::function]
async fn debit_later(cx: Context) -> Result<()> {
    cx.promise::<()>("go").await?;
    let a = Account::entity("a");
    cx.ask(a.add(-100)).undo_operation(a.add(100)).await?;
    Ok(())
}

#[tokio::test]
async fn a_call_that_never_left_is_not_undone() -> Result<()> {
    let engine = TestEngine::open(Engine::builder().register(debit_later).entity::<Account>())?;
    let run = engine.start("r", debit_later, ()).await?;
    engine.advance(MS).await?;
    engine.suspend("r").await?; // Only so that both arrive in one turn.
    engine.resolve("r", "go", ()).await?;
    engine.cancel("r").await?;
    engine.resume("r").await?;
    assert!(run.result().await.is_err());
    assert_eq!(engine.ask(Account::entity("a").add(0)).await?, 0);
    Ok(())
}

static ORDER: Mutex<Vec<&str>> = Mutex::new(Vec::new());

#[perdure::step]
async fn charge() -> Result<()> {
    tokio::time::sleep(400 * MS).await;
    ORDER.lock().unwrap().push("charge");
    Ok(())
}

#[perdure::step]
async fn refund() -> Result<()> {
    ORDER.lock().unwrap().push("refund");
    Ok(())
}

#[perdure::function]
async fn pay(cx: Context) -> Result<()> {
    cx.sleep(HOUR).await.ok(); // Finishes its job although it is cancelled.
    cx.call(charge, ()).await
}

#[perdure::function]
async fn order(cx: Context) -> Result<()> {
    cx.call(pay, ()).timeout(100 * MS).undo(refund, ()).await
}

#[tokio::test]
async fn an_undo_waits_for_a_child_that_timed_out() -> Result<()> {
    let builder = Engine::builder().register(order).register(pay).register(charge).register(refund);
    assert!(TestEngine::open(builder)?.run("r", order, ()).await.is_err());
    assert_eq!(*ORDER.lock().unwrap(), ["charge", "refund"]);
    Ok(())
}

#[perdure::function]
async fn remind(cx: Context) -> Result<u32> {
    let cx = &cx;
    cx.repeat(0, |n: u32| async move {
        Ok(match cx.race(cx.promise::<u32>("approval"), cx.sleep(HOUR)).await? {
            Either::Left(value) => Break(value?),
            Either::Right(_) if n == 3 => return Err(Error::new("never approved")),
            Either::Right(_) => Continue(n + 1),
        })
    })
    .await
}

#[tokio::test]
async fn a_promise_that_lost_a_race_is_kept_for_the_next_round() -> Result<()> {
    let engine = TestEngine::open(Engine::builder().register(remind))?;
    let run = engine.start("r", remind, ()).await?;
    engine.advance(MS).await?;
    engine.suspend("r").await?; // Only so that both arrive in one turn.
    engine.advance(2 * HOUR).await?;
    engine.resolve("r", "approval", 7).await?;
    engine.resume("r").await?;
    assert_eq!(run.result().await?, 7);
    Ok(())
}

#[perdure::function]
async fn remind_plainly(cx: Context) -> Result<u32> {
    loop {
        if let Either::Left(value) = cx.race(cx.promise("approval"), cx.sleep(HOUR)).await? {
            return value;
        }
    }
}

#[tokio::test]
async fn a_wrong_value_for_a_promise_that_lost_a_race_leaves_it_open() -> Result<()> {
    let engine = TestEngine::open(Engine::builder().register(remind_plainly))?;
    let run = engine.start("r", remind_plainly, ()).await?;
    engine.advance(MS).await?;
    engine.suspend("r").await?;
    engine.advance(2 * HOUR).await?;
    engine.resolve("r", "approval", "text").await?;
    engine.resume("r").await?;
    engine.advance(MS).await?;
    let _ = engine.resolve("r", "approval", 7).await;
    assert_eq!(run.result().await?, 7);
    Ok(())
}

#[perdure::function(name = "patchy")]
async fn unpatched(cx: Context) -> Result<u32> {
    three_rounds(&cx, false).await
}

#[perdure::function]
async fn patchy(cx: Context) -> Result<u32> {
    three_rounds(&cx, true).await
}

async fn three_rounds(cx: &Context, is_new: bool) -> Result<u32> {
    cx.repeat(0, |n: u32| async move {
        if is_new && cx.patched("extra") {
            cx.call(echo, n.into()).await?;
        }
        cx.call(nothing, ()).undo(nothing, ()).await?;
        cx.signal::<()>("next").await?;
        Ok(if n == 2 { Break(n) } else { Continue(n + 1) })
    })
    .await
}

#[tokio::test]
async fn a_round_that_missed_a_patch_misses_it_on_every_replay() -> Result<()> {
    let mut engine = TestEngine::open(Engine::builder().register(unpatched).register(nothing))?;
    engine.start("r", unpatched, ()).await?;
    engine.advance(MS).await?;
    engine.deploy(Engine::builder().register(patchy).register(echo).register(nothing))?;
    for _ in 0..2 {
        engine.restart(MS)?;
        engine.signal("r", "next", ()).await?;
        engine.advance(MS).await?;
    }
    engine.signal("r", "next", ()).await?;
    assert_eq!(engine.run("r", patchy, ()).await?, 2);
    Ok(())
}

#[perdure::function]
async fn waits(cx: Context) -> Result<()> {
    cx.promise("never").await
}

#[perdure::function]
async fn dispatcher(cx: Context) -> Result<()> {
    let cx = &cx;
    cx.repeat(0, |n: u32| async move {
        cx.signal::<()>("job").await?;
        drop(cx.call(waits, ()));
        Ok(Continue(n + 1))
    })
    .await
}

#[tokio::test]
async fn cancelling_reaches_the_children_of_folded_rounds_after_a_restart() -> Result<()> {
    let mut engine = TestEngine::open(Engine::builder().register(dispatcher).register(waits))?;
    engine.start("r", dispatcher, ()).await?;
    engine.signal("r", "job", ()).await?;
    engine.advance(MS).await?;
    engine.restart(MS)?;
    engine.cancel("r").await?;
    let result = tokio::time::timeout(PATIENCE, engine.run("r", dispatcher, ())).await?;
    assert_error(result, ErrorKind::Cancelled, &[]);
    Ok(())
}

#[perdure::function]
async fn asks_then_locks(cx: Context) -> Result<i64> {
    let rate = cx.ask(Account::entity("a").add(0));
    let _locks = cx.lock([Account::entity("c")]).await?;
    rate.await
}

#[tokio::test]
async fn locking_while_a_call_to_another_entity_is_awaited_is_refused() -> Result<()> {
    let builder = Engine::builder().register(hold).register(asks_then_locks).entity::<Account>();
    let engine = TestEngine::open(builder)?;
    for (id, keys) in [("first", vec!["b"]), ("second", vec!["a", "b", "c"])] {
        engine.start(id, hold, keys.into_iter().map(Into::into).collect()).await?;
        engine.advance(MS).await?;
    }
    let run = engine.start("r", asks_then_locks, ()).await?;
    engine.advance(MS).await?;
    engine.resolve("first", "release", ()).await?;
    engine.resolve("second", "release", ()).await?;
    let result = tokio::time::timeout(PATIENCE, run.result()).await?;
    assert_error(result, ErrorKind::Failed, &["Account/a", "could deadlock"]);
    Ok(())
}

#[perdure::function]
async fn nested(cx: Context) -> Result<Vec<u32>> {
    let cx = &cx;
    cx.repeat((), |()| async move {
        let approvals = cx.repeat(Vec::new(), |mut seen: Vec<u32>| async move {
            seen.push(cx.promise("approval").await?);
            cx.call(nothing, ()).await?;
            Ok(if seen.len() == 3 { Break(seen) } else { Continue(seen) })
        });
        Ok(Break(approvals.await?))
    })
    .await
}

#[tokio::test]
async fn an_inner_loop_needs_an_approval_for_each_round() -> Result<()> {
    let engine = TestEngine::open(Engine::builder().register(nested).register(nothing))?;
    let run = engine.start("r", nested, ()).await?;
    for n in 1..=3 {
        let _ = engine.resolve("r", "approval", n).await;
        engine.advance(MS).await?;
    }
    assert_eq!(run.result().await?, [1, 2, 3]);
    Ok(())
}

#[tokio::test]
async fn terminate_withdraws_a_waiting_operation() -> Result<()> {
    let engine =
        TestEngine::open(Engine::builder().register(hold).register(debit).entity::<Account>())?;
    engine.start("hold", hold, vec!["a".into()]).await?;
    engine.advance(MS).await?;
    engine.start("debit", debit, ()).await?;
    engine.advance(MS).await?;
    engine.terminate("debit", "fraud").await?;
    engine.advance(HOUR).await?;
    engine.resolve("hold", "release", ()).await?;
    assert_eq!(engine.ask(Account::entity("a").add(0)).await?, 0);
    Ok(())
}

#[perdure::function]
async fn approves_beside_a_loop(cx: Context) -> Result<()> {
    let cx = &cx;
    let rounds = cx.repeat((), |()| async move {
        cx.sleep(HOUR).await?;
        Ok(Continue::<(), ()>(()))
    });
    let other = async {
        cx.promise::<u32>("approval").await?;
        cx.promise::<()>("end").await
    };
    cx.race(rounds, other).await.map(drop)
}

#[tokio::test]
async fn a_promise_beside_a_loop_settles_once() -> Result<()> {
    let engine = TestEngine::open(Engine::builder().register(approves_beside_a_loop))?;
    engine.start("r", approves_beside_a_loop, ()).await?;
    engine.resolve("r", "approval", 1).await?;
    engine.advance(3 * HOUR).await?;
    assert!(engine.resolve("r", "approval", 2).await.is_err(), "settled twice");
    Ok(())
}

#[perdure::function]
async fn pays_twice(cx: Context, paid: Vec<u32>) -> Result<Vec<u32>> {
    let (cx, paid) = (&cx, &[paid, vec![cx.promise("approval").await?]].concat());
    if paid.len() == 2 {
        return Ok(paid.clone());
    }
    cx.repeat((), |()| async move { cx.continue_as_new(pays_twice, paid.clone()).await.map(Break) })
        .await
}

#[tokio::test]
async fn continuing_from_within_a_round_renews_every_promise_that_was_read() -> Result<()> {
    let engine = TestEngine::open(Engine::builder().register(pays_twice))?;
    let run = engine.start("r", pays_twice, Vec::new()).await?;
    for amount in [1, 2] {
        engine.advance(MS).await?;
        run.resolve("approval", amount).await?;
    }
    assert_eq!(run.result().await?, [1, 2]);
    Ok(())
}

#[perdure::function]
async fn lengths(cx: Context) -> Result<[usize; 2]> {
    Ok([cx.signal::<String>("text").await?.len(), cx.signal::<String>("text").await?.len()])
}

#[tokio::test]
async fn a_small_signal_does_not_overtake_a_large_one() -> Result<()> {
    let engine = TestEngine::open(Engine::builder().register(lengths))?;
    let run = engine.start("r", lengths, ()).await?;
    tokio::try_join!(biased; run.signal("text", "x".repeat(5 << 20)), run.signal("text", "x"))?;
    assert_eq!(run.result().await?, [5 << 20, 1]);
    Ok(())
}

#[perdure::step(at_most_once, attempt_timeout = 1500 * MS)]
async fn bulky() -> Result<String> {
    Ok("x".repeat(10 << 20))
}

#[perdure::function]
async fn measures(cx: Context) -> Result<usize> {
    Ok(cx.call(bulky, ()).await?.len())
}

#[tokio::test]
async fn a_step_does_not_time_out_while_its_large_result_is_written() -> Result<()> {
    let builder = Engine::builder().register(bulky).register(measures).commit_delay(200 * MS);
    assert_eq!(TestEngine::open(builder)?.run("r", measures, ()).await?, 10 << 20);
    Ok(())
}

#[derive(Default, Serialize, Deserialize)]
struct Forgetful {}

#[perdure::entity(name = "Account")]
impl Forgetful {}

#[perdure::function]
async fn adds_under_lock(cx: Context) -> Result<i64> {
    let _locks = cx.lock([Account::entity("a")]).await?;
    cx.promise::<()>("go").await?;
    cx.ask(Account::entity("a").add(1)).await
}

#[tokio::test]
async fn a_client_that_waits_behind_a_lock_hears_that_the_entity_has_parked() -> Result<()> {
    let engine =
        TestEngine::open(Engine::builder().register(adds_under_lock).entity::<Forgetful>())?;
    let run = engine.start("r", adds_under_lock, ()).await?;
    engine.advance(MS).await?;
    let asked = tokio::time::timeout(PATIENCE, engine.ask(Account::entity("a").add(0)));
    let (asked, resolved) = tokio::join!(biased; asked, run.resolve("go", ()));
    assert_error(asked?, ErrorKind::Parked, &["has no operation `add`"]);
    resolved
}

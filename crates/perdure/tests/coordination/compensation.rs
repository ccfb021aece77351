//! Undos run in reverse, durably, and only when they are due.

use perdure::{Context, Error, ErrorKind, Result, RunState};

use crate::accounts::Account;
use crate::support::*;
use crate::waiting::waits_for_client;
use crate::with;

#[perdure::step]
async fn refuses(reason: String) -> Result<()> {
    Err(Error::new_final(reason))
}

#[perdure::function]
async fn saga(cx: Context) -> Result<()> {
    cx.undo(note, "undo 1".into())?;
    cx.call(echo, 2).undo(one_note, "undo 2".into()).await?;
    cx.undo(gate, ())?;
    cx.call(echo, 3).undo(note, "undo 3".into()).await?;
    match cx.promise("succeeds").await? {
        true => Ok(()),
        false => cx.call(refuses, "declined".into()).undo(note, "never".into()).await,
    }
}

#[tokio::test]
async fn undos_run_in_reverse_through_a_restart_and_a_further_cancellation() -> Result<()> {
    for (kind, word) in [(ErrorKind::Failed, "declined"), (ErrorKind::Cancelled, "cancelled")] {
        let world = World::new();
        let engine = world.open(with!(saga, refuses)).await;
        engine.start("a", saga, ()).await?;
        waits_for_client(&engine, "a").await;
        match kind {
            ErrorKind::Failed => engine.resolve("a", "succeeds", false).await?,
            _ => engine.cancel("a").await?,
        }
        world.noted("at the gate").await;
        engine.cancel("a").await?;
        drop(engine);
        let engine = world.open(with!(saga, refuses)).await;
        world.open_gate();
        assert_error(engine.run("a", saga, ()).await, kind, &[word]);
        assert_eq!(world.notes(), ["undo 3", "at the gate", "at the gate", "undo 2", "undo 1"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_run_that_succeeds_undoes_nothing() -> Result<()> {
    let world = World::new();
    let engine = world.open(with!(saga, refuses)).await;
    let run = engine.start("a", saga, ()).await?;
    run.resolve("succeeds", true).await?;
    run.result().await?;
    assert!(world.notes().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_undo_waits_for_its_call_and_runs_if_that_was_interrupted() -> Result<()> {
    #[perdure::function]
    async fn both(cx: Context) -> Result<()> {
        let slow = cx.call(gate, ()).undo(note, "undone".into());
        cx.try_join_all([slow, cx.promise("other")]).await.map(drop)
    }
    for is_cancelled in [false, true] {
        let world = World::new();
        let engine = world.open(with!(both)).await;
        let run = engine.start("a", both, ()).await?;
        world.noted("at the gate").await;
        if is_cancelled {
            run.cancel().await?;
        } else {
            run.reject("other", "declined").await?;
            assert_eq!(run.status().await?.calls, 2);
            world.open_gate();
        }
        run.result().await.unwrap_err();
        assert_eq!(world.notes(), ["at the gate", "undone"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_failing_undo_is_visible_and_the_others_still_run() -> Result<()> {
    #[perdure::function]
    async fn unlucky(cx: Context) -> Result<()> {
        cx.undo(note, "undone".into())?;
        cx.undo(refuses, "no refund".into())?;
        Err(Error::new_final(51))
    }
    let world = World::new();
    let engine = world.open(with!(unlucky, refuses)).await;
    let (result, parts) = (engine.run("a", unlucky, ()).await, ["51", "`refuses`", "no refund"]);
    assert_eq!(assert_error(result, ErrorKind::Failed, &parts).value(), Some(51));
    let state = engine.status("a").await?.state;
    assert!(matches!(state, RunState::Failed { error } if error.contains("no refund")));
    assert_eq!(world.notes(), ["undone"]);
    Ok(())
}

#[tokio::test]
async fn entity_operations_are_undos_too_and_run_after_the_locks_are_released() -> Result<()> {
    #[perdure::function]
    async fn moves(cx: Context) -> Result<()> {
        let [a, b] = ["a", "b"].map(Account::entity);
        cx.undo_operation(b.set(1))?;
        let _locks = cx.lock([&a]).await?;
        cx.ask(a.set(5)).undo_operation(a.set(2)).await?;
        cx.ask(a.set(6)).undo_operation(a.set(5)).await?;
        cx.promise("never").await
    }
    let (world, builder) = (World::new(), || with!(moves).entity::<Account>());
    let engine = world.open(builder()).await;
    engine.start("a", moves, ()).await?;
    waits_for_client(&engine, "a").await;
    drop(engine);
    let engine = world.open(builder()).await;
    engine.cancel("a").await?;
    assert_error(engine.run("a", moves, ()).await, ErrorKind::Cancelled, &[]);
    for (key, expected) in [("a", (2, 4)), ("b", (1, 1))] {
        let account = engine.read(&Account::entity(key)).await?.unwrap();
        assert_eq!((account.balance, account.writes), expected);
    }
    Ok(())
}

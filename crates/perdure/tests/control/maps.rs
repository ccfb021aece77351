//! Many calls, and many starts.

use perdure::{Client, Context, Error, ErrorKind, Filter, MapProgress, Result, StepContext};

use crate::support::*;
use crate::with;

/// Items from 10 on wait at the gate, and multiples of 7 fail.
#[perdure::step]
async fn double(cx: StepContext, item: u64) -> Result<u64> {
    Outside::of(&cx).note(item.to_string());
    if item >= 10 {
        Outside::of(&cx).pass_gate().await;
    }
    if item.is_multiple_of(7) { Err(Error::new_final(item)) } else { Ok(2 * item) }
}

#[perdure::function]
async fn double_all(cx: Context, items: u64) -> Result<Vec<Option<u64>>> {
    let map = cx.map(0..items, |item| cx.call(double, item)).window(4).publish_progress();
    Ok(map.await?.into_iter().map(Result::ok).collect())
}

async fn progress(engine: &Client) -> Option<(u64, u64, Option<u64>)> {
    let progress = engine.progress::<MapProgress>("a").await.unwrap()?;
    Some((progress.done, progress.failed, progress.total))
}

async fn with_a_full_window(world: &World) -> Opened {
    let engine = world.open(with!(double, double_all)).await;
    engine.start("a", double_all, 100).await.unwrap();
    until("ten items", async || progress(&engine).await == Some((10, 2, Some(100)))).await;
    until("four more", async || world.notes().len() >= 14).await;
    let status = engine.status("a").await.unwrap();
    assert_eq!((status.calls, status.pending_count), (14, 4));
    engine
}

#[tokio::test]
async fn a_map_keeps_its_window_progress_and_each_items_outcome_through_a_restart() {
    let world = World::new();
    drop(with_a_full_window(&world).await);
    let engine = world.open(with!(double, double_all)).await;
    assert_eq!(progress(&engine).await, Some((10, 2, Some(100))));
    world.open_gate();
    let expected: Vec<_> = (0..100).map(|item| (item % 7 != 0).then_some(2 * item)).collect();
    assert_eq!(engine.run("a", double_all, 100).await.unwrap(), expected);
    assert_eq!(progress(&engine).await, Some((100, 15, Some(100))));
    assert_eq!(world.notes().len(), 104, "only the window runs again");
    assert_eq!(engine.run("none", double_all, 0).await.unwrap(), []);
}

#[tokio::test]
async fn a_cancelled_map_begins_no_more_items() {
    let world = World::new();
    let engine = with_a_full_window(&world).await;
    engine.cancel("a").await.unwrap();
    assert_error(engine.run("a", double_all, 100).await, ErrorKind::Cancelled, &[]);
    assert_eq!((engine.status("a").await.unwrap().calls, world.notes().len()), (14, 14));
}

#[tokio::test]
async fn a_batch_answers_each_start_in_order_and_can_be_repeated() {
    let world = World::new();
    let engine = world.open(with!()).await;
    engine.run("7", one_note, "taken".into()).await.unwrap();
    for _ in 0..2 {
        let starts = (0..2500).map(|row| engine.run(row.to_string(), one_note, row.to_string()));
        let mut results = engine.start_all(starts).await;
        assert_error(
            std::mem::replace(&mut results[7], Ok("7".into())),
            ErrorKind::Conflict,
            &["7"],
        );
        assert!(results.into_iter().map(Result::unwrap).eq((0..2500).map(|row| row.to_string())));
    }
    assert_eq!((engine.count(&Filter::new()).await.unwrap(), world.notes().len()), (2500, 2500));
}

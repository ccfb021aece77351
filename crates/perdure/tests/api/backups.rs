//! Copies of a store, and the world that it belongs to.

use std::sync::atomic::{AtomicU64, Ordering};

use perdure::{Context, ErrorKind, Result, offline};

use crate::support::*;
use crate::with;

#[perdure::function]
async fn spread(cx: Context, number: u64) -> Result<u64> {
    let far = cx.call(one_note, number.to_string()).id(format!("far-{number}")).await?;
    cx.call(echo, far.parse()?).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_holds_everything_answered_before_it_and_its_runs_go_on() {
    let (world, copies) = (World::new(), [World::new(), World::new(), World::new()]);
    let engine = world.open(with!(spread).checkpoint_bytes(100_000)).await;
    let answered = AtomicU64::new(0);
    let load = async {
        for first in (0..).step_by(50) {
            let starts = (first..first + 50).map(|n: u64| engine.start(n.to_string(), spread, n));
            futures_util::future::try_join_all(starts).await.unwrap();
            answered.store(first + 50, Ordering::SeqCst);
        }
    };
    let back_up = async {
        let mut counts = vec![0];
        for copy in &copies {
            until("more load", async || {
                answered.load(Ordering::SeqCst) > counts.last().unwrap() + 300
            })
            .await;
            counts.push(answered.load(Ordering::SeqCst));
            engine.backup(&copy.directory).await.unwrap();
        }
        counts
    };
    let counts = tokio::select! { () = load => unreachable!(), counts = back_up => counts };

    for (copy, count) in copies.iter().zip(&counts[1..]) {
        let restored = World::new();
        offline::verify(&copy.directory, || {}).unwrap();
        offline::copy(&copy.directory, &restored.directory, |_| {}).unwrap();
        let engine = restored.open(with!(spread)).await;
        for number in 0..*count {
            let run = engine.attach::<u64>(number.to_string()).await.unwrap();
            assert_eq!(run.result().await.unwrap(), number);
        }
    }
}

#[tokio::test]
async fn a_copy_overwrites_nothing_and_an_unfinished_one_does_not_open() {
    let (world, copy) = (World::new(), World::new());
    let engine = world.open(with!()).await;
    engine.run("a", one_note, "a".into()).await.unwrap();
    assert_error(engine.backup(&world.directory).await, ErrorKind::Storage, &["locked"]);
    assert_error(
        offline::copy(&world.directory, &copy.directory, |_| {}),
        ErrorKind::Storage,
        &["locked"],
    );
    engine.backup(&copy.directory).await.unwrap();
    let files = files_of(copy.directory.path());
    assert_error(engine.backup(&copy.directory).await, ErrorKind::Storage, &["already holds"]);
    assert!(files_of(copy.directory.path()) == files);

    let [format, cut_short] =
        ["FORMAT", "FORMAT.copying"].map(|name| copy.directory.path().join(name));
    std::fs::rename(format, cut_short).unwrap();
    assert_error(with!().open(&copy.directory).await, ErrorKind::Storage, &["did not finish"]);
    engine.backup(&copy.directory).await.unwrap();
    copy.open(with!()).await.status("a").await.unwrap();
}

#[tokio::test]
async fn a_copy_does_not_run_in_another_world_unless_told() {
    #[perdure::function]
    async fn waits(cx: Context) -> Result<()> {
        cx.call(gate, ()).await
    }
    let (production, laptop) = (World::new(), World::new());
    drop(production.open(with!()).await);
    let engine = production.open(with!(waits).world("production")).await;
    engine.start("a", waits, ()).await.unwrap();
    engine.backup(&laptop.directory).await.unwrap();

    let files = files_of(laptop.directory.path());
    for (builder, part) in [(with!().world("laptop"), "\"laptop\""), (with!(), "names none")] {
        let opened = builder.open(&laptop.directory).await;
        assert_error(opened, ErrorKind::Storage, &["\"production\"", part, "change_world"]);
    }
    assert!(files_of(laptop.directory.path()) == files);
    let two_lines = with!().world("a\nformat 9").open(&laptop.directory).await;
    assert_error(two_lines, ErrorKind::Invalid, &["one line"]);

    drop(laptop.open(with!(waits).world("laptop").change_world()).await);
    laptop.open_gate();
    laptop.open(with!(waits).world("laptop")).await.run("a", waits, ()).await.unwrap();
}

//! A store of each format version is checked in, and must open whole in every later release.
//!
//! `PERDURE_WRITE_FIXTURE=1` writes the current version's. Never write a released version's again.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use perdure::{
    Context, EngineBuilder, Error, ErrorKind, Filter, Limit, Result, Retry, RunState, Schedule,
    StepContext, offline,
};

use crate::support::*;
use crate::with;

#[perdure::step]
async fn declines(cx: StepContext) -> Result<()> {
    Err(if cx.attempt() == 1 { Error::new("not yet") } else { Error::new_final(402) })
}

/// The key and the random number are derived anew on each replay, so they are part of the format.
#[perdure::step]
async fn keyed(cx: StepContext, random: u64) -> Result<String> {
    Outside::of(&cx).note(format!("{} {random}", cx.idempotency_key()));
    Outside::of(&cx).pass_gate().await;
    Ok(cx.idempotency_key())
}

#[perdure::function]
async fn varied(cx: Context) -> Result<u64> {
    let sum = cx.try_join_all((0..500).map(|number| cx.call(echo, number))).await?.iter().sum();
    let declined = cx.call(declines, ()).retry(Retry::attempts(3)).await.unwrap_err();
    assert_eq!(declined.value(), Some(402));
    cx.race(cx.sleep(DAY), cx.sleep(Duration::from_millis(1))).await?;
    cx.call(noisy, (1, 20_000)).await?;
    cx.call(noisy, (2, 10)).id("shared").await?;
    cx.call(keyed, cx.random()).await?;
    Ok(sum)
}

#[perdure::function]
async fn sleeps(cx: Context) -> Result<()> {
    cx.sleep(Duration::MAX).await
}

#[perdure::function]
async fn stuck(_: Context) -> Result<()> {
    std::future::pending().await
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Total(u64);

#[perdure::entity]
impl Total {
    fn add(&mut self, amount: u64) -> u64 {
        self.0 += amount;
        self.0
    }
}

/// Is stored with a permit, a lock, a folded loop, an unread signal and a promise that waits.
#[perdure::function(version = 2, limit = Limit::new().concurrency(2))]
async fn modern(cx: Context, is_continued: bool) -> Result<u64> {
    if !is_continued {
        return cx.continue_as_new(modern, true).await;
    }
    let round = async |count: u64| {
        cx.call(echo, count).at_most_once().await?;
        Ok(if count < 3 { ControlFlow::Continue(count + 1) } else { ControlFlow::Break(count) })
    };
    let rounds = cx.repeat(0, round).await?;
    let total = Total::entity(cx.id());
    let _locks = cx.lock([&total]).await?;
    cx.ask(total.add(rounds)).await?;
    cx.publish(cx.patched("marker"));
    let amount = cx.promise::<u64>("amount").await? + cx.signal::<u64>("more").await?;
    cx.ask(total.add(amount)).await
}

fn builder() -> EngineBuilder {
    with!(declines, keyed, varied, noisy, sleeps, stuck, modern).entity::<Total>().world("fixture")
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn tar(directory: &Path, arguments: &[&str], archive: &Path) {
    let mut tar = Command::new("tar");
    assert!(
        tar.current_dir(directory)
            .arg("-f")
            .arg(archive)
            .args(arguments)
            .status()
            .unwrap()
            .success()
    );
}

/// The same runs are once in the checkpoint, and once only in the log.
async fn write_fixture(archive: &Path) {
    let (world, copy) = (World::new(), tempfile::tempdir().unwrap());
    let engine = world.open(builder()).await;
    for (count, place) in (1..).zip(["stored", "logged"]) {
        engine.checkpoint().await.unwrap();
        engine.start(format!("{place}-varied"), varied, ()).await.unwrap();
        engine.start(format!("{place}-sleeps"), sleeps, ()).await.unwrap();
        engine.run(format!("{place}-stuck"), stuck, ()).await.unwrap_err();
        engine.run(format!("{place}-purged"), noisy, (3, 10)).await.unwrap();
        engine.purge(format!("{place}-purged")).await.unwrap();
        let start = engine.start(format!("{place}-modern"), modern, false).tag("new");
        start.signal("more", 20).await.unwrap().follow::<bool>().next().await.unwrap();
        engine
            .schedule(place, Schedule::cron("0 0 0 1 1 * 2999", "UTC"), sleeps, ())
            .await
            .unwrap();
        until("the last step", async || world.notes().len() == count).await;
    }
    tokio::time::sleep(Duration::from_millis(300)).await;
    let mut files = files_of(world.directory.path());
    files.remove(Path::new("checkpoints/checked"));
    write_files(&copy.path().join("store"), &files);
    fs::write(copy.path().join("attempts"), world.notes().join("\n")).unwrap();
    tar(
        copy.path(),
        &["-cz", "--owner=0", "--group=0", "--numeric-owner", "store", "attempts"],
        archive,
    );
}

#[tokio::test]
async fn a_store_of_each_format_version_opens_whole() {
    let archive = |version| fixtures().join(format!("v{version}.tar.gz"));
    let current = perdure_storage::local::FORMAT_VERSION;
    if std::env::var_os("PERDURE_WRITE_FIXTURE").is_some() {
        write_fixture(&archive(current)).await;
    }
    for version in 1..=current {
        let (unpacked, world) = (tempfile::tempdir().unwrap(), World::new());
        File::open(archive(version)).expect("each version has a fixture");
        tar(unpacked.path(), &["-xz", "--no-same-owner"], &archive(version));
        write_files(world.directory.path(), &files_of(&unpacked.path().join("store")));
        assert!(offline::verify(&world.directory, || {}).unwrap().later_events > 500);

        world.open_gate();
        let engine = world.open(builder()).await;
        for place in ["stored", "logged"] {
            assert_eq!(engine.run(format!("{place}-varied"), varied, ()).await.unwrap(), 124_750);
            let child = engine.attach::<String>(format!("{place}-varied#503")).await.unwrap();
            assert_eq!(child.result().await.unwrap(), noise(1, 20_000));
            assert_eq!(
                engine.status(format!("{place}-sleeps")).await.unwrap().state,
                RunState::Running
            );
            let id = format!("{place}-modern");
            assert_eq!(
                engine.entity_status(&Total::entity(&id)).await.unwrap().holder,
                Some(id.clone())
            );
            assert_eq!(engine.progress(&id).await.unwrap(), Some(true));
            engine.resolve(&id, "amount", 100).await.unwrap();
            assert_eq!(engine.run(&id, modern, false).await.unwrap(), 123);
            assert_eq!(engine.schedule_status(place).await.unwrap().function, "sleeps");
            assert_mentions(&parked(&engine, &format!("{place}-stuck")).await, &["not durable"]);
            assert_error(engine.status(format!("{place}-purged")).await, ErrorKind::NotFound, &[]);
        }
        assert_eq!(engine.count(&Filter::new().tag("new")).await.unwrap(), 2);
        let attempts = fs::read_to_string(unpacked.path().join("attempts")).unwrap();
        let (mut before, mut now) = (Vec::from_iter(attempts.lines()), world.notes());
        before.sort();
        now.sort();
        assert_eq!(now, before);
    }
}

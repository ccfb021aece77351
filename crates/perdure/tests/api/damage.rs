//! Every file of a real store is damaged in every way. All is recovered, or the file is named.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use perdure::{Engine, ErrorKind, Result, offline};

use crate::support::*;
use crate::with;

type Files = BTreeMap<PathBuf, Vec<u8>>;

const RUNS: u64 = 60;

fn length(id: u64) -> usize {
    if id % 20 == 3 { 6 << 20 } else { 2000 }
}

/// A store of several segments, tables and large values, at its middle, as a kill would leave it
/// at its end, and after a shutdown.
async fn history(salt: u64) -> [Files; 3] {
    let world = World::new();
    let engine = world.open(with!(noisy)).await;
    let mut older = Files::new();
    for id in 0..RUNS {
        engine.run(id.to_string(), noisy, (id + salt, length(id))).await.unwrap();
        if [10, 25, 35].contains(&id) {
            engine.checkpoint().await.unwrap();
        } else if id == 20 {
            older = still_files(world.directory.path()).await;
        }
    }
    let killed = still_files(world.directory.path()).await;
    engine.shutdown().await.unwrap();
    [older, killed, files_of(world.directory.path())]
}

async fn still_files(directory: &Path) -> Files {
    let mut files = Files::new();
    until("the files to rest", async || {
        std::mem::replace(&mut files, files_of(directory)) == files
    })
    .await;
    files
}

async fn read_everything(engine: &Engine, expected: &[String]) -> Result<()> {
    for (id, expected) in expected.iter().enumerate() {
        let result = engine.attach::<String>(id.to_string()).await?.result().await?;
        assert!(result == *expected, "run {id} has a wrong result");
    }
    Ok(())
}

fn damages(name: &Path, bytes: &[u8], others: [&Files; 2]) -> Vec<(String, Option<Vec<u8>>)> {
    let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    let mut damages = vec![("deleted".into(), None)];
    for at in [0, used / 3, used / 2, used.saturating_sub(20), used.saturating_sub(1)] {
        let mut flipped = bytes.to_vec();
        flipped.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1);
        damages.push((format!("flipped at {at}"), Some(flipped)));
    }
    damages.extend([0, used / 2].map(|at| (format!("cut at {at}"), Some(bytes[..at].to_vec()))));
    for (kind, other) in ["older", "foreign"].into_iter().zip(others) {
        damages.extend(other.get(name).map(|bytes| (kind.into(), Some(bytes.clone()))));
    }
    damages
}

async fn assert_no_damage_is_silent(ending: usize) {
    let (ours, foreign) = (history(0).await, history(1000).await);
    let expected: Vec<_> = (0..RUNS).map(|id| noise(id, length(id))).collect();
    let (whole, mut refusals) = (&ours[ending], 0);
    assert!(whole.keys().filter(|name| name.starts_with("log")).count() > 1);
    for (name, bytes) in whole {
        let mut directory = None;
        for (how, damaged) in damages(name, bytes, [&ours[0], &foreign[ending]]) {
            let is_new = directory.is_none();
            let root = directory.get_or_insert_with(|| tempfile::tempdir().unwrap()).path();
            if is_new {
                write_files(root, whole);
            }
            let path = root.join(name);
            damaged
                .map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes))
                .unwrap();
            let verified = offline::verify(root, || {});
            match with!(noisy).open(root).await {
                Ok(engine) => {
                    read_everything(&engine, &expected)
                        .await
                        .unwrap_or_else(|error| panic!("{name:?} {how}: {error}"));
                    assert!(verified.is_ok(), "{name:?} {how}: {verified:?}");
                    drop(engine);
                    directory = None;
                }
                Err(error) => {
                    let file = name.to_str().unwrap();
                    assert!(error.to_string().contains(file), "{name:?} {how}: {error}");
                    assert_error(verified, ErrorKind::Storage, &[file]);
                    // A refusal destroys nothing: with the file put back, the store is whole.
                    fs::write(&path, bytes).unwrap();
                    offline::verify(root, || {})
                        .unwrap_or_else(|error| panic!("{name:?} {how}: {error}"));
                    refusals += 1;
                }
            }
        }
    }
    assert!(refusals > 40, "{refusals} refusals");
}

#[tokio::test]
async fn no_damage_is_silent_after_a_kill() {
    assert_no_damage_is_silent(1).await;
}

#[tokio::test]
async fn no_damage_is_silent_after_a_shutdown() {
    assert_no_damage_is_silent(2).await;
}

#[tokio::test]
async fn an_older_checkpoint_is_caught_up_or_refused_and_verify_changes_no_byte() {
    let [older, killed, _] = history(0).await;
    let is_checkpoint = |name: &PathBuf| name.starts_with("checkpoints");
    let mut files = killed.clone();
    // The newer files stay beside the older ones, and `current` names the older.
    files.extend(older.into_iter().filter(|(name, _)| is_checkpoint(name)));
    let expected: Vec<_> = (0..RUNS).map(|id| noise(id, length(id))).collect();
    for log_covers_the_gap in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        write_files(directory.path(), &files);
        let verified = offline::verify(&directory, || {});
        assert!(files_of(directory.path()) == files);
        if !log_covers_the_gap {
            assert_error(verified, ErrorKind::Storage, &["0000000001.log", "missing"]);
            assert_error(with!().open(&directory).await, ErrorKind::Storage, &["older copy"]);
            let current = Path::new("checkpoints/current");
            fs::write(directory.path().join(current), &killed[current]).unwrap();
            write_files(
                directory.path(),
                &killed
                    .iter()
                    .filter(|(name, _)| !is_checkpoint(name))
                    .map(|(name, bytes)| (name.clone(), bytes.clone()))
                    .collect(),
            );
        }
        read_everything(&with!(noisy).open(&directory).await.unwrap(), &expected).await.unwrap();
        files.remove(Path::new("log/0000000001.log"));
    }
}

#[tokio::test]
async fn damage_while_the_engine_runs_stops_it_and_names_the_file() {
    let world = World::new();
    let engine = world.open(with!(noisy)).await;
    engine.run("a", noisy, (0, 100_000)).await.unwrap();
    engine.checkpoint().await.unwrap();
    let path = world.directory.path().join("checkpoints/blobs/0");
    fs::File::options().write(true).open(path).unwrap().write_all_at(b"\0\0", 50_000).unwrap();
    assert_error(engine.status("a").await, ErrorKind::Storage, &["blobs/0", "checksum"]);
    assert_error(engine.shutdown().await, ErrorKind::Storage, &["blobs/0"]);
}

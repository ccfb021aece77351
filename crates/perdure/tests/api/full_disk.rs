//! A real file system of 96 MiB, mounted in a namespace of the test's own.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures_util::future::try_join_all;
use perdure::{Engine, Error, ErrorKind, offline};

use crate::support::*;
use crate::with;

const LENGTH: usize = 100_000;

/// The small file system in the child; nothing in the parent, once the child has passed.
fn small_file_system() -> Option<PathBuf> {
    as_child().or_else(|| {
        let directory = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size=96m small "$PWD" && exec "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
        command.arg(std::env::current_exe().unwrap());
        let status = spawn_child_as(command, directory.path()).0.wait().unwrap();
        assert!(status.success(), "the test failed, or this system forbids `unshare --mount`");
        None
    })
}

async fn open(directory: &Path) -> Engine {
    with!(noisy).checkpoint_bytes(4 << 20).open(directory.join("store")).await.unwrap()
}

/// Returns the refusal. `count` is how many runs have been acknowledged.
async fn run_until_refused(engine: &Engine, count: &mut u64) -> Error {
    loop {
        match engine.run(count.to_string(), noisy, (*count, LENGTH)).await {
            Ok(_) => *count += 1,
            Err(error) => {
                return assert_error::<()>(
                    Err(error),
                    ErrorKind::Storage,
                    &["the disk is", "full"],
                );
            }
        }
    }
}

async fn assert_readable(engine: &Engine, ids: std::ops::Range<u64>) {
    for id in ids {
        let run = engine.attach::<String>(id.to_string()).await.unwrap();
        assert!(run.result().await.unwrap() == noise(id, LENGTH));
    }
}

async fn assert_work_resumes(engine: &Engine) {
    let id = fastrand::u64(..).to_string();
    until("room", async || engine.run(&id, noisy, (0, LENGTH)).await.is_ok()).await;
    until("a checkpoint", async || engine.checkpoint().await.is_ok()).await;
}

#[tokio::test]
async fn a_store_that_fills_its_disk_refuses_new_runs_and_can_be_purged() {
    let Some(directory) = small_file_system() else { return };
    let (engine, mut count) = (open(&directory).await, 0);
    assert_mentions(&run_until_refused(&engine, &mut count).await.to_string(), &["purge"]);
    assert!(count > 200, "{count} runs");
    drop(engine);
    let engine = open(&directory).await;
    assert_readable(&engine, 0..count).await;
    try_join_all((0..count).filter(|id| id % 4 > 0).map(|id| engine.purge(id.to_string())))
        .await
        .unwrap();
    assert_work_resumes(&engine).await;
    assert_readable(&engine, 4..5).await;
}

#[tokio::test]
async fn a_disk_that_something_else_fills_loses_nothing_and_work_resumes_with_room() {
    let Some(directory) = small_file_system() else { return };
    let (mut engine, mut count) = (open(&directory).await, 0);
    let filler = directory.join("filler");
    // What is left free runs out in a commit, a checkpoint or a compaction, as it falls.
    for (round, left_free) in [0, 50_000, 300_000, 0, 1_000_000, 2_000_000].into_iter().enumerate()
    {
        for _ in 0..10 {
            engine.run(count.to_string(), noisy, (count, LENGTH)).await.unwrap();
            count += 1;
        }
        let mut file = fs::File::create(&filler).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
        file.set_len(file.metadata().unwrap().len() - left_free).unwrap();
        drop(file);
        let _may_fail = engine.checkpoint().await;
        run_until_refused(&engine, &mut count).await;
        for _restart in 0..round % 3 {
            drop(engine);
            engine = open(&directory).await;
            run_until_refused(&engine, &mut count).await;
        }
        assert_readable(&engine, 0..count).await;
        fs::remove_file(&filler).unwrap();
        assert_work_resumes(&engine).await;
    }
    engine.shutdown().await.unwrap();
    assert!(offline::verify(directory.join("store"), || {}).unwrap().finished_runs >= count);
}

//! Which directories open, and which are refused untouched.

use std::fs;

use perdure::ErrorKind;

use crate::support::*;
use crate::with;

#[tokio::test]
async fn a_directory_is_locked_until_its_engine_shuts_down_or_is_dropped() {
    let world = World::new();
    let first = world.open(with!()).await;
    assert_error(with!().open(&world.directory).await, ErrorKind::Storage, &["locked"]);
    first.run("a", one_note, "a".into()).await.unwrap();
    first.shutdown().await.unwrap();
    drop(world.open(with!()).await);
    assert_eq!(world.open(with!()).await.status("a").await.unwrap().calls, 1);
}

#[tokio::test]
async fn a_foreign_directory_or_a_file_is_refused_untouched() {
    let world = World::new();
    let thesis = world.directory.path().join("thesis.txt");
    fs::write(&thesis, "years of work").unwrap();
    let opened = with!().open(&world.directory).await;
    assert_error(opened, ErrorKind::Storage, &["not a Perdure store", "thesis.txt"]);
    assert_error(with!().open(&thesis).await, ErrorKind::Storage, &["thesis.txt"]);
    assert_eq!(fs::read_dir(&world.directory).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(&thesis).unwrap(), "years of work");
}

#[tokio::test]
async fn a_newer_format_is_refused_with_both_versions() {
    let world = World::new();
    world.open(with!()).await.run("a", one_note, "a".into()).await.unwrap();
    let path = world.directory.path().join("FORMAT");
    let format = fs::read_to_string(&path).unwrap();
    fs::write(&path, format.replace("format 1", "format 2")).unwrap();
    let opened = with!().open(&world.directory).await;
    assert_error(opened, ErrorKind::Storage, &["format version 2", "version 1", "newer"]);
    fs::write(&path, format).unwrap();
    assert_eq!(world.open(with!()).await.status("a").await.unwrap().calls, 1);
}

#[tokio::test]
async fn the_partition_count_is_fixed_and_other_settings_are_not() {
    let world = World::new();
    world.open(with!().partitions(5)).await.run("a", one_note, "a".into()).await.unwrap();
    let opened = with!().partitions(6).open(&world.directory).await;
    assert_error(opened, ErrorKind::Storage, &["5 partitions", "with 6"]);
    let engine = world.open(with!().memory(1 << 20).checkpoint_bytes(1)).await;
    assert_eq!(engine.status("a").await.unwrap().calls, 1);
}

#[tokio::test]
async fn checkpoints_keep_the_log_short() {
    let world = World::new();
    let engine = world.open(with!().checkpoint_bytes(4 << 20)).await;
    let text = "x".repeat(1 << 20);
    for id in 0..60 {
        engine.run(id.to_string(), one_note, text.clone()).await.unwrap();
    }
    assert!(engine.metrics().await.unwrap().log_bytes > 200 << 20);
    let segments = fs::read_dir(world.directory.path().join("log")).unwrap().count();
    assert!(segments <= 7, "{segments} segments of 16 MiB");
}

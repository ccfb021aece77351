use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use perdure_storage::local::{BLOCK, OsDisk, SegmentLog};
use perdure_storage::{Log, LogPosition, Result};
use tempfile::TempDir;

/// Room for six small batches.
fn log(directory: &Path, fingerprint: u64) -> SegmentLog {
    SegmentLog::new(
        Arc::new(OsDisk),
        directory.into(),
        directory.join("mark"),
        fingerprint,
        8 * BLOCK as u64,
    )
}

fn open(directory: &Path, from: Option<LogPosition>) -> Result<(SegmentLog, Vec<u8>)> {
    let (mut log, mut firsts) = (log(directory, 1), Vec::new());
    log.replay(from, &mut |batch| {
        assert!(batch.iter().all(|byte| *byte == batch[0]));
        firsts.push(batch[0]);
        Ok(())
    })?;
    Ok((log, firsts))
}

fn filled(batches: u8) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    log(directory.path(), 1).create().unwrap();
    let (mut log, _) = open(directory.path(), None).unwrap();
    for number in 0..batches {
        log.append(&[number; 100]).unwrap();
    }
    directory
}

fn segment(directory: &TempDir, number: u8) -> PathBuf {
    directory.path().join(format!("{number:010}.log"))
}

fn spoil(path: &Path, block: usize) {
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(b"\xff", (block * BLOCK + 22) as u64).unwrap();
}

fn refusal(directory: &TempDir) -> String {
    open(directory.path(), None).err().expect("damage is refused").to_string()
}

#[test]
fn a_torn_last_batch_is_dropped_and_written_over() {
    let directory = filled(3);
    spoil(&segment(&directory, 1), 3);
    assert!(refusal(&directory).contains("at byte 12288, the log ends"), "it was once durable");
    fs::remove_file(directory.path().join("mark")).unwrap();
    let (mut log, found) = open(directory.path(), None).unwrap();
    assert_eq!(found, [0, 1]);
    log.append(&[9; 20 * BLOCK]).unwrap();
    log.append(&[10]).unwrap();
    assert_eq!(open(directory.path(), None).unwrap().1, [0, 1, 9, 10]);
}

#[test]
fn damage_before_a_later_batch_is_refused_with_its_place() {
    for block in 0..8 {
        let directory = filled(7);
        spoil(&segment(&directory, 1), block);
        // The byte is in the padding of the last frame, which has no body.
        if block == 7 {
            assert_eq!(open(directory.path(), None).unwrap().1.len(), 7);
        } else {
            let place = format!("0000000001.log\" is damaged: at byte {},", block * BLOCK);
            assert!(refusal(&directory).contains(&place), "{}", refusal(&directory));
        }
    }
}

#[test]
fn a_missing_or_shortened_segment_is_refused() {
    for number in 1..=3 {
        let directory = filled(15);
        let path = segment(&directory, number);
        File::options().write(true).open(&path).unwrap().set_len(2 * BLOCK as u64).unwrap();
        assert!(refusal(&directory).contains(&format!("{number}.log\" is damaged")));
        fs::remove_file(path).unwrap();
        assert!(refusal(&directory).contains(&format!("{number}.log\" is damaged: it is missing")));
    }
}

#[test]
fn frames_of_a_recycled_segment_or_another_store_never_pass() {
    let directory = filled(0);
    let (mut ours, _) = open(directory.path(), None).unwrap();
    for number in 0..100 {
        let position = ours.append(&[number]).unwrap().position;
        ours.trim(position).unwrap();
        assert!(fs::read_dir(&directory).unwrap().count() <= 3);
        assert_eq!(open(directory.path(), Some(position)).unwrap().1, [number]);
    }
    let error = log(filled(1).path(), 2).replay(None, &mut |_| Ok(())).unwrap_err();
    assert!(error.to_string().contains("another store"), "{error}");
}

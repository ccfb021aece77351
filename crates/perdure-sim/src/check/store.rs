//! After a shutdown, the checkpoint must hold exactly what the whole log folds to.

use std::collections::BTreeSet;

use perdure_core::checkpoint::layout::{self, Age, Stored, Wake};
use perdure_core::checkpoint::{index, pack};
use perdure_core::{Kind, Row, Run, codec};

use super::Record;

pub fn compare_store(record: &Record) {
    let values = record.store.values();
    let mut expected = BTreeSet::from([layout::MANIFEST.to_vec()]);
    let mut read = |key: Vec<u8>| {
        let value = values.get(&key).unwrap_or_else(|| panic!("{} is missing", key.escape_ascii()));
        expected.insert(key);
        value
    };
    for partition in &record.partitions {
        let stored = read(layout::head(partition.head.id));
        assert!(
            *stored == codec::encode(&partition.head),
            "the stored head is not {:?}",
            partition.head
        );
    }
    let (mut postings, mut finished) = (Vec::new(), Vec::new());
    for (key, run) in record.all() {
        let row = Row::of(key, run);
        let stored =
            match codec::decode::<Stored<Run>>(read(layout::run(key))).expect("it is readable") {
                Stored::Live(stored) => {
                    postings.extend(index::of_live(&row).filter(|_| key.kind() == Kind::Run));
                    stored
                }
                Stored::Finished(at) => {
                    finished.push((row, at));
                    pack::read(read(layout::pack(at.pack)), at.index, key).expect("it is there")
                }
            };
        assert!(codec::encode(&stored) == codec::encode(run), "{stored:?} is stored for {run:?}");
        for (chunk, entries) in layout::chunks(key, run).zip(run.journal.unstored()) {
            assert!(
                read(chunk)[..] == *entries.encode(),
                "the stored journal of run {key} differs"
            );
        }
        if let Some(due) = run.wake() {
            read(
                Wake { due, run: Some(key.clone()) }
                    .encode(key.partition(record.partitions.len() as u16)),
            );
        }
    }
    finished.sort_by_key(|(_, place)| *place);
    postings.extend(index::of_finished(finished.iter().map(|(row, place)| (row, *place))));
    for (key, value) in postings {
        assert!(*read(key) == value, "an entry of the index differs");
    }
    let expired = record.partitions[0].head.expired_packs;
    let is_needed_age = |key: &[u8]| {
        key.starts_with(Age::PREFIX) && Age::decode(key).is_ok_and(|age| age.packs > expired)
    };
    let left = values.keys().find(|key| !expected.contains(*key) && !is_needed_age(key));
    assert_eq!(left.map(|key| key.escape_ascii().to_string()), None, "a key was left in the store");
}

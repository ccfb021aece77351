use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use perdure_storage::local::{self, Options};
use perdure_storage::{Storage, Write};

fn open(path: &Path) -> Storage {
    let options = Options {
        partitions: None,
        world: None,
        changes_world: false,
        cache_bytes: 1 << 20,
        random: 1,
    };
    local::open(path, &options).unwrap()
}

/// Values on both sides of the size at which they are kept apart, replaced and deleted at random.
#[test]
fn the_store_agrees_with_a_map_through_compactions_and_reopening() {
    let directory = tempfile::tempdir().unwrap();
    let (mut random, mut model) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    for _reopening in 0..12 {
        let store = open(directory.path()).store;
        for _checkpoint in 0..random.u32(1..20) {
            let deletions = random.u8(..);
            let mut change = || {
                let mut value = vec![0; if random.bool() { 20 } else { random.usize(..60_000) }];
                random.fill(&mut value);
                (
                    vec![random.u8(..3), random.u8(..40)],
                    (random.u8(..) > deletions).then_some(value),
                )
            };
            let changes: BTreeMap<_, _> = (0..30).map(|_| change()).collect();
            let writes: Vec<Write> = changes
                .iter()
                .map(|(key, value)| (key.clone(), value.as_ref().map(Into::into)))
                .collect();
            store.write(&writes, if random.u8(..4) == 0 { 1 << 30 } else { 0 }).unwrap();
            model.extend(changes);
            for (key, value) in &model {
                assert!(store.get(key).unwrap() == *value, "{key:?}");
            }
        }
        let mut expected = model.range(vec![1, 5]..vec![2]).filter(|(_, value)| value.is_some());
        let scanned = store.scan(&[1], &[1, 5], &mut |key, value| {
            assert!(expected.next() == Some((&key.to_vec(), &Some(value.to_vec()))));
            ControlFlow::Continue(())
        });
        assert!(scanned.is_ok() && expected.next().is_none());
        drop(store);
        local::inspect(directory.path()).unwrap();
    }
}

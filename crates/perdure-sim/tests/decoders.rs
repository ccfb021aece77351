//! Fuzzes what reads storage, behind the checksums: any bytes get an answer, and never a panic.
//!
//! `PERDURE_FUZZ_SEEDS` sets how many stores are mutated.

use std::ops::ControlFlow;

use fastrand::Rng;
use perdure_engine::offline;
use perdure_sim::{Machine, Simulation};
use perdure_storage::Write;

type Values = Vec<(Vec<u8>, Vec<u8>)>;

fn mutate(random: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..random.u8(1..4) {
        let at = random.usize(..=bytes.len());
        let end = bytes.len().min(at + random.usize(..9));
        match random.u8(..6) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            // The starts of a huge number, string, array and map, and of endless ones.
            2 => drop(bytes.splice(
                at..end,
                [random.choice([0x1b, 0x5b, 0x9b, 0xbb]).unwrap()].into_iter().chain([0xff; 8]),
            )),
            3 => bytes.insert(at, random.choice([0x5f, 0x9f, 0xbf, 0xf6, 0xff]).unwrap()),
            4 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
            _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte = random.u8(..32)),
        }
    }
}

/// A checkpoint and a log's tail as a storm leaves them.
fn sample(seed: u64) -> (u16, Values, Vec<Vec<u8>>) {
    let mut simulation = Simulation::new(seed);
    simulation.storm();
    let (mut storage, mut values, mut batches) =
        (simulation.machine().storage(), Values::new(), Vec::new());
    let scanned = storage.store.scan(&[], &[], &mut |key, value| {
        values.push((key.to_vec(), value.to_vec()));
        ControlFlow::Continue(())
    });
    scanned.unwrap();
    let from = manifest(&mut values).map(|manifest| decode(manifest).log_position);
    let replayed = storage.log.replay(from, &mut |batch| {
        batches.push(batch.to_vec());
        Ok(())
    });
    replayed.unwrap();
    (storage.identity.partitions, values, batches.split_off(usize::from(from.is_some())))
}

fn manifest(values: &mut Values) -> Option<&mut Vec<u8>> {
    values.iter_mut().find(|(key, _)| key == b"m").map(|(_, value)| value)
}

fn decode(manifest: &[u8]) -> perdure_core::checkpoint::layout::Manifest {
    perdure_core::codec::decode(manifest).unwrap()
}

fn is_accepted(
    partitions: u16,
    mut values: Values,
    mut batches: Vec<Vec<u8>>,
    random: Option<&mut Rng>,
) -> bool {
    let machine = Machine::without_faults(partitions);
    let mut storage = machine.storage();
    storage.log.replay(None, &mut |_| Ok(())).unwrap();
    let log_position = storage.log.append(&[]).unwrap().position;
    if let Some(bytes) = manifest(&mut values) {
        let mut manifest = decode(bytes);
        (manifest.fingerprint, manifest.log_position) =
            (storage.identity.fingerprint, log_position);
        *bytes = perdure_core::codec::encode(&manifest);
    }
    if let Some(random) = random {
        let keys_and_values = values.iter_mut().flat_map(|(key, value)| [key, value]);
        let mut all: Vec<_> = keys_and_values.chain(&mut batches).collect();
        let at = random.usize(..all.len().max(1));
        all.get_mut(at).into_iter().for_each(|bytes| mutate(random, bytes));
    }
    let values = std::collections::BTreeMap::from_iter(values).into_iter();
    storage
        .store
        .write(&values.map(|(key, value)| (key, Some(value.into()))).collect::<Vec<Write>>(), 0)
        .unwrap();
    for batch in batches {
        storage.log.append(&batch).unwrap();
    }
    offline::verify(&mut machine.storage(), &mut || {}).is_ok()
}

#[test]
fn mutated_events_runs_and_keys_are_refused_or_accepted() {
    let seeds = std::env::var("PERDURE_FUZZ_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    let mut refused = 0;
    for seed in 0..seeds {
        let ((partitions, values, batches), random) = (sample(seed), &mut Rng::with_seed(seed));
        assert!(is_accepted(partitions, values.clone(), batches.clone(), None));
        for _ in 0..200 {
            refused +=
                u64::from(!is_accepted(partitions, values.clone(), batches.clone(), Some(random)));
        }
    }
    assert!(refused > seeds * 50, "only {refused} mutations were noticed");
}

//! A value that holds finished runs, each as a 4-byte length and then its key and state.
//!
//! A purged run leaves a length of zero, so the others keep their indexes.

use crate::codec::{self, DecodeError};
use crate::{Key, Run};

const LENGTH_BYTES: usize = 4;
/// A pack whose one run was purged.
pub(super) const EMPTIED: [u8; LENGTH_BYTES] = [0; LENGTH_BYTES];

pub(super) fn push(pack: &mut Vec<u8>, key: &Key, run: &Run) {
    let start = pack.len() + LENGTH_BYTES;
    pack.resize(start, 0);
    codec::append(pack, &(key, run));
    let length = u32::try_from(pack.len() - start).expect("a finished run is under 4 GiB");
    pack[start - LENGTH_BYTES..start].copy_from_slice(&length.to_le_bytes());
}

pub(super) fn of_one(key: &Key, run: &Run) -> Vec<u8> {
    let mut pack = Vec::new();
    push(&mut pack, key, run);
    pack
}

/// The first error ends the sequence.
fn entries(mut pack: &[u8]) -> impl Iterator<Item = Result<&[u8], DecodeError>> {
    std::iter::from_fn(move || {
        let split = (!pack.is_empty()).then(|| {
            let (length, rest) = pack.split_first_chunk()?;
            rest.split_at_checked(u32::from_le_bytes(*length) as usize)
        })?;
        pack = split.map_or(&[], |(_, rest)| rest);
        Some(split.map(|(entry, _)| entry).ok_or_else(DecodeError::end_of_input))
    })
}

/// The runs that have not been purged, each with its index.
pub fn runs(pack: &[u8]) -> impl Iterator<Item = Result<(u32, Key, Run), DecodeError>> {
    let kept = (0..).zip(entries(pack)).filter(|(_, entry)| !matches!(entry, Ok([])));
    kept.map(|(index, entry)| codec::decode(entry?).map(|(key, run)| (index, key, run)))
}

/// Absent if the run there was purged.
pub fn at(pack: &[u8], index: u32) -> Result<Option<(Key, Run)>, DecodeError> {
    let entry = entries(pack).nth(index as usize).ok_or_else(DecodeError::end_of_input)??;
    (!entry.is_empty()).then(|| codec::decode(entry)).transpose()
}

pub fn read(pack: &[u8], index: u32, key: &Key) -> Result<Run, DecodeError> {
    let found = at(pack, index)?.filter(|(found, _)| found == key);
    found.map(|(_, run)| run).ok_or_else(|| DecodeError::message("another run is there"))
}

/// The pack without the run at `index`.
pub fn without(pack: &[u8], index: u32) -> Result<Vec<u8>, DecodeError> {
    let mut rest = Vec::new();
    for (at, entry) in (0..).zip(entries(pack)) {
        let entry = if at == index { &[] } else { entry? };
        rest.extend((entry.len() as u32).to_le_bytes());
        rest.extend(entry);
    }
    Ok(rest)
}

pub fn is_empty(pack: &[u8]) -> bool {
    pack.iter().all(|byte| *byte == 0)
}

//! The store's keys and values. Numbers in keys are big-endian, so that keys sort by them.

use minicbor::{Decode, Encode};

use super::index::Tally;
use crate::codec;
use crate::codec::DecodeError;
use crate::{Incarnation, Key, Millis, PartitionId, Run};

/// Holds a [`Manifest`].
pub const MANIFEST: &[u8] = b"m";

/// What the last checkpoint covers.
#[derive(Debug, Default, Encode, Decode)]
pub struct Manifest {
    #[n(0)]
    pub fingerprint: u64,
    /// The last batch of the log that the store reflects.
    #[n(1)]
    pub log_position: u64,
    #[cbor(n(2), decode_with = "codec::count")]
    pub next_pack: u64,
    /// The packs below this number have expired and been deleted.
    #[n(3)]
    pub first_pack: u64,
    /// Counts checkpoints, from 1.
    #[cbor(n(4), decode_with = "codec::count")]
    pub number: u64,
    #[n(5)]
    pub tally: Tally,
}

/// Holds the partition's [`Head`](crate::Head).
pub fn head(partition: PartitionId) -> Vec<u8> {
    [&b"h"[..], &partition.to_be_bytes()].concat()
}

pub const RUNS: &[u8] = b"r";

/// Holds a [`Stored`].
pub fn run(key: &Key) -> Vec<u8> {
    [RUNS, key.as_bytes()].concat()
}

/// `R` is `Run` for reading and `&Run` for writing.
#[derive(Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Stored<R> {
    #[n(0)]
    Live(#[n(0)] R),
    #[n(1)]
    Finished(#[n(0)] Place),
}

/// Where in a pack a finished run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Place {
    #[n(0)]
    pub pack: u64,
    #[n(1)]
    pub index: u32,
}

/// Holds a [`pack`](super::pack) of finished runs.
pub fn pack(number: u64) -> Vec<u8> {
    [&b"f"[..], &number.to_be_bytes()].concat()
}

/// Every run in the packs below `packs` had finished by `time`. It has no value.
#[derive(Clone, Copy, Debug)]
pub struct Age {
    pub packs: u64,
    pub time: Millis,
}

impl Age {
    pub const PREFIX: &[u8] = b"a";

    pub fn encode(self) -> Vec<u8> {
        [Self::PREFIX, &self.packs.to_be_bytes(), &self.time.to_be_bytes()].concat()
    }

    pub fn decode(store_key: &[u8]) -> Result<Self, DecodeError> {
        match store_key.get(1..).map(<[u8]>::as_chunks) {
            Some((&[packs, time], [])) => {
                Ok(Self { packs: u64::from_be_bytes(packs), time: u64::from_be_bytes(time) })
            }
            _ => Err(DecodeError::message("malformed key")),
        }
    }
}

/// Holds journal [`Entry`](crate::Entry) values, one after another.
pub fn chunk(key: &Key, incarnation: Incarnation, number: u64) -> Vec<u8> {
    [b"j", key.as_bytes(), &incarnation.to_be_bytes(), &number.to_be_bytes()].concat()
}

/// The keys of all of a run's finished chunks.
pub fn chunks(key: &Key, run: &Run) -> impl Iterator<Item = Vec<u8>> {
    run.journal.numbers().map(|number| chunk(key, run.incarnation, number))
}

/// An entry of the wake index: the run must be loaded once the time has come. It has no value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wake {
    pub due: Millis,
    /// Absent only in a bound for a scan.
    pub run: Option<Key>,
}

impl Wake {
    pub const FIRST: Self = Self { due: 0, run: None };

    pub fn prefix(partition: PartitionId) -> Vec<u8> {
        [&b"w"[..], &partition.to_be_bytes()].concat()
    }

    pub fn encode(&self, partition: PartitionId) -> Vec<u8> {
        let run = self.run.as_ref().map_or(&[][..], Key::as_bytes);
        [&Self::prefix(partition)[..], &self.due.to_be_bytes(), run].concat()
    }

    pub fn decode(store_key: &[u8]) -> Result<Self, DecodeError> {
        let (due, run) = (store_key.get(3..).and_then(<[u8]>::split_first_chunk))
            .ok_or_else(DecodeError::end_of_input)?;
        Ok(Self { due: Millis::from_be_bytes(*due), run: Some(Key::from_bytes(run)?) })
    }
}

//! The store's keys and values. Numbers in keys are big-endian, so that keys sort by them.

use minicbor::{Decode, Encode};

use crate::codec::{self, DecodeError};
use crate::{Incarnation, Key, Millis, PartitionId, Run};

/// Holds a [`Manifest`].
pub const MANIFEST: &[u8] = b"m";

/// What the last checkpoint covers.
#[derive(Debug, Encode, Decode)]
pub struct Manifest {
    #[n(0)]
    pub fingerprint: u64,
    /// The last batch of the log that the store reflects.
    #[n(1)]
    pub log_position: u64,
    #[n(2)]
    pub next_pack: u64,
}

/// Holds the partition's [`Head`](crate::Head).
pub fn head(partition: PartitionId) -> Vec<u8> {
    [&b"h"[..], &partition.to_be_bytes()].concat()
}

/// Holds a [`Stored`].
pub fn run(key: &Key) -> Vec<u8> {
    [b"r", key.as_bytes()].concat()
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
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Place {
    #[n(0)]
    pub pack: u64,
    #[n(1)]
    pub offset: u32,
}

impl Place {
    pub fn read(&self, key: &Key, pack: &[u8]) -> Result<Run, DecodeError> {
        let (found, run): (Key, Run) =
            codec::decode(pack.get(self.offset as usize..).unwrap_or(&[]))?;
        if found == *key { Ok(run) } else { Err(DecodeError::message("another run is there")) }
    }
}

/// Holds finished runs, each as its key and its state, in the order in which they finished.
pub fn pack(number: u64) -> Vec<u8> {
    [&b"f"[..], &number.to_be_bytes()].concat()
}

/// Holds journal [`Entry`](crate::Entry) values, one after another.
pub fn chunk(key: &Key, incarnation: Incarnation, number: u64) -> Vec<u8> {
    [b"j", key.as_bytes(), &incarnation.to_be_bytes(), &number.to_be_bytes()].concat()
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

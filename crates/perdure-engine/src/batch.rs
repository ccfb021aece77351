//! What a batch of the log holds: events, and the pieces of large payloads that events refer to.

use std::collections::BTreeMap;

use minicbor::bytes::ByteSlice;
use minicbor::data::Type;
use minicbor::{Decode, Decoder, Encode};
use perdure_core::Payload;
use perdure_core::codec::{self, DecodeError};
use perdure_core::event::Record;

/// Whatever in a batch is not a plain record. It follows a `null`.
#[derive(Encode, Decode)]
#[cbor(flat)]
enum Item<'a> {
    /// More of the payload with this number. An offset of zero begins it.
    #[n(0)]
    Piece(#[n(0)] usize, #[n(1)] usize, #[b(2)] &'a ByteSlice),
    /// A record's bytes, with the numbered payloads left out at these offsets.
    #[n(1)]
    Spliced(#[b(0)] &'a ByteSlice, #[n(1)] Vec<(usize, usize)>),
}

fn push(batch: &mut Vec<u8>, item: &Item<'_>) {
    codec::append(batch, &None::<u8>);
    codec::append(batch, item);
}

pub(crate) fn push_piece(batch: &mut Vec<u8>, number: usize, offset: usize, piece: &[u8]) {
    push(batch, &Item::Piece(number, offset, piece.into()));
}

/// `written` are the payloads whose pieces the log has, by number.
#[inline]
pub(crate) fn push_record(batch: &mut Vec<u8>, record: &Record, written: &[Payload]) {
    if written.is_empty() {
        return codec::append(batch, record);
    }
    let (start, mut gaps) = (batch.len(), Vec::new());
    codec::stream(record, &mut |bytes| match written
        .iter()
        .position(|payload| std::ptr::eq(&payload[..], bytes))
    {
        Some(number) => gaps.push((batch.len() - start, number)),
        None => batch.extend_from_slice(bytes),
    });
    if !gaps.is_empty() {
        let rest = batch.split_off(start);
        push(batch, &Item::Spliced(rest[..].into(), gaps));
    }
}

/// Reads batches in order, from the first or from one that follows a checkpoint.
#[derive(Default)]
pub struct BatchReader {
    payloads: BTreeMap<usize, Vec<u8>>,
}

impl BatchReader {
    /// The first error ends the sequence.
    pub fn records(&mut self, batch: &[u8]) -> impl Iterator<Item = Result<Record, DecodeError>> {
        let mut decoder = Decoder::new(batch);
        std::iter::from_fn(move || {
            let next = self.next(&mut decoder);
            next.inspect_err(|_| decoder.set_position(batch.len())).transpose()
        })
    }

    fn next(&mut self, decoder: &mut Decoder<'_>) -> Result<Option<Record>, DecodeError> {
        let missing = || DecodeError::message("a piece of a payload is missing");
        while decoder.position() < decoder.input().len() {
            if decoder.datatype()? != Type::Null {
                return decoder.decode().map(Some);
            }
            decoder.null()?;
            match decoder.decode()? {
                Item::Piece(number, 0, piece) => drop(self.payloads.insert(number, piece.to_vec())),
                Item::Piece(number, offset, piece) => (self.payloads.get_mut(&number))
                    .filter(|payload| payload.len() == offset)
                    .ok_or_else(missing)?
                    .extend_from_slice(piece),
                Item::Spliced(rest, gaps) => {
                    let (mut bytes, mut taken) = (Vec::new(), 0);
                    for (offset, number) in gaps {
                        bytes.extend_from_slice(rest.get(taken..offset).ok_or_else(missing)?);
                        bytes.extend_from_slice(self.payloads.get(&number).ok_or_else(missing)?);
                        taken = offset;
                    }
                    bytes.extend_from_slice(&rest[taken..]);
                    return codec::decode(&bytes).map(Some);
                }
            }
        }
        Ok(None)
    }
}

//! The one encoding of everything stored: CBOR, with fields identified by position.

use minicbor::{Decode, Decoder, Encode};

/// Bytes that are not what the format says they should be.
pub type DecodeError = minicbor::decode::Error;

#[inline]
pub fn append(bytes: &mut Vec<u8>, value: &impl Encode<()>) {
    minicbor::encode(value, bytes).expect("writing to a Vec cannot fail");
}

pub fn encode(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

/// Decodes the value that `bytes` begin with.
pub fn decode<'a, T: Decode<'a, ()>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    minicbor::decode(bytes)
}

/// Decodes values that were appended one after another. The first error ends the sequence.
pub fn sequence<'a, T: Decode<'a, ()>>(
    bytes: &'a [u8],
) -> impl Iterator<Item = Result<T, DecodeError>> {
    let mut decoder = Decoder::new(bytes);
    std::iter::from_fn(move || {
        (decoder.position() < bytes.len())
            .then(|| decoder.decode().inspect_err(|_| decoder.set_position(bytes.len())))
    })
}

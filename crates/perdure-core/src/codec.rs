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

/// A value with payloads beyond this is kept as it is, and encoded by the thread that writes it.
/// Copying it would hold up every other run.
pub const LARGE_BYTES: usize = 256 << 10;

/// Encodes without a buffer: `sink` is given each piece, and a payload as it is.
pub fn stream(value: &impl Encode<()>, sink: &mut dyn FnMut(&[u8])) {
    struct Sink<'a>(&'a mut dyn FnMut(&[u8]));

    impl minicbor::encode::Write for Sink<'_> {
        type Error = std::convert::Infallible;

        fn write_all(&mut self, bytes: &[u8]) -> Result<(), Self::Error> {
            self.0(bytes);
            Ok(())
        }
    }

    minicbor::encode(value, Sink(sink)).expect("the sink cannot fail");
}

/// Decodes a number that events add to. One that could then overflow was never written by us.
pub(crate) fn count<C, T: TryFrom<u64>>(
    decoder: &mut Decoder<'_>,
    _: &mut C,
) -> Result<T, DecodeError> {
    let count = decoder.u64()?;
    let has_room = count.checked_mul(4).is_some_and(|more| T::try_from(more).is_ok());
    T::try_from(count)
        .ok()
        .filter(|_| has_room)
        .ok_or_else(|| DecodeError::message("a count is too large"))
}

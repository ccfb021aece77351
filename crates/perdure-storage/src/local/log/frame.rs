//! The unit of a log file: a checksummed header and body, padded to whole blocks.

use crate::local::BLOCK;

const MAGIC: [u8; 3] = *b"PDL";
const HEADER: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The first frame of a segment. Its body is the least length that the file must have.
    Begin = 1,
    Batch = 2,
    /// The last frame of a segment, written once the next segment exists.
    Continue = 3,
}

/// Where a frame belongs. Its checksum covers this, so a frame left over in a recycled file, or
/// from another store, never passes.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub fingerprint: u64,
    pub segment: u64,
    pub offset: u64,
}

pub(super) struct Header {
    pub kind: Kind,
    length: u64,
    body_checksum: u32,
}

/// The space that a frame with a body of this length takes.
pub(super) fn size(body: usize) -> usize {
    (HEADER + body).next_multiple_of(BLOCK)
}

fn header_checksum(address: Address, header: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    let salt = [address.fingerprint, address.segment, address.offset].map(u64::to_le_bytes);
    hasher.update(salt.as_flattened());
    hasher.update(&header[..16]);
    hasher.finalize().to_le_bytes()
}

/// Fills `blocks` with a frame, and with zeros after it.
pub(super) fn write(blocks: &mut [u8], address: Address, kind: Kind, body: &[u8]) {
    let (header, rest) = blocks.split_at_mut(HEADER);
    header[..3].copy_from_slice(&MAGIC);
    header[3] = kind as u8;
    header[4..12].copy_from_slice(&(body.len() as u64).to_le_bytes());
    header[12..16].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    let checksum = header_checksum(address, header);
    header[16..].copy_from_slice(&checksum);
    let (contents, padding) = rest.split_at_mut(body.len());
    contents.copy_from_slice(body);
    padding.fill(0);
}

/// The header at `address` in `file`, if a valid one is there.
pub(super) fn header(file: &[u8], address: Address) -> Option<Header> {
    let bytes = file.get(address.offset as usize..)?.get(..HEADER)?;
    if bytes[..3] != MAGIC || bytes[16..] != header_checksum(address, bytes) {
        return None;
    }
    Some(Header {
        kind: [Kind::Begin, Kind::Batch, Kind::Continue]
            .into_iter()
            .find(|k| *k as u8 == bytes[3])?,
        length: u64::from_le_bytes(bytes[4..12].try_into().ok()?),
        body_checksum: u32::from_le_bytes(bytes[12..16].try_into().ok()?),
    })
}

/// The frame at `address` in `file`, if a whole and valid one is there.
pub(super) fn read(file: &[u8], address: Address) -> Option<(Kind, &[u8])> {
    let header = header(file, address)?;
    let body = file[address.offset as usize + HEADER..].get(..header.length.try_into().ok()?)?;
    (crc32fast::hash(body) == header.body_checksum).then_some((header.kind, body))
}

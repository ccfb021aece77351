//! The stated limits. Input past one is refused with its name.

pub const MAX_ID_BYTES: usize = 1 << 10;
pub const MAX_PAYLOAD_BYTES: usize = 64 << 20;
/// JSON nested this deep is refused, as serde_json would not parse it back.
pub const MAX_JSON_DEPTH: usize = 128;
/// A run is stored as one value, with the inputs of its unsettled steps inside.
pub const MAX_UNSETTLED_BYTES: usize = 1 << 30;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidId {
    #[error("the id is empty")]
    Empty,
    #[error("the id is {0} bytes long, and the limit is {MAX_ID_BYTES} bytes (1 KiB)")]
    TooLong(usize),
}

pub fn check_id(id: &str) -> Result<(), InvalidId> {
    match id.len() {
        0 => Err(InvalidId::Empty),
        1..=MAX_ID_BYTES => Ok(()),
        length => Err(InvalidId::TooLong(length)),
    }
}

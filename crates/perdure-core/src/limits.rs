//! The stated limits. Input past one is refused with its name.

pub const MAX_ID_BYTES: usize = 1 << 10;
pub const MAX_PAYLOAD_BYTES: usize = 64 << 20;
/// JSON nested this deep is refused, as serde_json would not parse it back.
pub const MAX_JSON_DEPTH: usize = 128;
/// A run is stored as one value, with the inputs of its unsettled steps inside.
pub const MAX_UNSETTLED_BYTES: usize = 1 << 30;
/// A turn takes no more deliveries once it has been sent this much, or its operations have produced it.
pub const MAX_BATCH_BYTES: usize = 16 << 20;

/// What clients may leave waiting at one run or entity: signals, promises' values or operations.
pub const MAX_BACKLOG: usize = 100_000;
pub const MAX_BACKLOG_BYTES: usize = 256 << 20;
/// How many request ids each run or entity remembers.
pub const REMEMBERED_REQUESTS: usize = 1000;
pub const MAX_TAGS: usize = 32;

/// The most runs in one page of a list.
pub const MAX_PAGE_ROWS: usize = 10_000;

/// Names what the text was, such as "id" or "tag".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidId {
    #[error("the {0} is empty")]
    Empty(&'static str),
    #[error("the {0} is {1} bytes long, and the limit is {MAX_ID_BYTES} bytes (1 KiB)")]
    TooLong(&'static str, usize),
}

pub fn check_id(what: &'static str, id: impl AsRef<[u8]>) -> Result<(), InvalidId> {
    match id.as_ref().len() {
        0 => Err(InvalidId::Empty(what)),
        1..=MAX_ID_BYTES => Ok(()),
        length => Err(InvalidId::TooLong(what, length)),
    }
}

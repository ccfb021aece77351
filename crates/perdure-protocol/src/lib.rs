//! The native protocol, which both ends of a connection share.
//!
//! A connection is a WebSocket. Its path gives its [`Role`], and the handshake's headers the version,
//! the token and the namespace. After that, each end sends a stream of CBOR items on a [`Wire`].

mod dial;
mod wire;

use std::time::Duration;

use minicbor::{Decode, Encode};
use perdure_core::limits::{MAX_PAYLOAD_BYTES, MAX_UNSETTLED_BYTES};
use perdure_core::{Key, Payload};
use perdure_engine::{Answer, Ask, Command, Introduction, Refusal, Report};

pub use self::dial::{Address, Backoff, DialError};
pub use self::wire::{Broken, Io, Wire};

/// The WebSocket subprotocol. It changes whenever an item does.
pub const VERSION: &str = "perdure.1";

pub const NAMESPACE_HEADER: &str = "perdure-namespace";

/// In the server's answer to the handshake: how many milliseconds of silence end the connection.
pub const LEASE_HEADER: &str = "perdure-lease";
pub const DEFAULT_LEASE: Duration = Duration::from_secs(10);

/// A client's credit: how many of its requests may be unanswered.
pub const MAX_UNANSWERED: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Sends [`FromClient`], and gets [`ToClient`].
    Client,
    /// Sends [`FromWorker`], and gets [`Order`](perdure_engine::Order).
    Worker,
    /// Sends nothing, and gets [`BackupItem`].
    Backup,
}

impl Role {
    pub const fn path(self) -> &'static str {
        match self {
            Self::Client => "/native/client",
            Self::Worker => "/native/worker",
            Self::Backup => "/native/backup",
        }
    }

    /// The largest item that a server takes. A start with a signal has two payloads.
    fn max_item_bytes(self) -> usize {
        match self {
            Self::Client => 2 * MAX_PAYLOAD_BYTES + (2 << 20),
            Self::Worker => 2 * MAX_UNSETTLED_BYTES,
            Self::Backup => 0,
        }
    }
}

/// The client's own number for a request.
pub type RequestId = u64;

#[derive(Clone, Encode, Decode)]
#[cbor(flat)]
pub enum FromClient {
    #[n(0)]
    Request(#[n(0)] RequestId, #[n(1)] Key, #[n(2)] Ask),
    #[n(1)]
    Command(#[n(0)] RequestId, #[n(1)] Command),
    /// Nobody waits for the answer any more.
    #[n(2)]
    Withdrawn(#[n(0)] RequestId),
    /// The request with this receipt has been answered, and will not be sent again.
    #[n(3)]
    Received(#[n(0)] Key, #[n(1)] u64),
}

pub type ToClient = (RequestId, Result<Answer, Refusal>);

#[derive(Encode, Decode)]
#[cbor(flat)]
pub enum FromWorker {
    /// The first item, and only that.
    #[n(0)]
    Introduction(#[n(0)] Box<Introduction>),
    #[n(1)]
    Report(#[n(0)] Report),
}

#[derive(Encode, Decode)]
#[cbor(flat)]
pub enum BackupItem {
    #[n(0)]
    Begin {
        #[n(0)]
        partitions: u16,
        #[n(1)]
        world: Option<String>,
    },
    /// A key of the checkpoint, and its value.
    #[n(1)]
    Pair(#[n(0)] Payload, #[n(1)] Payload),
    #[n(2)]
    End(#[n(0)] Result<(), Refusal>),
}

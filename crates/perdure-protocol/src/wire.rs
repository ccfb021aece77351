//! Items in both directions, many to a message, and the signs of life that keep a lease.
//!
//! A message is binary. Its last byte says whether the bytes before it end with a whole item, or go on
//! in the next message. So an item of any size passes in small messages, each a sign of life.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use minicbor::{Decode, Encode};
use perdure_core::codec;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role as End, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::Role;

const MESSAGE_BYTES: usize = 256 << 10;
const SLOWEST_BYTES_PER_SECOND: usize = 16 << 10;
const WHOLE: u8 = 0;
const MORE: u8 = 1;

/// A lease is this many ticks. They are counted, so that an end that was itself frozen blames nobody.
const TICKS: u32 = 4;

/// Reading stops after this many items, so that one connection holds up no other.
const ITEMS_AT_ONCE: usize = 1024;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Why a connection has ended.
#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("the connection was closed")]
    Closed,
    #[error("the other end has been silent for {0:?}")]
    Silent(Duration),
    #[error("the other end broke the protocol: {0}")]
    Malformed(String),
    #[error(transparent)]
    Transport(#[from] Box<tungstenite::Error>),
}

/// One end of a connection, which sends items of the type `Out`.
pub struct Wire<Out> {
    socket: WebSocketStream<Box<dyn Io>>,
    /// They are encoded only as the socket has room, so until then payloads are shared.
    queue: VecDeque<Out>,
    unsent: Bytes,
    is_flushed: bool,
    partial: Vec<u8>,
    /// For how many ticks it has been unfinished.
    partial_ticks: u32,
    max_item_bytes: usize,
    ticks: Interval,
    silent_ticks: u32,
    owes_sign_of_life: bool,
}

/// The buffers are small, since a server may have ten thousand connections.
pub(crate) fn config() -> WebSocketConfig {
    let limit = Some(MESSAGE_BYTES + 1);
    WebSocketConfig::default()
        .read_buffer_size(8 << 10)
        .max_message_size(limit)
        .max_frame_size(limit)
}

impl<Out: Encode<()>> Wire<Out> {
    /// The server's end, once it has answered the handshake.
    pub async fn accept(io: impl Io + 'static, role: Role, lease: Duration) -> Self {
        let socket =
            WebSocketStream::from_raw_socket(Box::new(io) as _, End::Server, Some(config())).await;
        Self::new(socket, lease, role.max_item_bytes())
    }

    pub(crate) fn new(
        socket: WebSocketStream<Box<dyn Io>>,
        lease: Duration,
        max_item_bytes: usize,
    ) -> Self {
        let period = (lease / TICKS).max(Duration::from_millis(1));
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (queue, unsent, partial, silent_ticks, owes_sign_of_life) = Default::default();
        Self {
            socket,
            queue,
            unsent,
            is_flushed: true,
            partial,
            partial_ticks: 0,
            max_item_bytes,
            ticks,
            silent_ticks,
            owes_sign_of_life,
        }
    }

    /// They leave when the wire is next polled.
    pub fn queue(&mut self, items: impl IntoIterator<Item = Out>) {
        self.queue.extend(items);
    }

    /// Whether the socket has taken everything.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.unsent.is_empty() && self.is_flushed
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Sends what is queued, and is ready when the socket has taken it all. It hears nothing.
    pub fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        while self.ticks.poll_tick(context).is_ready() {
            self.partial_ticks =
                self.partial_ticks.saturating_add(u32::from(!self.partial.is_empty()));
            (self.silent_ticks, self.owes_sign_of_life) =
                (self.silent_ticks.saturating_add(1), true);
        }
        while self.owes_sign_of_life || !self.unsent.is_empty() || !self.queue.is_empty() {
            ready!(self.socket.poll_ready_unpin(context)).map_err(Box::new)?;
            let message = Message::Binary(self.next_message());
            self.socket.start_send_unpin(message).map_err(Box::new)?;
            (self.is_flushed, self.owes_sign_of_life) = (false, false);
        }
        if !self.is_flushed {
            ready!(self.socket.poll_flush_unpin(context)).map_err(Box::new)?;
            self.is_flushed = true;
        }
        Poll::Ready(Ok(()))
    }

    fn next_message(&mut self) -> Bytes {
        if self.unsent.is_empty() {
            let mut bytes = Vec::with_capacity((64 * self.queue.len()).clamp(256, MESSAGE_BYTES));
            while bytes.len() < MESSAGE_BYTES / 2
                && let Some(item) = self.queue.pop_front()
            {
                codec::append(&mut bytes, &item);
            }
            if bytes.len() <= MESSAGE_BYTES {
                bytes.push(WHOLE);
                return bytes.into();
            }
            self.unsent = bytes.into();
        }
        let piece = self.unsent.split_to(MESSAGE_BYTES.min(self.unsent.len()));
        [&piece[..], &[if self.unsent.is_empty() { WHOLE } else { MORE }]].concat().into()
    }

    /// Sends what is queued, and is ready once it has added to `received`. What came before an error
    /// is added too. Either way, the task is woken when there is more.
    pub fn poll_exchange<In: for<'a> Decode<'a, ()>>(
        &mut self,
        context: &mut Context<'_>,
        received: &mut Vec<In>,
    ) -> Poll<Result<(), Broken>> {
        let (sent, before) = (self.poll_send(context), received.len());
        while received.len() < before + ITEMS_AT_ONCE
            && let Poll::Ready(message) = self.socket.poll_next_unpin(context)
        {
            self.silent_ticks = 0;
            match message.ok_or(Broken::Closed)?.map_err(Box::new)? {
                Message::Binary(bytes) => self.take_message(&bytes, received)?,
                Message::Close(_) => return Poll::Ready(Err(Broken::Closed)),
                Message::Text(_) => {
                    return Poll::Ready(Err(Broken::Malformed("a message is text".into())));
                }
                _ => {}
            }
        }
        if received.len() >= before + ITEMS_AT_ONCE {
            context.waker().wake_by_ref();
        }
        match sent? {
            _ if self.silent_ticks > TICKS => {
                Poll::Ready(Err(Broken::Silent(self.ticks.period() * TICKS)))
            }
            _ if received.len() > before => Poll::Ready(Ok(())),
            _ => Poll::Pending,
        }
    }

    fn is_too_slow(&self) -> bool {
        let late = self.ticks.period() * self.partial_ticks.saturating_sub(TICKS);
        late.as_secs() > (self.partial.len() / SLOWEST_BYTES_PER_SECOND) as u64
    }

    fn take_message<In: for<'a> Decode<'a, ()>>(
        &mut self,
        message: &[u8],
        received: &mut Vec<In>,
    ) -> Result<(), Broken> {
        let (&mark, bytes) =
            message.split_last().ok_or_else(|| Broken::Malformed("a message is empty".into()))?;
        if self.partial.len() + bytes.len() > self.max_item_bytes {
            return Err(Broken::Malformed(format!(
                "an item is over the limit of {} bytes",
                self.max_item_bytes
            )));
        } else if self.is_too_slow() {
            return Err(Broken::Malformed(
                "an item comes slower than the limit of 16 KiB a second".into(),
            ));
        } else if mark == MORE || !self.partial.is_empty() {
            self.partial.extend_from_slice(bytes);
        }
        if mark != MORE {
            let joined = std::mem::take(&mut self.partial);
            self.partial_ticks = 0;
            for item in codec::sequence(if joined.is_empty() { bytes } else { &joined }) {
                received.push(item.map_err(|error| Broken::Malformed(error.to_string()))?);
            }
        }
        Ok(())
    }

    /// Sends what is queued, and waits for the other end to close, but only for a moment.
    pub async fn close(mut self) {
        let closing = async {
            poll_fn(|context| self.poll_send(context)).await.ok()?;
            self.socket.close(None).await.ok()?;
            // Closing with anything unread would reset the connection, and lose what was sent.
            while self.socket.next().await?.is_ok() {}
            Some(())
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), closing).await;
    }
}

//! A process's stream of server-sent events.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;

use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, USER_AGENT};
use http::request::Parts;
use perdure_core::Text;
use perdure_engine::Notice;
use perdure_sdk::__private::namespace_of;

use tokio::time::{Instant, sleep_until};

use super::Result;
use super::records::Json;
use super::request::check_name;
use super::subscription::Subscription;
use crate::api::{ApiError, Path};
use crate::listener::UnderWay;
use crate::{Scope, Shared};

/// The protocol has no flow control. The other tasks wait in the engine, for whichever stream has room first.
const WINDOW: usize = 4096;

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Python's client gives up for good on a request that lasts 300 seconds, and comes back after a clean end.
const PYTHON_STREAM: Duration = Duration::from_secs(200);
/// A piece of the stream takes no more events once it is this large.
const PIECE_BYTES: usize = 64 << 10;

struct Events {
    shared: Arc<Shared>,
    subscription: Subscription,
    keep_alive_at: Instant,
    end_at: Option<Instant>,
    /// Else the connection would be taken for idle.
    _under_way: Option<Arc<UnderWay>>,
}

pub(super) async fn open(
    State(shared): State<Arc<Shared>>,
    Path((group, pid)): Path<(String, String)>,
    mut parts: Parts,
) -> Result<Response> {
    let (_, name) = shared.guard.admit(&parts.headers, Scope::Work)?;
    check_name("group", &group).and(check_name("pid", &pid))?;
    // An image's request has no `Origin`, and would be sent work that it never does.
    if parts
        .headers
        .get("sec-fetch-site")
        .is_some_and(|site| site != "same-origin" && site != "none")
    {
        return Err(ApiError::denied("a web page from another origin may not use this server"));
    }
    let member = [namespace_of(name)?, &group, &pid].map(Text::from);
    let agent = parts.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok());
    let events = Events {
        subscription: Subscription::open(&shared, Some(member), WINDOW),
        keep_alive_at: Instant::now(),
        end_at: agent
            .is_some_and(|agent| agent.contains("aiohttp"))
            .then(|| Instant::now() + PYTHON_STREAM),
        _under_way: parts.extensions.remove(),
        shared,
    };
    let pieces = stream::unfold(events, async |mut events| {
        Some((Ok::<_, Infallible>(events.next().await?), events))
    });
    Ok((
        [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")],
        Body::from_stream(pieces),
    )
        .into_response())
}

impl Events {
    async fn next(&mut self) -> Option<String> {
        if self.end_at.take_if(|end| *end <= Instant::now()).is_some() {
            self.subscription.close();
        }
        let notices = &mut self.subscription;
        let mut next = tokio::select! {
            biased;
            notice = notices.next() => Some(notice?),
            () = self.shared.stop.cancelled() => return None,
            () = sleep_until(self.keep_alive_at) => {
                self.keep_alive_at = Instant::now() + KEEP_ALIVE;
                return Some(":\n\n".into());
            }
        };
        let mut piece = String::new();
        while let Some(notice) = next {
            push_event(&mut piece, &notice);
            next = (piece.len() < PIECE_BYTES).then(|| notices.next_at_hand()).flatten();
        }
        Some(piece)
    }
}

/// It is all ASCII, since two SDKs throw away a piece that ends inside a character.
fn push_event(piece: &mut String, notice: &Notice) {
    let mut json = Json::default();
    let message = String::from_utf8_lossy(&json.message(notice, None).0);
    piece.push_str("data: ");
    if message.is_ascii() {
        piece.push_str(&message);
    } else {
        for unit in message.encode_utf16() {
            match u8::try_from(unit).ok().filter(u8::is_ascii) {
                Some(byte) => piece.push(byte.into()),
                None => _ = write!(piece, "\\u{unit:04x}"),
            }
        }
    }
    piece.push_str("\n\n");
}

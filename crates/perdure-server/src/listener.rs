//! Accepts connections, within the limits, and speaks HTTP/1.1 or HTTP/2 on each.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::FutureExt;
use futures_util::future::{self, Either};
use http::header::CONNECTION;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use perdure_protocol::Io;
use perdure_sdk::{Error, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

use crate::api::ApiError;
use crate::{CLOSE_WITHIN, Shared, resonate};

const BACKLOG: u32 = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 4096;

/// A peer that is gone, or takes none of what it is sent, is dropped after about this long.
const DEAD_AFTER: Duration = Duration::from_secs(60);

/// How long an idle connection may take to read the rest of an answer.
const LAST_ANSWER_WITHIN: Duration = Duration::from_secs(600);

/// The Resonate SDKs keep a connection for up to 90 idle seconds, and one of them fails its run if a
/// request crosses our closing. So they are left to close first.
const POOLED_FOR: Duration = Duration::from_secs(100);

/// How many connections past the limit are told so at once. More are only closed.
const MAX_REFUSALS: usize = 256;

/// A connection's place among those allowed. A native one keeps it after its handshake.
pub(crate) type Seat = Arc<OwnedSemaphorePermit>;

struct Doorman {
    shared: Arc<Shared>,
    router: Router,
    tls: Option<TlsAcceptor>,
    http: auto::Builder<TokioExecutor>,
    seats: Arc<Semaphore>,
    refusals: Semaphore,
    max_connections: usize,
}

pub(crate) async fn bind(
    addresses: Vec<&str>,
    has_tokens: bool,
    has_tls: bool,
) -> Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for text in addresses {
        let found = lookup_host(text).await.ok().and_then(|found| found.min());
        let address = found.ok_or_else(|| {
            Error::invalid(format_args!(
                "cannot listen on {text:?}: an address looks like 127.0.0.1:8001"
            ))
        })?;
        if !address.ip().is_loopback() && !has_tokens {
            return Err(Error::invalid(format_args!(
                "listening on {address} would let anyone who can reach it run and read everything; add a token, or listen on 127.0.0.1"
            )));
        } else if !address.ip().is_loopback() && !has_tls {
            tracing::warn!(
                "{address} has no TLS, so tokens and payloads cross the network as plain text"
            );
        }
        listeners
            .push(listen(address).map_err(|error| {
                Error::new(format_args!("cannot listen on {address}: {error}"))
            })?);
    }
    Ok(listeners)
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(crate) fn url_of(mut address: SocketAddr, has_tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            IpAddr::V4(Ipv4Addr::LOCALHOST)
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("http{}://{address}", if has_tls { "s" } else { "" })
}

pub(crate) fn serve(
    listeners: Vec<TcpListener>,
    shared: Arc<Shared>,
    router: Router,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
) {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(DEAD_AFTER)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32);
    let (seats, refusals) = (
        Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS))),
        Semaphore::new(MAX_REFUSALS),
    );
    let doorman = Arc::new(Doorman { shared, router, tls, http, seats, refusals, max_connections });
    for listener in listeners {
        let Shared { tasks, stop, .. } = &*doorman.shared;
        tasks.spawn(stop.clone().run_until_cancelled_owned(doorman.clone().accept(listener)));
    }
}

impl Doorman {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut is_failing = false;
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    is_failing = false;
                    self.shared.tasks.spawn(self.clone().receive(stream));
                }
                // Most likely the process has no file descriptor left, which passes.
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::error!("cannot accept a connection: {error}");
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    async fn receive(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        let seat = self.seats.clone().try_acquire_owned().ok();
        let _refusal = if seat.is_none() { Some(self.refusals.try_acquire().ok()?) } else { None };
        tune(&stream).ok()?;
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => {
                let handshake = Box::pin(timeout(self.shared.read_timeout, tls.accept(stream)));
                Box::new(self.shared.stop.run_until_cancelled(handshake).await?.ok()?.ok()?)
            }
            None => Box::new(stream),
        };
        match seat {
            Some(seat) => self.converse(io, Arc::new(seat)).await,
            None => _ = timeout(Duration::from_secs(1), self.turn_away(io)).await,
        }
        Some(())
    }

    async fn turn_away(&self, io: Box<dyn Io>) {
        let refuse = service_fn(|_| {
            let message =
                format!("the server has reached its limit of {} connections", self.max_connections);
            let error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message);
            // HTTP/2 drops the header.
            future::ok::<_, Infallible>(([(CONNECTION, "close")], error).into_response())
        });
        let _ = self.http.serve_connection(TokioIo::new(io), refuse).await;
    }

    async fn converse(&self, io: Box<dyn Io>, seat: Seat) {
        let activity = Arc::new(Activity::default());
        let service = service_fn(|mut request: Request<Incoming>| {
            let under_way = UnderWay::new(&activity);
            let path = request.uri().path();
            // A webhook's URL is its own proof, and probes come under any name.
            let is_open = path == "/ready" || path == "/health" || path.starts_with("/hooks/");
            let is_resonate = path == "/" && request.method() == Method::POST;
            if path.starts_with("/native/") {
                request.extensions_mut().insert(seat.clone());
            } else if path.starts_with("/poll/") {
                request.extensions_mut().insert(Arc::new(UnderWay::new(&activity)));
            }
            match if is_open { Ok(()) } else { self.shared.guard.keep_out_pages(&request) } {
                // These are the most frequent by far, and need nothing that the router does.
                Ok(()) if is_resonate => {
                    let answer = resonate::answer(self.shared.clone(), request.map(Body::new));
                    Either::Left(Either::Left(Box::pin(answer.map(Ok))))
                }
                Ok(()) => Either::Left(Either::Right(self.router.clone().call(request))),
                Err(error) => Either::Right(future::ok::<_, Infallible>(error.into_response())),
            }
            .inspect(move |response| {
                if is_resonate
                    && response.as_ref().is_ok_and(|response| response.status().is_success())
                {
                    under_way.0.is_pooled.store(true, Ordering::Relaxed);
                }
                drop(under_way);
            })
        });
        let mut connection =
            pin!(self.http.serve_connection_with_upgrades(TokioIo::new(io), service));
        let stop = &self.shared.stop;
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            has_spoken = activity.silence(self.shared.read_timeout) => if !has_spoken { return },
            () = stop.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = timeout(LAST_ANSWER_WITHIN, connection) => {}
            () = stop.cancelled().then(|()| tokio::time::sleep(CLOSE_WITHIN)) => {}
        }
    }
}

/// What a connection has been doing. One timeout serves both kinds of HTTP, since before the first request
/// it is not known which is spoken.
#[derive(Default)]
struct Activity {
    under_way: AtomicUsize,
    ended: AtomicUsize,
    is_pooled: AtomicBool,
}

pub(crate) struct UnderWay(Arc<Activity>);

impl Activity {
    /// Waits for a whole period without a request, and returns whether there ever was one.
    async fn silence(&self, period: Duration) -> bool {
        loop {
            let before = self.ended.load(Ordering::SeqCst);
            let least =
                if self.is_pooled.load(Ordering::Relaxed) { POOLED_FOR } else { Duration::ZERO };
            tokio::time::sleep(period.max(least)).await;
            if self.under_way.load(Ordering::SeqCst) == 0
                && self.ended.load(Ordering::SeqCst) == before
            {
                return before > 0;
            }
        }
    }
}

impl UnderWay {
    fn new(activity: &Arc<Activity>) -> Self {
        activity.under_way.fetch_add(1, Ordering::SeqCst);
        Self(activity.clone())
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Ordering::SeqCst);
        self.0.under_way.fetch_sub(1, Ordering::SeqCst);
    }
}

fn tune(stream: &TcpStream) -> std::io::Result<()> {
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(DEAD_AFTER))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(DEAD_AFTER))?;
    socket.set_tcp_nodelay(true)
}

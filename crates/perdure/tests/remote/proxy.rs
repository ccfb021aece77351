//! A network that a test can break. It also keeps one address for a server that restarts.

use std::net::SocketAddr;

use perdure::Engine;
use perdure::server::{Options, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// It listens for as long as its runtime lasts, so that nobody dials a port that has been given up.
pub struct Proxy {
    address: SocketAddr,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy, Default)]
struct State {
    target: Option<SocketAddr>,
    cuts: u32,
    is_stalled: bool,
    loses_replies: bool,
}

impl Proxy {
    pub async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) = (listener.local_addr().unwrap(), watch::Sender::default());
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, shared.subscribe()));
            }
        });
        Self { address, state }
    }

    /// Another one in front of this, for one party's connection.
    pub async fn branch(&self) -> Self {
        let branch = Self::new().await;
        branch.point_at(Some(self.address));
        branch
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub async fn serve(&self, engine: &Engine, options: Options) -> Server {
        let server = Server::start(engine, options.listen("127.0.0.1:0")).await.unwrap();
        self.point_at(Some(server.addresses()[0]));
        server
    }

    /// Ends every connection. Without a target, new ones end at once too.
    pub fn point_at(&self, target: Option<SocketAddr>) {
        self.state.send_modify(|state| {
            *state = State { target, cuts: state.cuts + 1, ..State::default() }
        });
    }

    /// Ends every connection, and carries new ones faithfully.
    pub fn cut(&self) {
        let target = self.state.borrow().target;
        self.point_at(target);
    }

    /// Holds back everything, or lets it go on.
    pub fn stall(&self, is_stalled: bool) {
        self.state.send_modify(|state| state.is_stalled = is_stalled);
    }

    /// Drops what the server sends, until the next cut.
    pub fn lose_replies(&self) {
        self.state.send_modify(|state| state.loses_replies = true);
    }
}

async fn carry(mut near: TcpStream, mut state: watch::Receiver<State>) -> Option<()> {
    let State { target, cuts, .. } = *state.borrow();
    let mut far = TcpStream::connect(target?).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let (near, far, states) = (near.split(), far.split(), [state.clone(), state.clone()]);
    let [requests, replies] = states;
    tokio::select! {
        biased;
        _ = state.wait_for(|state| state.cuts != cuts) => None,
        ended = pump(near.0, far.1, requests, false) => ended,
        ended = pump(far.0, near.1, replies, true) => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
    are_replies: bool,
) -> Option<()> {
    let mut bytes = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut bytes).await;
        let is_lossy = state.wait_for(|state| !state.is_stalled).await.ok()?.loses_replies;
        let length = read.ok().filter(|length| *length > 0)?;
        if !(is_lossy && are_replies) {
            to.write_all(&bytes[..length]).await.ok()?;
        }
    }
}

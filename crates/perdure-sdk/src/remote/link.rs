//! A worker's connection, which it makes again for as long as it lives.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use perdure_engine::threads::Link;
use perdure_engine::{Executor, Mailbox, Order};
use perdure_protocol::{Address, Backoff, Broken, DialError, FromWorker, Role, Wire};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::dial_error;
use crate::Result;

type Dialling = Pin<Box<dyn Future<Output = Result<Wire<FromWorker>, DialError>> + Send>>;

pub(super) struct ServerLink {
    line: Line,
    /// It has no thread. It runs while the worker's leader waits on it.
    runtime: Runtime,
}

struct Line {
    address: Arc<Address>,
    state: State,
    orders: Vec<Order>,
    backoff: Backoff,
    /// Who waits for the first connection, since when, and for how long.
    opener: Option<(oneshot::Sender<Result<()>>, Instant, Duration)>,
    last_complaint: String,
}

enum State {
    Dialling(Dialling),
    /// The executor is yet to hear of these two.
    Dialled(Result<Box<Wire<FromWorker>>, DialError>),
    Lost(Broken),
    Connected(Box<Wire<FromWorker>>),
}

impl ServerLink {
    pub fn new(
        address: Address,
        patience: Duration,
        opened: oneshot::Sender<Result<()>>,
    ) -> Result<Self> {
        let (address, opener) = (Arc::new(address), Some((opened, Instant::now(), patience)));
        let (orders, mut backoff, last_complaint): (_, Backoff, _) = Default::default();
        let line = Line {
            state: dial(&address, &mut backoff),
            address,
            orders,
            backoff,
            opener,
            last_complaint,
        };
        Ok(Self { line, runtime: Builder::new_current_thread().enable_all().build()? })
    }
}

fn dial(address: &Arc<Address>, backoff: &mut Backoff) -> State {
    let (address, wait) = (address.clone(), backoff.next_wait());
    State::Dialling(Box::pin(async move {
        tokio::time::sleep(wait).await;
        address.dial(Role::Worker).await
    }))
}

impl Line {
    /// Is ready when there is something for the executor.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match &mut self.state {
            State::Dialling(dialling) => dialling
                .as_mut()
                .poll(context)
                .map(|dialled| self.state = State::Dialled(dialled.map(Box::new))),
            State::Connected(wire) => {
                wire.poll_exchange(context, &mut self.orders).map(|exchanged| {
                    exchanged.unwrap_or_else(|broken| self.state = State::Lost(broken))
                })
            }
            State::Dialled(_) | State::Lost(_) => Poll::Ready(()),
        }
    }

    fn queue_reports(&mut self, executor: &mut Executor) {
        if let State::Connected(wire) = &mut self.state {
            wire.queue(executor.take_reports().map(FromWorker::Report));
        }
    }

    fn on_welcome(&mut self) {
        tracing::info!("the worker is connected to {}", self.address.url());
        (self.backoff, self.last_complaint) = Default::default();
        self.opener.take().into_iter().for_each(|(opened, ..)| drop(opened.send(Ok(()))));
    }

    /// Once it has worked, no refusal is final: an operator may yet put the server right.
    fn on_failure(&mut self, error: DialError) {
        let may_pass = matches!(error, DialError::Unreachable(_));
        match self.opener.take_if(|(_, since, patience)| !may_pass || since.elapsed() >= *patience)
        {
            Some((opened, ..)) => drop(opened.send(Err(dial_error(error)))),
            None if self.last_complaint != error.to_string() => {
                self.last_complaint = error.to_string();
                tracing::warn!("{error}; the worker keeps trying");
            }
            None => {}
        }
    }
}

impl Link for ServerLink {
    fn wait(&mut self, executor: &mut Executor, mailbox: &Mailbox, idle: Duration) {
        let line = &mut self.line;
        line.queue_reports(executor);
        self.runtime.block_on(async {
            // The runtime looks at its sockets and timers only when it has nothing else to do.
            if idle.is_zero() || !mailbox.is_empty() {
                tokio::task::yield_now().await;
            }
            let mut timeout = pin!(tokio::time::sleep(idle));
            poll_fn(|context| {
                let has_news = line.poll(context).is_ready()
                    || idle.is_zero()
                    || mailbox.poll_filled(context).is_ready();
                if has_news { Poll::Ready(()) } else { timeout.as_mut().poll(context) }
            })
            .await
        });
    }

    fn deliver(&mut self, executor: &mut Executor) {
        let line = &mut self.line;
        if matches!(line.orders.first(), Some(Order::Welcome)) {
            line.on_welcome();
        }
        line.orders.drain(..).for_each(|order| executor.obey(order));
        if let State::Dialling(_) | State::Connected(_) = line.state {
            return;
        }
        match std::mem::replace(&mut line.state, dial(&line.address, &mut line.backoff)) {
            State::Dialled(Ok(mut wire)) => {
                wire.queue([FromWorker::Introduction(Box::new(executor.connect()))]);
                line.state = State::Connected(wire);
            }
            State::Dialled(Err(error)) => line.on_failure(error),
            State::Lost(broken) => {
                executor.disconnect();
                line.on_failure(DialError::Unreachable(format!(
                    "lost the server at {}: {broken}",
                    line.address.url()
                )));
            }
            State::Dialling(_) | State::Connected(_) => {}
        }
    }

    fn close(mut self: Box<Self>, executor: &mut Executor) {
        self.line.queue_reports(executor);
        if let State::Connected(wire) = self.line.state {
            self.runtime.block_on(wire.close());
        }
        self.runtime.shutdown_background();
    }
}

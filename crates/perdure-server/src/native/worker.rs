//! Carries the driver's orders to a worker, and its reports back.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use perdure_core::Text;
use perdure_engine::{Input, Mailbox, News, Order, WorkerId, vetting};
use perdure_protocol::{Broken, FromWorker, Wire};
use tokio::sync::mpsc;

use crate::Shared;

static CONNECTIONS: AtomicU64 = AtomicU64::new(0);

/// However the connection ends, the driver hears of it.
struct Presence<'a>(&'a Mailbox, WorkerId);

impl Presence<'_> {
    fn tell(&self, news: News) {
        self.0.send(Input::Worker(self.1, news));
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.tell(News::Gone);
    }
}

pub(super) async fn serve(
    shared: &Shared,
    mut wire: Wire<Order>,
    namespace: Text,
) -> Result<(), Broken> {
    let malformed = |why: &str| Broken::Malformed(why.into());
    let mut received = Vec::new();
    let first = poll_fn(|context| wire.poll_exchange(context, &mut received));
    tokio::time::timeout(shared.read_timeout, first)
        .await
        .map_err(|_| Broken::Silent(shared.read_timeout))??;
    let FromWorker::Introduction(introduction) = received.remove(0) else {
        return Err(malformed("a worker must first introduce itself"));
    };
    vetting::introduction(&introduction).map_err(malformed)?;

    let presence = Presence(
        shared.engine.embedded().running.mailbox(),
        CONNECTIONS.fetch_add(1, Ordering::Relaxed),
    );
    let (line, mut orders) = mpsc::unbounded_channel();
    presence.tell(News::Joined { namespace, introduction, line });
    poll_fn(|context| {
        while let Poll::Ready(batch) = orders.poll_recv(context) {
            let Some(batch) = batch else { return Poll::Ready(Ok(())) };
            wire.queue(batch);
        }
        let exchanged = wire.poll_exchange(context, &mut received);
        if !received.is_empty() {
            let report = |item| {
                if let FromWorker::Report(report) = item {
                    Ok(report)
                } else {
                    Err(malformed("a worker introduced itself twice"))
                }
            };
            presence.tell(News::Reports(received.drain(..).map(report).collect::<Result<_, _>>()?));
        }
        if exchanged?.is_ready() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}

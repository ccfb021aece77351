//! Carries the driver's orders to a worker, and its reports back.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use perdure_core::{Delivery, Text};
use perdure_engine::{Input, Mailbox, News, Order, WorkerId, vetting};
use perdure_protocol::{Broken, FromWorker, Wire};

use crate::Shared;

const SMALL_BYTES: usize = 4096;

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

/// The connection, as its task shares it with the driver's thread.
struct Outlet {
    /// With the task's waker.
    wire: Mutex<(Wire<Order>, Waker)>,
    /// The orders that the task is to send. Absent once the driver has let go.
    waiting: Mutex<Option<Vec<Order>>>,
    task: AtomicWaker,
}

struct Inlet(Weak<Outlet>);

impl Inlet {
    /// A lone small order is written by the driver's own thread, which is sooner done than waking another.
    fn send(&self, mut orders: Vec<Order>) {
        let Some(outlet) = self.0.upgrade() else { return };
        if let [order] = &orders[..]
            && is_small(order)
            && let Some(mut held) = outlet.wire.try_lock()
            && held.0.is_idle()
            && outlet.waiting.lock().as_ref().is_some_and(Vec::is_empty)
        {
            let (wire, waker) = &mut *held;
            wire.queue(orders.drain(..));
            if let Poll::Ready(Ok(())) = wire.poll_send(&mut Context::from_waker(waker)) {
                return;
            }
        }
        outlet.waiting.lock().iter_mut().for_each(|waiting| waiting.append(&mut orders));
        outlet.task.wake();
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        if let Some(outlet) = self.0.upgrade() {
            *outlet.waiting.lock() = None;
            outlet.task.wake();
        }
    }
}

fn is_small(order: &Order) -> bool {
    let bytes = match order {
        Order::Attempt(attempt) if attempt.progress.is_none() => attempt.input.len(),
        Order::Turn(turn) if turn.deliveries.len() <= 4 => turn
            .deliveries
            .iter()
            .map(Delivery::size)
            .chain(turn.opening.as_ref().map(|opening| opening.0.input.len()))
            .sum(),
        _ => return false,
    };
    bytes <= SMALL_BYTES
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
    let outlet = Arc::new(Outlet {
        wire: Mutex::new((wire, Waker::noop().clone())),
        waiting: Mutex::new(Some(Vec::new())),
        task: AtomicWaker::new(),
    });
    let inlet = Inlet(Arc::downgrade(&outlet));
    presence.tell(News::Joined {
        namespace,
        introduction,
        line: Box::new(move |orders| inlet.send(orders)),
    });
    poll_fn(|context| {
        outlet.task.register(context.waker());
        let (wire, waker) = &mut *outlet.wire.lock();
        waker.clone_from(context.waker());
        let Some(orders) = outlet.waiting.lock().as_mut().map(std::mem::take) else {
            return Poll::Ready(Ok(()));
        };
        wire.queue(orders);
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
        if let Poll::Ready(Err(_)) = exchanged { exchanged } else { Poll::Pending }
    })
    .await
}

//! Streams a checkpoint, as fast as the other end takes it.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::task::Poll;

use perdure_engine::Refusal;
use perdure_protocol::{BackupItem, Broken, Wire};
use perdure_storage::{Identity, Store};
use tokio::sync::mpsc;

use crate::Shared;

const BATCH_BYTES: usize = 256 << 10;

pub(super) async fn serve(shared: &Shared, mut wire: Wire<BackupItem>) -> Result<(), Broken> {
    let (sender, mut batches) = mpsc::channel(2);
    let read = async move {
        let engine = shared.engine.embedded();
        let result = match shared.engine.checkpoint().await {
            Err(error) => Err(Refusal::Storage(error.to_string())),
            Ok(()) => {
                let (store, identity, sender) =
                    (engine.running.store(), engine.identity.clone(), sender.clone());
                tokio::task::spawn_blocking(move || scan(&*store, identity, &sender))
                    .await
                    .unwrap_or(Err(Refusal::Closed))
            }
        };
        let _ = sender.send(vec![BackupItem::End(result)]).await;
        Ok(())
    };
    let send = poll_fn(|context| {
        // This hears the signs of life, so that one that is frozen does not hold the store's snapshot.
        let _ = wire.poll_exchange::<()>(context, &mut Vec::new())?;
        while wire.poll_send(context)?.is_ready()
            && let Poll::Ready(batch) = batches.poll_recv(context)
        {
            let Some(batch) = batch else { return Poll::Ready(Ok::<_, Broken>(())) };
            wire.queue(batch);
        }
        Poll::Pending
    });
    tokio::try_join!(read, send)?;
    // The other end closes once it has everything.
    loop {
        poll_fn(|context| wire.poll_exchange::<()>(context, &mut Vec::new())).await?;
    }
}

fn scan(
    store: &dyn Store,
    Identity { partitions, world, .. }: Identity,
    sender: &mpsc::Sender<Vec<BackupItem>>,
) -> Result<(), Refusal> {
    let (mut batch, mut bytes) = (vec![BackupItem::Begin { partitions, world }], 0);
    let scanned = store.scan(&[], &[], &mut |key, value| {
        batch.push(BackupItem::Pair(key.into(), value.into()));
        bytes += key.len() + value.len();
        if bytes >= BATCH_BYTES {
            bytes = 0;
            if sender.blocking_send(std::mem::take(&mut batch)).is_err() {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    });
    scanned.map_err(|error| Refusal::from(&error))?;
    sender.blocking_send(batch).map_err(|_| Refusal::Closed)
}

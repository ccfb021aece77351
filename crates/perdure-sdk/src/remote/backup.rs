//! Receives a server's checkpoint, and makes a store of it here.

use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::task::Poll;

use perdure_engine::offline::Copier;
use perdure_protocol::{Address, BackupItem, Broken, Role, Wire};
use perdure_storage::Identity;
use tokio::sync::mpsc;

use super::dial_error;
use crate::offline::create_copy;
use crate::{Error, ErrorKind, Result};

pub(crate) async fn backup(
    address: &Address,
    to: PathBuf,
    progress: impl FnMut(u64) + Send + 'static,
) -> Result<()> {
    let wire = address.dial(Role::Backup).await.map_err(dial_error)?;
    let (sender, batches) = mpsc::channel(2);
    let written = tokio::task::spawn_blocking(|| write(batches, to, progress));
    let received = receive(wire, sender).await;
    match (written.await?, received) {
        (Err(_), Err(broken)) => {
            Err(Error::of(ErrorKind::Unavailable, format!("the backup was cut short: {broken}")))
        }
        (written, _) => written,
    }
}

async fn receive(mut wire: Wire<()>, sender: mpsc::Sender<Vec<BackupItem>>) -> Result<(), Broken> {
    loop {
        let mut items = Vec::new();
        let exchanged = poll_fn(|context| wire.poll_exchange(context, &mut items)).await;
        let is_last = matches!(items.last(), Some(BackupItem::End(_)));
        // While the disk is behind, the server must still hear that this end is alive.
        let keep_alive = poll_fn(|context| {
            if let Poll::Ready(Err(_)) = wire.poll_send(context) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        });
        let is_wanted = tokio::select! {
            biased;
            room = sender.reserve() => room.map(|room| room.send(items)).is_ok(),
            () = keep_alive => sender.send(items).await.is_ok(),
        };
        if is_last || !is_wanted {
            return Ok(());
        }
        exchanged?;
    }
}

fn write(
    mut batches: mpsc::Receiver<Vec<BackupItem>>,
    to: PathBuf,
    mut progress: impl FnMut(u64),
) -> Result<()> {
    let mut items = std::iter::from_fn(|| batches.blocking_recv()).flatten();
    let identity = match items.next() {
        Some(BackupItem::Begin { partitions, world }) => {
            Identity { fingerprint: 0, partitions, world }
        }
        Some(BackupItem::End(Err(refusal))) => return Err(Error::from_refusal(&"", refusal)),
        _ => return Err(Error::new("the server sent no backup")),
    };
    create_copy(identity, &to, |copy| {
        let mut copier = Copier::new(copy)?;
        let why = loop {
            match items.next() {
                Some(BackupItem::Pair(key, value)) => {
                    copier.add(&key, &value).map(|()| progress((key.len() + value.len()) as u64))?
                }
                Some(BackupItem::End(Ok(()))) => return copier.finish().map(drop),
                Some(BackupItem::End(Err(refusal))) => {
                    break Error::from_refusal(&"", refusal).to_string();
                }
                _ => break "the server stopped sending".into(),
            }
        };
        Err(perdure_storage::Error::io("receive the backup for", &to)(io::Error::other(why)))
    })
}

//! The server's end of one of the engine's outlets.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use perdure_core::{Key, Text};
use perdure_engine::{Input, Mailbox, Notice, Outlet, OutletId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::Shared;

/// What may wait for a slow reader. More is dropped, and a larger notice fits only alone.
const QUEUED_BYTES: usize = 64 << 20;
const BYTES_PER_NOTICE: usize = 256;

/// The outlet is open for as long as this is kept.
pub(super) struct Subscription {
    id: OutletId,
    mailbox: Mailbox,
    notices: mpsc::UnboundedReceiver<(Notice, OwnedSemaphorePermit)>,
}

impl Subscription {
    pub fn open(shared: &Shared, member: Option<[Text; 3]>, window: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let mailbox = shared.engine.embedded().running.mailbox().clone();
        let ((queue, notices), room) =
            (mpsc::unbounded_channel(), Arc::new(Semaphore::new(QUEUED_BYTES)));
        let line = Box::new(move |notice: Notice| {
            let bytes = (notice.payload_bytes() + BYTES_PER_NOTICE).min(QUEUED_BYTES / 16 * 15);
            if let Ok(place) = room.clone().try_acquire_many_owned(bytes as u32) {
                let _ = queue.send((notice, place));
            }
        });
        mailbox.send(Input::Outlet(id, Some(Box::new(Outlet { member, window, line }))));
        Self { id, mailbox, notices }
    }

    pub async fn next(&mut self) -> Option<Notice> {
        self.notices.recv().await.map(|(notice, _)| notice)
    }

    pub fn next_at_hand(&mut self) -> Option<Notice> {
        self.notices.try_recv().ok().map(|(notice, _)| notice)
    }

    /// Makes room in the window, though nobody has acquired the task.
    pub fn pass(&self, task: &Key) {
        self.mailbox.send(Input::OfferPassed(self.id, task.clone()));
    }

    /// The notices end after those that are on their way.
    pub fn close(&self) {
        self.mailbox.send(Input::Outlet(self.id, None));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.close();
    }
}

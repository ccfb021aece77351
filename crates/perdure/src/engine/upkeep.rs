//! Purging, checkpoints and backups, while the engine runs.

use std::path::Path;

use futures_util::future::join_all;
use perdure_core::{Incarnation, Key, Kind};
use perdure_engine::{Answer, Ask, Input, offline};

use super::Request;
use super::lists::by_prefix;
use super::request::accepted;
use crate::offline::create_copy;
use crate::{Engine, ErrorKind, Result};

impl Engine {
    /// Removes a finished run, with the children that are named after it, and frees its space.
    /// Its id can then be started afresh. If this is interrupted, call it again.
    pub async fn purge(&self, id: impl AsRef<str>) -> Result<()> {
        let ask = Ok(Ask::Purge { only: None, is_childless: false });
        let answer =
            Request::by_id(self, id.as_ref(), ask, |_, key, answer| Ok((key.clone(), answer)));
        let (parent, Answer::HasChildren(incarnation)) = answer.await? else { return Ok(()) };
        let separator = if parent.is_child() { '.' } else { '#' };
        let mut query = by_prefix(Kind::Run, &format!("{}{separator}", parent.id()));
        loop {
            let rows = self.search(&mut query).await?.rows.into_iter();
            let children = rows.filter(|row| row.key.shares_root(&parent));
            let purged =
                join_all(children.map(|row| self.purge_one(row.key, row.incarnation))).await;
            purged.into_iter().collect::<Result<()>>()?;
            if query.after.is_none() {
                return self.purge_one(parent, incarnation).await;
            }
        }
    }

    async fn purge_one(&self, run: Key, only: Incarnation) -> Result<()> {
        let purged = Request::new(
            self,
            Ok((run, Ask::Purge { only: Some(only), is_childless: true })),
            accepted,
        )
        .await;
        purged
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    /// Writes a checkpoint now, and lets the log before it go. The engine does this by itself too.
    pub async fn checkpoint(&self) -> Result<()> {
        self.command(|reply| Input::Checkpoint { reply }).await.map(drop)
    }

    /// Copies the store into a new or empty directory, while runs go on.
    ///
    /// The copy is a store as of one moment, and holds everything answered before this call.
    pub async fn backup(&self, to: impl AsRef<Path>) -> Result<()> {
        let (to, identity) = (to.as_ref().to_owned(), self.0.identity.clone());
        self.checkpoint().await?;
        let store = self.0.running.store();
        let copy = move || {
            create_copy(identity, &to, |copy| {
                offline::copy_checkpoint(&*store, copy, &mut |_| {}).map(drop)
            })
        };
        self.0.runtime.spawn_blocking(copy).await?
    }
}

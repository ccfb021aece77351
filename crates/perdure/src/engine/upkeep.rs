//! Purging, checkpoints and backups, while the engine runs.

use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use perdure_core::{Incarnation, Key};
use perdure_engine::{Answer, Ask, Input, offline};

use crate::offline::create_copy;
use crate::{Engine, Error, ErrorKind, Result};

const PURGES_AT_ONCE: usize = 256;

type Identified = (Key, Incarnation);

impl Engine {
    /// Removes a finished run, with the children that are named after it, and frees its space.
    /// Its id can then be started afresh. If this is interrupted, call it again.
    pub async fn purge(&self, id: impl AsRef<str>) -> Result<()> {
        let ask = || Ask::Purge { only: None, is_childless: false };
        let (root, Answer::Children { of, mut children }) =
            self.ask_by_id(id.as_ref(), ask).await?
        else {
            return Ok(());
        };
        // Each level of parents waits until everything below it is gone.
        let mut levels = vec![vec![(root, of)]];
        while !children.is_empty() {
            let (parents, below): (_, Vec<_>) =
                self.purge_each(children, false).await?.into_iter().unzip();
            levels.push(parents);
            children = below.concat();
        }
        while let Some(parents) = levels.pop() {
            self.purge_each(parents, true).await?;
        }
        Ok(())
    }

    /// Returns the runs that were left because they have children, with those.
    async fn purge_each(
        &self,
        runs: Vec<Identified>,
        is_childless: bool,
    ) -> Result<Vec<(Identified, Vec<Identified>)>> {
        let purge = |(key, incarnation): Identified| async move {
            match self.ask(&key, Ask::Purge { only: Some(incarnation), is_childless }).await {
                Ok(Answer::Children { of, children }) => Ok(Some(((key, of), children))),
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => Ok(None),
            }
        };
        let answers = stream::iter(runs).map(purge).buffer_unordered(PURGES_AT_ONCE);
        answers.try_filter_map(futures_util::future::ok).try_collect().await
    }

    /// Writes a checkpoint now, and lets the log before it go. The engine does this by itself too.
    pub async fn checkpoint(&self) -> Result<()> {
        let answer = self.send(|reply| Input::Checkpoint { reply }).await;
        answer.map(drop).map_err(|refusal| Error::from_refusal(&"", refusal))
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

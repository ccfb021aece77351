//! Purging, checkpoints, backups and figures, while the engine runs.

use std::path::Path;

use futures_util::future::join_all;
use perdure_core::{Entry, Incarnation, Key, Kind, codec};
use perdure_engine::{Answer, Ask, Command, offline};

use super::lists::by_prefix;

use super::{Link, Request, misanswered};
use crate::offline::create_copy;
use crate::{Client, ErrorKind, Result, WorkerStatus};

/// Counts since the engine opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// How many times the log was synced.
    pub commits: u64,
    /// How much was written to the log.
    pub log_bytes: u64,
}

impl Client {
    /// Counts what the engine has done since it opened.
    pub async fn metrics(&self) -> Result<Metrics> {
        let Answer::Committed(commits, log_bytes) = self.command(Command::Committed).await? else {
            return Err(misanswered());
        };
        Ok(Metrics { commits, log_bytes })
    }

    /// The workers that are connected to this namespace, the oldest first.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>> {
        let Answer::Workers(workers) = self.command(Command::Workers(self.space_name())).await?
        else {
            return Err(misanswered());
        };
        Ok(workers)
    }

    /// Removes a finished run, with the children that are named after it, and frees its space.
    /// Its id can then be started afresh. If this is interrupted, call it again.
    pub async fn purge(&self, id: impl AsRef<str>) -> Result<()> {
        // The run is found first, so that it is no error if a purge that was sent twice finds it gone.
        let parent =
            Request::by_id(self, id.as_ref(), Ok(Ask::Status), |_, key, _| Ok(key.clone())).await?;
        let Answer::HasChildren(incarnation) = self.purge_one(parent.clone(), None).await? else {
            return Ok(());
        };
        if parent.is_rooted() {
            return self.purge_calls(parent, incarnation).await;
        }
        let separator = if parent.is_child() { '.' } else { '#' };
        let mut query = by_prefix(Kind::Run, &format!("{}{separator}", parent.id()));
        loop {
            let rows = self.search(&mut query).await?.rows.into_iter();
            let children = rows.filter(|row| row.key.shares_root(&parent));
            let purged =
                join_all(children.map(|row| self.purge_one(row.key, Some(row.incarnation)))).await;
            purged.into_iter().try_for_each(|answer| answer.map(drop))?;
            if query.after.is_none() {
                return self.purge_one(parent, Some(incarnation)).await.map(drop);
            }
        }
    }

    /// A task's children are found in its journal, since their ids could be anyone's. Those that have not
    /// finished, and those with a root of their own, stay.
    async fn purge_calls(&self, root: Key, incarnation: Incarnation) -> Result<()> {
        let (mut parents, mut read, mut from) = (vec![(root.clone(), incarnation)], 0, 0);
        while let Some((parent, _)) = parents.get(read) {
            let ask = Ok((parent.clone(), Ask::Journal { from }));
            let Answer::Journal(page) = Request::new(self, ask, |_, _, answer| Ok(answer)).await?
            else {
                return Err(misanswered());
            };
            let children = codec::sequence(&page.entries).filter_map(|entry| match entry {
                Ok(Entry::Promised(child)) if child.is_own && child.key.shares_root(&root) => {
                    Some(child.key)
                }
                _ => None,
            });
            let purge = async |child: Key| (child.clone(), self.purge_one(child, None).await);
            for (child, purged) in join_all(children.map(purge).collect::<Vec<_>>()).await {
                match purged {
                    Ok(Answer::HasChildren(incarnation)) => parents.push((child, incarnation)),
                    Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
                    _ => {}
                }
            }
            (read, from) = page.next.map_or((read + 1, 0), |next| (read, next));
        }
        for (parent, incarnation) in parents.into_iter().rev() {
            self.purge_one(parent, Some(incarnation)).await?;
        }
        Ok(())
    }

    /// One that is named by its incarnation is taken to have no children left.
    async fn purge_one(&self, run: Key, only: Option<Incarnation>) -> Result<Answer> {
        let ask = Ask::Purge { only, is_childless: only.is_some() };
        let purged = Request::new(self, Ok((run, ask)), |_, _, answer| Ok(answer)).await;
        purged.or_else(|error| {
            if error.kind() == ErrorKind::NotFound { Ok(Answer::Done) } else { Err(error) }
        })
    }

    /// Writes a checkpoint now, and lets the log before it go. The engine does this by itself too.
    pub async fn checkpoint(&self) -> Result<()> {
        self.command(Command::Checkpoint).await.map(drop)
    }

    /// Copies the whole store into a new or empty directory on this machine, while runs go on.
    ///
    /// The copy is a store as of one moment, and holds everything answered before this call.
    pub async fn backup(&self, to: impl AsRef<Path>) -> Result<()> {
        self.backup_with_progress(to, |_| {}).await
    }

    /// The same, and `progress` is given the size of each piece copied.
    pub async fn backup_with_progress(
        &self,
        to: impl AsRef<Path>,
        mut progress: impl FnMut(u64) + Send + 'static,
    ) -> Result<()> {
        let to = to.as_ref().to_owned();
        match &self.0.link {
            Link::Embedded(engine) => {
                self.checkpoint().await?;
                let (store, identity) = (engine.running.store(), engine.identity.clone());
                let copy = move || {
                    create_copy(identity, &to, |copy| {
                        offline::copy_checkpoint(&*store, copy, &mut progress).map(drop)
                    })
                };
                engine.runtime.spawn_blocking(copy).await?
            }
            #[cfg(feature = "remote")]
            Link::Remote(connection) => {
                crate::remote::backup(connection.address(), to, progress).await
            }
        }
    }
}

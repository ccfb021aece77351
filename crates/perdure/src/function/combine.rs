//! Waiting for several futures at once, in ways that replay the same.

use std::pin::pin;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, future};
use perdure_core::Failure;

use crate::{Context, Error, Result};

/// Which of two futures won a [`race`](Context::race), with its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Either<A, B> {
    /// The first.
    Left(A),
    /// The second.
    Right(B),
}

impl Context {
    /// Waits for all of the futures, and returns their outputs in the order given.
    pub fn join_all<I>(
        &self,
        futures: I,
    ) -> impl Future<Output = Vec<<I::Item as Future>::Output>> + use<I>
    where
        I: IntoIterator<Item: Future>,
    {
        future::join_all(futures)
    }

    /// Waits for all of the futures, and returns their values in the order given, or the first
    /// error to arrive. After an error, calls that were already made go on.
    pub fn try_join_all<I, T>(&self, futures: I) -> impl Future<Output = Result<Vec<T>>> + use<I, T>
    where
        I: IntoIterator<Item: Future<Output = Result<T>>>,
    {
        let mut unfinished = numbered(futures);
        async move {
            let mut values: Vec<_> = (0..unfinished.len()).map(|_| None).collect();
            while let Some((index, result)) = unfinished.next().await {
                values[index] = Some(result?);
            }
            Ok(values.into_iter().flatten().collect())
        }
    }

    /// Waits for whichever future finishes first, and cancels the calls that the other still holds.
    /// If both have finished already, `left` wins. Pass `&mut promise` to keep a loser going.
    ///
    /// The error says that this run was itself cancelled, so that is never taken for a timeout.
    pub async fn race<A: Future, B: Future>(
        &self,
        left: A,
        right: B,
    ) -> Result<Either<A::Output, B::Output>> {
        let (mut left, mut right) = (pin!(left.fuse()), pin!(right.fuse()));
        let winner = self.unless_cancelled(future::select(left.as_mut(), right.as_mut())).await;
        let winner = winner.map(|winner| match winner {
            future::Either::Left((output, _)) => Either::Left(output),
            future::Either::Right((output, _)) => Either::Right(output),
        });
        self.cancelling(|| {
            left.set(future::Fuse::terminated());
            right.set(future::Fuse::terminated());
        });
        winner
    }

    /// Like [`race`](Self::race), for any number of futures but none. It returns the winner's index
    /// and output.
    pub async fn race_all<F: Future>(
        &self,
        futures: impl IntoIterator<Item = F>,
    ) -> Result<(usize, F::Output)> {
        let mut runners = numbered(futures);
        let winner = self.unless_cancelled(runners.next()).await;
        self.cancelling(|| drop(runners));
        winner?.ok_or_else(|| Error::invalid("`race_all` was given no futures, so none can win"))
    }

    /// Fails at the end if an await within `future` was told of this run's cancellation.
    async fn unless_cancelled<F: Future + Unpin>(&self, mut future: F) -> Result<F::Output> {
        let (seen, mut was_told) = (|| self.scope.ledger.lock().cancellations_seen, false);
        let watched = future::poll_fn(|task| {
            let (before, poll) = (seen(), future.poll_unpin(task));
            was_told |= seen() != before;
            poll
        });
        let output = watched.await;
        if was_told { Err(Error::from_failure(*Failure::cancelled())) } else { Ok(output) }
    }

    /// Cancels the calls whose promises are dropped meanwhile.
    fn cancelling(&self, drop_losers: impl FnOnce()) {
        let set = |value| self.scope.own_ledger().map(|mut ledger| ledger.cancels_on_drop = value);
        set(true);
        drop_losers();
        set(false);
    }
}

/// Polls only what was woken, so the cost of a wide join grows linearly.
fn numbered<I: IntoIterator<Item: Future>>(
    futures: I,
) -> FuturesUnordered<impl Future<Output = (usize, <I::Item as Future>::Output)> + use<I>> {
    let number = |(index, future): (usize, I::Item)| future.map(move |output| (index, output));
    futures.into_iter().enumerate().map(number).collect()
}

//! Waiting for several futures at once, in ways that replay the same.

use std::pin::{Pin, pin};
use std::task::{self, Poll, ready};

use futures_util::future::{self, Join, Ready};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use perdure_core::Failure;

use crate::{Context, Error, Result};

/// Polls only what was woken, so the cost of a wide join grows linearly.
pub(super) type Numbered<F> = FuturesUnordered<Join<Ready<usize>, F>>;

pub(super) fn number<F: Future>((index, future): (usize, F)) -> Join<Ready<usize>, F> {
    future::join(future::ready(index), future)
}

// These are named types, since an `async fn` would hold on to the iterator's type. The compiler
// then cannot tell that a function is `Send` if the iterator has a closure that takes a reference.

/// Made by [`Context::join_all`].
#[must_use = "the function does not wait unless this is awaited"]
pub struct JoinAll<F: Future> {
    unfinished: Numbered<F>,
    outputs: Vec<Option<F::Output>>,
}

/// Made by [`Context::try_join_all`].
#[must_use = "the function does not wait unless this is awaited"]
pub struct TryJoinAll<F: Future>(JoinAll<F>);

/// Made by [`Context::race_all`].
#[must_use = "the function does not wait unless this is awaited"]
pub struct RaceAll<F: Future> {
    cx: Context,
    runners: Numbered<F>,
    was_told: bool,
}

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
    pub fn join_all<F: Future>(&self, futures: impl IntoIterator<Item = F>) -> JoinAll<F> {
        let unfinished: Numbered<F> = futures.into_iter().enumerate().map(number).collect();
        JoinAll { outputs: (0..unfinished.len()).map(|_| None).collect(), unfinished }
    }

    /// Waits for all of the futures, and returns their values in the order given, or the first
    /// error to arrive. After an error, calls that were already made go on.
    pub fn try_join_all<F, T>(&self, futures: impl IntoIterator<Item = F>) -> TryJoinAll<F>
    where
        F: Future<Output = Result<T>>,
    {
        TryJoinAll(self.join_all(futures))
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
        let (mut either, mut was_told) = (future::select(left.as_mut(), right.as_mut()), false);
        let winner = future::poll_fn(|task| {
            self.unless_cancelled(&mut was_told, || either.poll_unpin(task))
        })
        .await;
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
    pub fn race_all<F: Future>(&self, futures: impl IntoIterator<Item = F>) -> RaceAll<F> {
        RaceAll {
            cx: self.clone(),
            runners: futures.into_iter().enumerate().map(number).collect(),
            was_told: false,
        }
    }

    /// Fails at the end if an await within any of the polls was told of this run's cancellation.
    fn unless_cancelled<T>(
        &self,
        was_told: &mut bool,
        poll: impl FnOnce() -> Poll<T>,
    ) -> Poll<Result<T>> {
        let seen = || self.scope.ledger.lock().cancellations_seen;
        let (before, poll) = (seen(), poll());
        *was_told |= seen() != before;
        poll.map(|output| {
            if *was_told { Err(Error::from_failure(*Failure::cancelled())) } else { Ok(output) }
        })
    }

    /// Cancels the calls whose promises are dropped meanwhile.
    fn cancelling(&self, drop_losers: impl FnOnce()) {
        let set = |value| self.scope.own_ledger().map(|mut ledger| ledger.cancels_on_drop = value);
        set(true);
        drop_losers();
        set(false);
    }
}

/// The outputs are never pinned, and the futures are on the heap.
impl<F: Future> Unpin for JoinAll<F> {}

impl<F: Future> Future for JoinAll<F> {
    type Output = Vec<F::Output>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        while let Some((index, output)) = ready!(self.unfinished.poll_next_unpin(task)) {
            self.outputs[index] = Some(output);
        }
        Poll::Ready(self.outputs.drain(..).flatten().collect())
    }
}

impl<F: Future<Output = Result<T>>, T> Future for TryJoinAll<F> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        while let Some((index, result)) = ready!(self.0.unfinished.poll_next_unpin(task)) {
            self.0.outputs[index] = Some(Ok(result?));
        }
        Poll::Ready(self.0.outputs.drain(..).flatten().collect())
    }
}

impl<F: Future> Future for RaceAll<F> {
    type Output = Result<(usize, F::Output)>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        let Self { cx, runners, was_told } = &mut *self;
        let winner = ready!(cx.unless_cancelled(was_told, || runners.poll_next_unpin(task)));
        cx.cancelling(|| runners.clear());
        Poll::Ready(
            winner?
                .ok_or_else(|| Error::invalid("`race_all` was given no futures, so none can win")),
        )
    }
}

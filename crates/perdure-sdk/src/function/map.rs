//! Many calls, a window of them at a time.

use std::pin::Pin;
use std::task::{self, Poll};

use futures_util::StreamExt;
use perdure_core::Failure;
use serde::{Deserialize, Serialize};

use super::combine::{Numbered, number};
use crate::{Context, Error, Result};

const DEFAULT_WINDOW: usize = 1000;

/// Made by [`Context::map`]. Await it to get each item's result, in the items' order.
#[must_use = "no call is made until this is awaited"]
pub struct Map<I, F, P: Future> {
    cx: Context,
    items: std::iter::Fuse<I>,
    call: F,
    window: usize,
    is_published: bool,
    progress: MapProgress,
    unfinished: Numbered<P>,
    results: Vec<Option<P::Output>>,
}

/// What a [`Map`] publishes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MapProgress {
    /// How many items have finished, with or without an error.
    pub done: u64,
    /// How many of those failed.
    pub failed: u64,
    /// How many there are, if their iterator says.
    pub total: Option<u64>,
}

impl Context {
    /// Calls `call` for each item, with at most a [window](Map::window) of them unfinished. An
    /// item's error stops no other. The outer error says that this run was cancelled.
    pub fn map<I, F, P, T>(&self, items: I, call: F) -> Map<I::IntoIter, F, P>
    where
        I: IntoIterator,
        F: FnMut(I::Item) -> P,
        P: Future<Output = Result<T>>,
    {
        let items = items.into_iter().fuse();
        let (least, most) = items.size_hint();
        let progress = MapProgress {
            total: most.filter(|most| *most == least).map(|total| total as u64),
            ..Default::default()
        };
        let (is_published, unfinished, results) = Default::default();
        Map {
            cx: self.clone(),
            items,
            call,
            window: DEFAULT_WINDOW,
            is_published,
            progress,
            unfinished,
            results,
        }
    }
}

impl<I, F, P: Future> Map<I, F, P> {
    /// Sets how many items are under way at once: 1,000 by default, and at least one. It decides
    /// when calls are made, so it cannot change while runs are part-way through.
    pub fn window(self, items: usize) -> Self {
        Self { window: items.max(1), ..self }
    }

    /// [Publishes](Context::publish) a [`MapProgress`] as items finish.
    pub fn publish_progress(self) -> Self {
        Self { is_published: true, ..self }
    }
}

/// No field is ever pinned: the futures are on the heap.
impl<I, F, P: Future> Unpin for Map<I, F, P> {}

impl<I, F, P, T> Future for Map<I, F, P>
where
    I: Iterator,
    F: FnMut(I::Item) -> P,
    P: Future<Output = Result<T>>,
{
    type Output = Result<Vec<Result<T>>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        let Self { cx, items, call, window, is_published, progress, unfinished, results } =
            &mut *self;
        let cancellations = || cx.scope.ledger.lock().cancellations_seen;
        let (seen, done) = (cancellations(), progress.done);
        let is_new = results.is_empty();
        let poll = loop {
            for item in items.take(*window - unfinished.len()) {
                unfinished.push(number((results.len(), call(item))));
                results.push(None);
            }
            let next = unfinished.poll_next_unpin(task);
            if cancellations() != seen {
                break Poll::Ready(Err(Error::from_failure(*Failure::cancelled())));
            }
            match next {
                Poll::Ready(Some((index, result))) => {
                    progress.done += 1;
                    progress.failed += u64::from(result.is_err());
                    results[index] = Some(result);
                }
                Poll::Ready(None) => {
                    break Poll::Ready(Ok(std::mem::take(results).into_iter().flatten().collect()));
                }
                Poll::Pending => break Poll::Pending,
            }
        };
        if *is_published && (is_new || progress.done > done) {
            cx.publish(*progress);
        }
        poll
    }
}

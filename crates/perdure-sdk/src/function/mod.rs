//! Runs a function: its context, its promises, and the replay of its journal.

mod combine;
mod context;
mod execution;
mod ledger;
mod locks;
mod map;
mod outside;
mod patches;
mod promise;
mod rounds;
mod scope;
mod undo;

use std::pin::Pin;

use perdure_core::Outcome;
use serde::de::DeserializeOwned;

pub use self::combine::{Either, JoinAll, RaceAll, TryJoinAll};
pub use self::context::Context;
pub(crate) use self::execution::Execution;
pub(crate) use self::ledger::is_same_call;
pub use self::locks::{Locking, Locks};
pub use self::map::{Map, MapProgress};
pub use self::promise::Promise;
use crate::definition::Returns;
use crate::json;

/// A function's future, without its types.
pub type Body = Pin<Box<dyn Future<Output = Outcome> + Send>>;

#[doc(hidden)]
pub fn begin<I, F>(
    context: Context,
    input: &[u8],
    function: impl FnOnce(Context, I) -> F,
) -> serde_json::Result<Body>
where
    I: DeserializeOwned,
    F: Future<Output: Returns> + Send + 'static,
{
    let item = context.scope.item;
    let future = function(context, json::decode(input)?);
    Ok(Box::pin(futures_util::FutureExt::map(future, move |result| item.outcome(result))))
}

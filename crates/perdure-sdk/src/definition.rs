//! What the attributes make of a `fn`: its name and its code, with and without its types.

use std::marker::PhantomData;

use perdure_core::{Outcome, Payload};
use perdure_engine::Work;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::function::Body;
use crate::options::Defaults;
use crate::step::Given;
use crate::{Context, Error, Result, json};

/// A `fn` marked [`#[perdure::function]`](crate::function) or [`#[perdure::step]`](crate::step).
/// `Kind` tells which, and is always inferred.
#[diagnostic::on_unimplemented(
    message = "this is not a Perdure function or step",
    label = "expected the name of a `fn` marked `#[perdure::function]` or `#[perdure::step]`",
    note = "pass the name and the input apart: `cx.call(charge, card)`, not `cx.call(charge(card))`"
)]
pub trait Callable<Kind> {
    /// Its one parameter, a tuple of several, or `()` for none.
    type Input: Serialize;
    /// What its `Result` holds.
    type Output: DeserializeOwned;

    #[doc(hidden)]
    fn item(&self) -> &'static Item;
}

/// A `fn` marked [`#[perdure::function]`](crate::function).
#[diagnostic::on_unimplemented(
    message = "only a Perdure function can be started as a run",
    label = "expected the name of a `fn` marked `#[perdure::function]`",
    note = "a step is called from a function, with `cx.call(step, input)`"
)]
pub trait Function: Callable<IsFunction> {}

// With one impl for both kinds, the compiler would blame an unmarked `fn` for its parameters.
macro_rules! callable {
    ($($kind:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<F, I: Serialize, O: DeserializeOwned> Callable<$kind> for F
        where
            F: Fn(UseCxCallOrEngineStart) -> Definition<$kind, I, O>,
        {
            type Input = I;
            type Output = O;

            #[inline]
            fn item(&self) -> &'static Item {
                self(UseCxCallOrEngineStart(())).item
            }
        }
    )*};
}

callable!(IsFunction, IsStep);

#[diagnostic::do_not_recommend]
impl<F: Callable<IsFunction>> Function for F {}

/// The compiler shows this name to whoever calls a function or a step directly.
#[doc(hidden)]
pub struct UseCxCallOrEngineStart(());
#[doc(hidden)]
pub struct IsFunction;
#[doc(hidden)]
pub struct IsStep;

#[doc(hidden)]
pub struct Definition<K, I, O> {
    item: &'static Item,
    types: PhantomData<fn(K, I) -> O>,
}

impl<K, I, O> Definition<K, I, O> {
    pub const fn new(item: &'static Item) -> Self {
        Self { item, types: PhantomData }
    }
}

pub(crate) type CheckInput = fn(&[u8]) -> serde_json::Result<()>;

#[doc(hidden)]
pub struct Item {
    pub name: &'static str,
    pub has_explicit_name: bool,
    /// The file and line.
    pub place: &'static str,
    pub version: u32,
    pub defaults: fn(&mut Defaults),
    pub check_input: CheckInput,
    pub code: Code,
}

#[doc(hidden)]
pub enum Code {
    Function { begin: fn(Context, &[u8]) -> serde_json::Result<Body> },
    Step { speculative: bool, work: fn(Given<'_>) -> Work },
}

impl Item {
    pub(crate) fn word(&self) -> &'static str {
        match self.code {
            Code::Function { .. } => "function",
            Code::Step { .. } => "step",
        }
    }

    pub(crate) fn encode_input(&self, input: &impl Serialize) -> Result<Payload> {
        json::encode(input).map_err(|why| Error::invalid(format_args!("the input of {self} {why}")))
    }

    /// A result that cannot be recorded is a final error: another attempt would give the same.
    pub(crate) fn encode_result(&self, result: impl Returns) -> Result<Payload> {
        json::encode(&result.into_result()?)
            .map_err(|why| Error::invalid(format_args!("the result of {self} {why}")))
    }

    pub(crate) fn outcome(&self, result: impl Returns) -> Outcome {
        self.encode_result(result).map_err(Error::into_failure)
    }
}

impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} `{}`", self.word(), self.name)
    }
}

#[doc(hidden)]
pub fn check_input<I: DeserializeOwned>(input: &[u8]) -> serde_json::Result<()> {
    json::decode::<I>(input).map(drop)
}

#[diagnostic::on_unimplemented(
    message = "a Perdure function or step must return a `Result`",
    label = "write `perdure::Result<{Self}>`"
)]
#[doc(hidden)]
pub trait Returns {
    type Value: Serialize + DeserializeOwned;

    fn into_result(self) -> Result<Self::Value>;
}

impl<T: Serialize + DeserializeOwned, E: Into<Error>> Returns for Result<T, E> {
    type Value = T;

    #[inline]
    fn into_result(self) -> Result<T> {
        self.map_err(Into::into)
    }
}

//! The attributes that mark Perdure's functions, steps and entities. Use them through the `perdure` crate.

mod entity;
mod expand;
mod options;
mod signature;

use proc_macro::TokenStream;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Function,
    Step,
    Entity,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Step => "step",
            Self::Entity => "entity",
        }
    }
}

/// Marks an `async fn` as a durable function: deterministic code that is replayed from its journal.
///
/// Its first parameter is a `Context`, the others are its input, and it returns a `Result`.
///
/// | option | meaning |
/// |---|---|
/// | `name = "…"` | the recorded name, which otherwise is the function's own |
/// | `version = 2` | several versions of a name can be registered together; the default is 1 |
/// | `limit = Limit::new()…` | how many of its runs may be under way, or begin in a period |
#[proc_macro_attribute]
pub fn function(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::expand(Kind::Function, options.into(), item.into()).into()
}

/// Marks a `fn` as a step: code that touches the world, and whose result is recorded.
///
/// An `async fn` runs on the application's runtime, and a plain `fn` on a thread where it may
/// block. It may take a `StepContext` first. The other parameters are its input, and it returns a
/// `Result`.
///
/// | option | meaning |
/// |---|---|
/// | `name = "…"` | the recorded name, which otherwise is the step's own |
/// | `retry = Retry::attempts(3)` | the retry policy of calls that set none |
/// | `timeout`, `attempt_timeout`, `heartbeat_timeout` | each `= Duration`, as on a `Promise` |
/// | `limit = Limit::new()…` | how many attempts may be under way, or begin in a period |
/// | `at_most_once` | after a crash, the caller hears that the outcome is unknown |
/// | `speculative` | the step changes nothing outside, so it may start ahead of the log |
#[proc_macro_attribute]
pub fn step(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::expand(Kind::Step, options.into(), item.into()).into()
}

/// Marks the `impl` block of a struct as an entity's operations. The struct is the state, and
/// derives `Default`, `Serialize` and `Deserialize`.
///
/// Each method that takes `&self` or `&mut self` is an operation. It may take `&mut EntityContext`
/// next, the other parameters are its input, and it returns a value or a `Result`. Like a function,
/// it must not touch the world. Helpers go in another block.
///
/// For a struct `Account`, this adds `Account::entity(key)`. That returns an `AccountRef`, whose
/// methods of the same names make operations. `name = "…"` sets the recorded name of the type.
#[proc_macro_attribute]
pub fn entity(options: TokenStream, item: TokenStream) -> TokenStream {
    entity::expand(options.into(), item.into()).into()
}

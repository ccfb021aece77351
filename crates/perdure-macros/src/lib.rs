//! The attributes that mark Perdure's functions and steps. Use them through the `perdure` crate.

mod expand;
mod options;
mod signature;

use proc_macro::TokenStream;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Function,
    Step,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Step => "step",
        }
    }
}

/// Marks an `async fn` as a durable function: deterministic code that is replayed from its journal.
///
/// Its first parameter is a `Context`, the others are its input, and it returns a `Result`.
/// `name = "…"` sets the recorded name, which otherwise is the function's own.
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
/// | `speculative` | the step changes nothing outside, so it may start ahead of the log |
#[proc_macro_attribute]
pub fn step(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::expand(Kind::Step, options.into(), item.into()).into()
}

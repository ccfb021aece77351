#![allow(unused)]
use perdure::{Context, Result, StepContext};

#[perdure::function]
fn not_async(cx: Context) -> Result<()> { //~ must be an `async fn`
    Ok(())
}

#[perdure::function]
async fn no_context(n: u64) -> Result<()> { //~ first parameter must be `cx: Context`
    Ok(())
}

#[perdure::function]
async fn borrowed_context(cx: &Context) -> Result<()> { //~ by value
    Ok(())
}

#[perdure::step]
async fn wrong_context(cx: Context) -> Result<()> { //~ a step takes a `StepContext`
    Ok(())
}

#[perdure::step]
async fn late_context(n: u64, cx: StepContext) -> Result<()> { //~ must be the first parameter
    Ok(())
}

#[perdure::step]
async fn borrowed(name: &str) -> Result<()> { //~ must be owned
    Ok(())
}

#[perdure::step]
async fn generic<T>(value: T) -> Result<()> { //~ cannot be generic
    Ok(())
}

#[perdure::step]
async fn returns_nothing() {} //~ must return a `Result`

#[perdure::step]
struct NotAFn; //~ goes on a `fn`

struct Service;

impl Service {
    #[perdure::step]
    async fn method(&self) -> Result<()> { //~ cannot take `self`
        Ok(())
    }
}

#[perdure::step(retries = 3)] //~ the options of `#[perdure::step]` are: name, retry, timeout
async fn unknown_option() -> Result<()> {
    Ok(())
}

#[perdure::function(speculative)] //~ the options of `#[perdure::function]` are: name, version, limit
async fn option_of_steps(cx: Context) -> Result<()> {
    Ok(())
}

#[perdure::step(name = "a", name = "b")] //~ given twice
async fn repeated_option() -> Result<()> {
    Ok(())
}

#[perdure::step(at_most_once, speculative)] //~ any number of times
async fn opposed_options() -> Result<()> {
    Ok(())
}

#[perdure::step(timeout = 30)] //~ expected `Duration`
async fn bare_number() -> Result<()> {
    Ok(())
}

#[perdure::step(speculative)]
async fn keyed(cx: StepContext) -> Result<String> {
    Ok(cx.idempotency_key()) //~ no idempotency key
}

fn main() {}

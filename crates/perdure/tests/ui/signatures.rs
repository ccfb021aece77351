#![allow(unused)]
use perdure::{Context, Result, StepContext};

#[perdure::function]
fn not_async(cx: Context) -> Result<()> {
    Ok(())
}

#[perdure::function]
async fn no_context(n: u64) -> Result<()> {
    Ok(())
}

#[perdure::function]
async fn borrowed_context(cx: &Context) -> Result<()> {
    Ok(())
}

#[perdure::step]
async fn wrong_context(cx: Context) -> Result<()> {
    Ok(())
}

#[perdure::step]
async fn late_context(n: u64, cx: StepContext) -> Result<()> {
    Ok(())
}

#[perdure::step]
async fn borrowed(name: &str) -> Result<()> {
    Ok(())
}

#[perdure::step]
async fn generic<T>(value: T) -> Result<()> {
    Ok(())
}

#[perdure::step]
async fn returns_nothing() {}

#[perdure::step]
struct NotAFn;

struct Service;

impl Service {
    #[perdure::step]
    async fn method(&self) -> Result<()> {
        Ok(())
    }
}

#[perdure::step(retries = 3)]
async fn unknown_option() -> Result<()> {
    Ok(())
}

#[perdure::function(speculative)]
async fn option_of_steps(cx: Context) -> Result<()> {
    Ok(())
}

#[perdure::step(speculative)]
async fn keyed(cx: StepContext) -> Result<String> {
    Ok(cx.idempotency_key())
}

fn main() {}

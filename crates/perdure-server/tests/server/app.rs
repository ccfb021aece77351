//! The application that the tests serve.

use perdure::{Context, Engine, EngineBuilder, Error, Result};
use serde::{Deserialize, Serialize};

pub fn builder() -> EngineBuilder {
    Engine::builder()
        .register(double)
        .register(twice)
        .register(refuse)
        .register(collect)
        .register(approve)
        .register(hooked)
        .register(broken)
        .entity::<Counter>()
}

#[perdure::step]
pub async fn double(number: u64) -> Result<u64> {
    Ok(number.wrapping_mul(2))
}

#[perdure::function]
pub async fn twice(cx: Context, number: u64) -> Result<u64> {
    cx.call(double, number).await
}

#[perdure::function]
async fn refuse(_: Context, code: u64) -> Result<()> {
    Err(Error::new_final(code))
}

/// Returns the numbers that it was sent before a zero.
#[perdure::function]
pub async fn collect(cx: Context) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    while let number @ 1.. = cx.signal("number").await? {
        numbers.push(number);
        cx.publish(numbers.len());
    }
    Ok(numbers)
}

#[perdure::function]
async fn approve(cx: Context) -> Result<bool> {
    cx.promise("approval").await
}

/// Publishes the URLs of two webhooks.
#[perdure::function]
pub async fn hooked(cx: Context) -> Result<(u64, u64)> {
    let (first, second) = (cx.webhook().await?, cx.webhook().await?);
    cx.publish([&first.url, &second.url]);
    Ok((first.promise.await?, second.promise.await?))
}

#[perdure::function]
async fn broken(_: Context) -> Result<()> {
    panic!("on purpose")
}

#[derive(Default, Serialize, Deserialize)]
pub struct Counter {
    count: u64,
}

#[perdure::entity]
impl Counter {
    pub fn add(&mut self, amount: u64) -> Result<u64> {
        self.count = self.count.checked_add(amount).ok_or("it would overflow")?;
        Ok(self.count)
    }
}

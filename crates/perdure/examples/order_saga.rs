//! An order saga: reserve the stock, charge the card, wait for approval, and ship. If the order is
//! rejected or nobody answers in time, what was done is undone, the latest first.
//!
//! Run `cargo run --example order_saga -- ./data`, kill it part-way, and run it again.

use std::time::Duration;

use perdure::{Context, Engine, Result, StepContext};
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    item: String,
    cents: u64,
}

#[perdure::function]
async fn place_order(cx: Context, order: Order, patience: Duration) -> Result<String> {
    cx.call(reserve, order.item.clone()).undo(release, order.item.clone()).await?;
    cx.call(charge, order.cents).undo(refund, order.cents).await?;
    // A rejection or the timeout is an error here, and the function's error runs the undos.
    let approver: String = cx.promise("approval").timeout(patience).await?;
    cx.call(ship, order.item).await?;
    Ok(format!("approved by {approver}"))
}

// These steps only print. Real ones would send `cx.idempotency_key()` to the service that they call.

#[perdure::step]
async fn reserve(cx: StepContext, item: String) -> Result<()> {
    println!("{}: reserve {item}", cx.run_id());
    Ok(())
}

#[perdure::step]
async fn release(cx: StepContext, item: String) -> Result<()> {
    println!("{}: release {item}", cx.run_id());
    Ok(())
}

#[perdure::step]
async fn charge(cx: StepContext, cents: u64) -> Result<()> {
    println!("{}: charge {cents}", cx.run_id());
    Ok(())
}

#[perdure::step]
async fn refund(cx: StepContext, cents: u64) -> Result<()> {
    println!("{}: refund {cents}", cx.run_id());
    Ok(())
}

#[perdure::step]
async fn ship(cx: StepContext, item: String) -> Result<()> {
    println!("{}: ship {item}", cx.run_id());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = std::env::args_os().nth(1).unwrap_or("data".into());
    let engine = Engine::builder()
        .register(place_order)
        .register(reserve)
        .register(release)
        .register(charge)
        .register(refund)
        .register(ship)
        .open(directory)
        .await?;
    let order = |item: &str, cents| Order { item: item.into(), cents };

    // With a request id, an answer can be given again after a crash, and acts once.
    let approved = engine.start("order-1", place_order, (order("lamp", 4_000), DAY)).await?;
    approved.resolve("approval", "Ada").request_id("answer").await?;
    println!("order-1 completed: {}", approved.result().await?);

    let rejected = engine.start("order-2", place_order, (order("piano", 900_000), DAY)).await?;
    rejected.reject("approval", "over budget").request_id("answer").await?;
    let error = rejected.result().await.expect_err("it was rejected");
    println!("order-2 failed: {error}");

    let forgotten =
        engine.run("order-3", place_order, (order("desk", 25_000), Duration::from_secs(2)));
    let error = forgotten.await.expect_err("nobody answered");
    println!("order-3 failed: {error}");

    engine.shutdown().await
}

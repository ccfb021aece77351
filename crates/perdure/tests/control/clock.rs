//! For tests that skip time. The clock also goes at its usual pace, so they count in minutes.

use std::time::{Duration, SystemTime};

use perdure::{Client, Context, EngineBuilder, Result, RunState};

use crate::support::TestEngine;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(60 * 60);
pub const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub fn skipping(builder: EngineBuilder) -> TestEngine {
    TestEngine::open(builder.register(nap)).unwrap()
}

/// Waits until the engine has done all that is due.
pub async fn settle(engine: &TestEngine) {
    engine.advance(Duration::ZERO).await.unwrap();
}

pub async fn state(engine: &Client, id: &str) -> RunState {
    engine.status(id).await.unwrap().state
}

/// To the nearest hour.
#[track_caller]
pub fn hours(from: SystemTime, to: SystemTime) -> u64 {
    (to + HOUR / 2).duration_since(from).unwrap().as_secs() / HOUR.as_secs()
}

/// Returns when it began.
#[perdure::function]
pub async fn nap(cx: Context, length: Duration) -> Result<SystemTime> {
    let began = cx.now();
    cx.sleep(length).await?;
    Ok(began)
}

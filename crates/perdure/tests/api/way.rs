//! The behaviour suite's engine, in the test's own process. `remote/way.rs` is its other form.

use std::path::Path;

pub use perdure::Engine as Opened;
use perdure::EngineBuilder;
pub use perdure::testing::TestEngine;

pub const IS_REMOTE: bool = false;

pub async fn open_in(directory: &Path, builder: EngineBuilder) -> Opened {
    builder.open(directory).await.unwrap()
}

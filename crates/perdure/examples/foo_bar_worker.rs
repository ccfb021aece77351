//! `foo` on one worker and `bar` on another. In four terminals:
//!
//! ```sh
//! perdure serve
//! cargo run --features remote --example foo_bar_worker -- foo
//! cargo run --features remote --example foo_bar_worker -- bar
//! perdure start foo --input 10 --wait
//! ```
//!
//! Kill any of the first three part-way, and start it again.
#![allow(clippy::disallowed_names)]

#[path = "foo_bar/functions.rs"]
mod functions;

use perdure::{Result, Worker};

use self::functions::{bar, foo, say};

#[tokio::main]
async fn main() -> Result<()> {
    let builder = match std::env::args().nth(1).as_deref() {
        Some("foo") => Worker::builder().register(foo),
        Some("bar") => Worker::builder().register(bar).register(say),
        _ => return Err("say which worker this is: foo or bar".into()),
    };
    let url = std::env::var("PERDURE_URL").unwrap_or("http://127.0.0.1:8001".into());
    builder.connect(url).await?.run().await
}

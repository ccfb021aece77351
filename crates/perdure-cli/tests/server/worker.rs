//! A worker is this program again, told to run only the test below.

use std::path::Path;

use perdure::{Result, Worker};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::app;
use crate::foo_bar::{bar, foo, say};
use crate::process::Call;

pub const READY: &str = "the worker is ready";

/// The workers `foo` and `bar` have those functions, and any other has the [`app`].
pub fn call(directory: &Path, url: &str, name: &str) -> Call {
    Call::of(std::env::current_exe().unwrap(), directory)
        .words("--exact worker::works_if_it_is_a_child --nocapture")
        .env("PERDURE_TEST_WORKER", name)
        .env("PERDURE_URL", url)
}

#[tokio::test(flavor = "multi_thread")]
async fn works_if_it_is_a_child() -> Result<()> {
    let variable = |name| std::env::var(name).ok();
    let Some(name) = variable("PERDURE_TEST_WORKER") else { return Ok(()) };
    // Some abort on purpose.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // A worker tries for ever, so it would outlive a test that was killed.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(1)
    });
    let builder = match &*name {
        "foo" => Worker::builder().register(foo),
        "bar" => Worker::builder().register(bar).register(say),
        _ => app::builder(),
    };
    let mut connect = builder.name(name).connect(variable("PERDURE_URL").unwrap());
    if let Some((token, pem)) = variable("PERDURE_TOKEN").zip(variable("PERDURE_TEST_AUTHORITY")) {
        connect = connect.token(token).ca_certificate(pem);
    }
    let worker = connect.await?;
    // It is ready once `run` listens for signals.
    tokio::join!(biased; worker.run(), async { println!("{READY}") }).0
}

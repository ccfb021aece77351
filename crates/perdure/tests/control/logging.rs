//! What functions log through `tracing`.

use std::fmt::Debug;

use perdure::testing::check_determinism;
use perdure::{Context, Result};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::support::*;
use crate::with;

/// Notes what this file logs.
impl Subscriber for Outside {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == module_path!()
    }
    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn Debug| self.note(format!("{value:?}")));
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[perdure::function(name = "order")]
async fn terse(cx: Context) -> Result<()> {
    cx.call(echo, 0).await?;
    cx.promise("go").await
}

#[perdure::function(name = "order")]
async fn talkative(cx: Context) -> Result<()> {
    tracing::info!("{} began", cx.id());
    cx.call(echo, 0).await?;
    tracing::info!("{} called", cx.id());
    if cx.id() != "checked" {
        cx.promise::<()>("go").await?;
    }
    tracing::info!("{} ended", cx.id());
    Ok(())
}

/// One test, since a process has one subscriber.
#[tokio::test]
async fn each_line_is_logged_once_even_if_a_replay_reached_it_first() {
    let world = World::new();
    tracing::subscriber::set_global_default(world.outside.clone()).unwrap();
    for (id, builder) in [("old", with!(terse)), ("new", with!(talkative))] {
        let engine = world.open(builder).await;
        engine.start_by_name::<()>(id, "order", ()).await.unwrap();
        until("two calls", async || engine.status(id).await.unwrap().calls == 2).await;
        drop(engine);
        let engine = world.open(with!(talkative)).await;
        engine.resolve(id, "go", ()).await.unwrap();
        engine.run(id, talkative, ()).await.unwrap();
    }
    check_determinism(with!(talkative, echo), talkative, ()).await.unwrap();
    let (lines, checked) = (world.notes(), ["checked began", "checked called", "checked ended"]);
    assert_eq!(lines[..4], ["old ended", "new began", "new called", "new ended"]);
    assert_eq!(lines[4..], checked);
}

//! An endless run that must get numbered signals once each and in order, whatever it does between.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use perdure::{Context, Either, ErrorKind, Result};

pub const LISTENER: &str = "listener";
pub const NUMBERS: &str = "numbers";

/// It publishes how many it has had.
#[perdure::function]
pub async fn listener(cx: Context, next: u64) -> Result<()> {
    let rounds = cx.repeat(next, async |next: u64| {
        let number = receive(&cx).await?;
        assert_eq!(number, next, "a signal was lost, repeated or overtaken");
        cx.publish(next + 1);
        Ok(if cx.random().is_multiple_of(4) { Break(next + 1) } else { Continue(next + 1) })
    });
    let next = rounds.await?;
    // This may be given a signal, which must be carried over.
    let _unread = cx.signal::<u64>(NUMBERS);
    cx.sleep(Duration::from_millis(cx.random() % 3)).await?;
    cx.continue_as_new(listener, next).await
}

async fn receive(cx: &Context) -> Result<u64> {
    let pause = Duration::from_millis(cx.random() % 3);
    if let Either::Right(number) = cx.race(cx.sleep(pause), cx.signal(NUMBERS)).await? {
        return number;
    }
    match cx.signal(NUMBERS).timeout(pause).await {
        Err(error) if error.kind() == ErrorKind::TimedOut => cx.signal(NUMBERS).await,
        number => number,
    }
}

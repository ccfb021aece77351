//! Which of the code each process has.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use perdure::{Engine, EngineBuilder, Limit};
use perdure_engine::{Host, Settings};

use super::durable::{child, effect, few, hang, pure, root, scarce, stall};
use super::entities::{nothing, nothing_sooner, transfer};
use super::listener::listener;
use super::plan::{bridge, echo};
use super::{Account, Diary, Outside, Tally};

/// How many may run at once, of the function `few` and of the step `scarce`.
pub const PERMITS: u32 = 2;

/// A limit comes with its code, so a caller that lacks the one does not know of the other.
const PARTS: [fn(EngineBuilder) -> EngineBuilder; 13] = [
    |code| code.register(effect).register(echo).register(bridge),
    |code| code.register(root),
    |code| code.register(child),
    |code| code.register(few).limit(few, Limit::new().concurrency(PERMITS).tenant_concurrency(1)),
    |code| code.register(pure).register(hang),
    |code| code.register(stall),
    |code| {
        let limit = Limit::new().concurrency(PERMITS).tenant_rate(1, Duration::from_millis(3));
        code.register(scarce).limit(scarce, limit)
    },
    |code| code.register(transfer),
    |code| code.register(nothing),
    |code| code.register(nothing_sooner),
    |code| code.register(listener),
    |code| code.entity::<Account>(),
    |code| code.entity::<Diary>().entity::<Tally>(),
];

/// A bit for each part.
#[derive(Clone, Copy)]
pub struct Share(u16);

impl Share {
    const ALL: Self = Self(u16::MAX);

    /// The server's share, and each worker's. Between them they have everything.
    pub fn deal(random: &mut Rng) -> (Self, Vec<Self>) {
        if random.u8(..5) >= 2 {
            return (Self::ALL, Vec::new());
        }
        let server = if random.u8(..3) == 0 { random.u16(..) } else { 0 };
        let mut workers: Vec<Self> = (0..random.u8(1..=3))
            .map(|_| if random.bool() { Self::ALL } else { Self(random.u16(..)) })
            .collect();
        // The first is always in the group, so it needs the code that may ask for that.
        workers[0].0 |= 1 | !workers.iter().fold(server, |dealt, share| dealt | share.0);
        (Self(server), workers)
    }
}

/// With `is_partial`, it takes the code that it lacks to be elsewhere.
pub fn host(
    outside: Arc<Mutex<Outside>>,
    share: Share,
    is_partial: bool,
) -> (Arc<dyn Host>, Settings) {
    let builder = Engine::builder().state(outside);
    let builder = if is_partial { builder.accept_workers() } else { builder };
    let parts = PARTS.iter().enumerate().filter(|(at, _)| share.0 >> at & 1 == 1);
    parts.fold(builder, |builder, (_, add)| add(builder)).into_host().expect("the names differ")
}

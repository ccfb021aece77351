//! For testing your own functions: an engine in memory that skips time.
//!
//! ```
//! # use std::time::Duration;
//! use perdure::testing::TestEngine;
//! use perdure::{Context, Engine, Result};
//!
//! #[perdure::function]
//! async fn wait_a_month(cx: Context) -> Result<()> {
//!     cx.sleep(Duration::from_secs(30 * 24 * 60 * 60)).await
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let engine = TestEngine::open(Engine::builder().register(wait_a_month))?;
//! engine.run("month", wait_a_month, ()).await // takes milliseconds
//! # }
//! ```

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use perdure_core::{Delivery, Entry, Kind, Millis, json};
use perdure_engine::{
    Activation, Attempt, Coroutine, Host, Input, Mailbox, Produced, Progressed, Settings, Shift,
    Work, quietly,
};
use perdure_storage::Identity;
use perdure_storage::memory::Memory;

use crate::registry::{LocalHost, Registry};
use crate::time::{epoch_millis, millis};
use crate::{Engine, EngineBuilder, Error, Function, Result};

const PUBLIC_URL: &str = "http://perdure.test";

/// An [`Engine`] that keeps everything in memory, with a clock of its own.
///
/// While a client waits for a run or an entity, and no step is running, the clock jumps to the next
/// timer. Otherwise it goes at the usual pace, so a test can signal a run before its timeout.
///
/// No time is skipped while a step runs, so one that hangs holds the clock. The timeouts of attempts,
/// and the checkpoints that retention waits for, take real time.
pub struct TestEngine {
    engine: Engine,
    memory: Memory,
    registry: Arc<Registry>,
    settings: Settings,
    partitions: u16,
}

impl TestEngine {
    /// Opens an empty engine. Steps run on the tokio runtime that this is called on.
    pub fn open(builder: EngineBuilder) -> Result<Self> {
        Self::open_with(builder, false)
    }

    /// The same, and it crashes each function before every turn. Two copies replay the journal and
    /// take the turn, and the run parks with the reason if either strays or they differ.
    pub fn open_checking(builder: EngineBuilder) -> Result<Self> {
        Self::open_with(builder, true)
    }

    fn open_with(builder: EngineBuilder, replays_always: bool) -> Result<Self> {
        let partitions = builder.partition_count();
        let (registry, settings) = builder.build()?;
        registry.public_url.suggest(PUBLIC_URL);
        let (memory, settings) =
            (Memory::default(), Settings { replays_always, skips_time: true, ..settings });
        let engine = start(&memory, &registry, settings.clone(), partitions)?;
        Ok(Self { engine, memory, registry, settings, partitions })
    }

    /// Lets time pass, with timers firing in order. It returns once all that was due is done.
    pub async fn advance(&self, duration: Duration) -> Result<()> {
        self.shift(Shift::Pass(millis(duration))).await
    }

    /// Sets the clock, forwards or back, as someone might set a machine's.
    pub async fn set_clock(&self, time: SystemTime) -> Result<()> {
        self.shift(Shift::JumpTo(epoch_millis(time))).await
    }

    async fn shift(&self, shift: Shift) -> Result<()> {
        self.engine.exchange(|reply| Input::Shift { shift, reply }).await.map(drop)
    }

    /// Stops the engine, dropping the steps that are running, and opens it again after `downtime`.
    /// Clones and handles of the old engine stay closed.
    pub fn restart(&mut self, downtime: Duration) -> Result<()> {
        let [ours, real] =
            [self.engine.now(), SystemTime::now()].map(|time| epoch_millis(time) as i64);
        self.engine.embedded().running.stop();
        let settings = Settings {
            clock_offset: ours - real + millis(downtime) as i64,
            ..self.settings.clone()
        };
        self.engine = start(&self.memory, &self.registry, settings, self.partitions)?;
        Ok(())
    }

    /// Restarts with the code and the limits of `builder`, as a deploy would.
    pub fn deploy(&mut self, builder: EngineBuilder) -> Result<()> {
        let (registry, settings) = builder.build()?;
        registry.public_url.suggest(PUBLIC_URL);
        (self.registry, self.settings.skills) = (registry, settings.skills);
        self.restart(Duration::ZERO)
    }
}

impl Deref for TestEngine {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

/// Runs `function` to its end on [`TestEngine::open_checking`], and returns its result. If it is not
/// deterministic, the error says at which call.
pub async fn check_determinism<F: Function>(
    builder: EngineBuilder,
    function: F,
    input: F::Input,
) -> Result<F::Output> {
    TestEngine::open_checking(builder)?.run("checked", function, input).await
}

impl EngineBuilder {
    /// For `perdure serve --testing`. Its clock can be set, and skips no time by itself.
    #[doc(hidden)]
    pub fn open_in_memory(self) -> Result<Engine> {
        let partitions = self.partition_count();
        let (registry, settings) = self.build()?;
        start(&Memory::default(), &registry, settings, partitions)
    }
}

fn start(
    memory: &Memory,
    registry: &Arc<Registry>,
    settings: Settings,
    partitions: u16,
) -> Result<Engine> {
    let settings = Settings { has_own_clock: true, ..settings };
    let storage = memory.storage(Identity { fingerprint: 0, partitions, world: None });

    let host = LocalHost(registry.clone());
    let host: Arc<dyn Host> =
        if settings.replays_always { Arc::new(Twice(host)) } else { Arc::new(host) };
    let runtime = tokio::runtime::Handle::try_current()
        .map_err(|_| Error::invalid("an engine must be opened on a tokio runtime"))?;
    Engine::begin(storage, settings, registry.clone(), host, runtime)
}

struct Twice(LocalHost);

impl Host for Twice {
    fn begin(&self, run: Activation, mailbox: &Mailbox) -> Result<Box<dyn Coroutine>, String> {
        if run.key.kind() != Kind::Run {
            return self.0.begin(run, mailbox);
        }
        Ok(Box::new(Twins([self.0.begin(run.clone(), mailbox)?, self.0.begin(run, mailbox)?])))
    }

    fn attempt(&self, attempt: &Attempt, mailbox: &Mailbox) -> Result<Work, String> {
        self.0.attempt(attempt, mailbox)
    }
}

struct Twins([Box<dyn Coroutine>; 2]);

impl Coroutine for Twins {
    fn replay(&mut self, entry: Entry) -> Result<(), String> {
        self.0.iter_mut().try_for_each(|twin| twin.replay(entry.clone()))
    }

    fn turn(
        &mut self,
        now: Millis,
        deliveries: &mut dyn Iterator<Item = Delivery>,
    ) -> Result<Produced, String> {
        let mut taken = Vec::new();
        let first = self.0[0]
            .turn(now, &mut deliveries.inspect(|delivery| taken.push(delivery.clone())))?;
        match (&first, &quietly(|| self.0[1].turn(now, &mut taken.into_iter()))?) {
            (Produced::Function(a), Produced::Function(b)) => difference(a, b).map_or(Ok(first), |(a, b)| {
                Err(format!("it is not deterministic: from the same journal, one copy went on with {a}, and another with {b}"))
            }),
            _ => Ok(first),
        }
    }

    fn memory(&self) -> usize {
        self.0.iter().map(|twin| twin.memory()).sum()
    }
}

fn difference(a: &Progressed, b: &Progressed) -> Option<(String, String)> {
    let call = |turn: &Progressed, at: usize| {
        turn.calls.get(at).map_or("no further call".into(), ToString::to_string)
    };
    let differs = |at: &usize| match (a.calls.get(*at), b.calls.get(*at)) {
        (Some(x), Some(y)) => !crate::function::is_same_call(x, y, json::same),
        _ => true,
    };
    if let Some(at) = (0..a.calls.len().max(b.calls.len())).find(differs) {
        return Some((call(a, at), call(b, at)));
    }
    let result = |turn: &Progressed| match &turn.returned {
        Some(Ok(value)) => format!("the result {value}"),
        Some(Err(failure)) => format!("the error {:?}", failure.message),
        None => format!("a wait, and the cancellation of the calls {:?}", turn.cancels),
    };
    let is_same = match (&a.returned, &b.returned) {
        (Some(Ok(x)), Some(Ok(y))) => json::same(x, y),
        (x, y) => x == y && a.cancels == b.cancels,
    };
    (!is_same).then(|| (result(a), result(b)))
}

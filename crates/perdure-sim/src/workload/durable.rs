//! Runs a program through the public API, as a user's code would.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use perdure::{Context, Error, ErrorKind, Promise, Result, Retry, StepContext};
use perdure_core::codec::LARGE_BYTES;

use super::entities::{transfer, write_diary};
use super::{Finish, LISTENER, Manner, Node, Outside, Place, Program, Step, Trace};

pub const GLITCH: &str = "a planned glitch";
pub const GROUP: &str = "chosen";
pub const PROMISE: &str = "approval";

thread_local! {
    static IS_BROKEN: Cell<bool> = const { Cell::new(false) };
}

/// Stands in for deploying other code.
pub fn set_broken(is_broken: bool) {
    IS_BROKEN.set(is_broken);
}

pub(super) fn is_broken() -> bool {
    IS_BROKEN.get()
}

#[perdure::function]
pub async fn root(cx: Context, program: Program) -> Result<Finish> {
    let start = Place { label: cx.random(), causes: 0 };
    let trace = run(&cx, &program.tree(), start).await?;
    let padding = " ".repeat(if start.label.is_multiple_of(200) { LARGE_BYTES } else { 0 });
    Ok(Finish { start, trace, padding })
}

#[perdure::function]
pub async fn child(
    cx: Context,
    body: Node,
    place: Place,
    fails: bool,
    continues: bool,
) -> Result<Trace> {
    if continues {
        drop(call(&cx, Step::default(), place.branch(usize::MAX - 1)));
        return cx.continue_as_new(child, (body, place, fails, false)).await;
    }
    cx.undo(effect, (Step::default(), place.branch(usize::MAX - 2)))?;
    match run(&cx, &body, place).await {
        Ok(trace) if fails => Err(Error::new_final(trace)),
        Err(error) if error.kind() == ErrorKind::Cancelled => {
            call(&cx, Step::default(), place.branch(usize::MAX)).await?;
            Err(error)
        }
        result => result,
    }
}

#[perdure::function]
pub async fn few(cx: Context, step: Step, place: Place) -> Result<Trace> {
    run(&cx, &Node::Step(step), place).await
}

/// For a call whose result depends on the timing.
fn whatever<T>(result: Result<T>) -> Result<Trace> {
    match result {
        Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
        _ => Ok(Trace::Value(0)),
    }
}

fn run<'a>(cx: &'a Context, node: &'a Node, place: Place) -> BoxFuture<'a, Result<Trace>> {
    let each = move |nodes: &'a [Node]| {
        nodes
            .iter()
            .enumerate()
            .map(move |(at, node)| run(cx, node, place.branch(at)))
            .collect::<Vec<_>>()
    };
    Box::pin(async move {
        Ok(match node {
            Node::Step(step) => match call(cx, *step, place).await {
                Ok((token, _)) => Trace::Value(token),
                Err(error) if error.kind() != ErrorKind::Cancelled => {
                    Trace::Error(error.to_string())
                }
                Err(error) => return Err(error),
            },
            Node::Forgotten(step) => {
                drop(call(cx, *step, place));
                Trace::Value(0)
            }
            Node::Sleep(millis) => {
                let before = cx.now();
                cx.sleep(Duration::from_millis(*millis)).await?;
                Trace::Value(
                    cx.now().duration_since(before).expect("time never goes back").as_millis()
                        as u64,
                )
            }
            Node::Random => Trace::Value(cx.random()),
            // Unlike a panic, this prints nothing.
            Node::Glitch if is_broken() => std::panic::resume_unwind(Box::new(GLITCH)),
            Node::Glitch => Trace::Value(0),
            Node::SleepForEver => cx.sleep(Duration::MAX).await.map(|()| Trace::Value(0))?,
            Node::Hang => cx.call(hang, place.label.is_multiple_of(2)).await.map(Trace::Value)?,
            Node::Sequence(nodes) => {
                let (mut traces, mut place) = (Vec::new(), place);
                for (at, node) in nodes.iter().enumerate() {
                    traces.push(run(cx, node, place.branch(at)).await?);
                    place = place.after(&traces[at]);
                }
                Trace::All(traces)
            }
            Node::Rounds(nodes) => {
                let round = async |(mut traces, place): (Vec<Trace>, Place)| {
                    let Some(node) = nodes.get(traces.len()) else { return Ok(Break(traces)) };
                    let trace = run(cx, node, place.branch(traces.len())).await?;
                    let place = place.after(&trace);
                    traces.push(trace);
                    Ok(Continue((traces, place)))
                };
                Trace::All(cx.repeat((Vec::new(), place), round).await?)
            }
            Node::Transfer(from, to) => {
                cx.call(transfer, (*from, *to, place)).await.map(|()| Trace::Value(0))?
            }
            Node::Diary(count) => Trace::Value(write_diary(cx, *count, place.label).await?.into()),
            Node::Promise(millis) => {
                let promise: Promise<u64> = match place.label % 4 {
                    0 => cx.promise(&format!("{:x}", place.label)),
                    _ => cx.promise(PROMISE),
                };
                whatever(promise.timeout(Duration::from_millis(*millis)).await)?
            }
            Node::Limited(step) => {
                cx.call(few, (*step, place)).after(Duration::from_millis(place.label % 3)).await?
            }
            Node::Detached(step) => whatever(cx.spawn(few, (*step, place)).await)?,
            Node::Post => whatever(cx.signal_run(LISTENER, "unread", 0).await)?,
            Node::Timeout(body) => {
                let call = cx.call(child, ((**body).clone(), place.branch(0), false, false));
                whatever(call.timeout(Duration::from_millis(place.label % 5)).await)?
            }
            // After an early error, a race in another branch would leave its endless loser behind.
            Node::Join(nodes) => {
                Trace::All(cx.join_all(each(nodes)).await.into_iter().collect::<Result<_>>()?)
            }
            Node::Race(nodes) => {
                let (winner, trace) = cx.race_all(each(nodes)).await?;
                Trace::Won(winner, trace?.into())
            }
            Node::Child { has_own_id, fails, continues, body } => {
                let call = cx.call(child, ((**body).clone(), place.branch(0), *fails, *continues));
                let call = if *has_own_id { call.id(format!("{:x}", place.label)) } else { call };
                call.await.or_else(|error| error.value().ok_or(error))?
            }
            // Its starter may have lost a race, which cancels it for everyone who comes later.
            Node::Shared(program) => match cx.call(root, *program).id(program.id()).await {
                Ok(finish) => Trace::Shared(finish.into()),
                Err(error) => Trace::Error(error.to_string()),
            },
        })
    })
}

pub(super) fn call(cx: &Context, step: Step, place: Place) -> Promise<(u64, String)> {
    let promise = match step.manner {
        Manner::Plain if step.is_grouped => cx.call(effect, (step, place)).group(GROUP),
        Manner::Plain => cx.call(effect, (step, place)),
        Manner::Speculative => cx.call(pure, (step, place)),
        Manner::Limited => cx.call(scarce, (step, place)),
        Manner::AtMostOnce => cx.call(effect, (step, place)).at_most_once(),
        Manner::Stalling => return cx.call(stall, (step, place)),
    };
    promise.retry(step.max_attempts.map_or(Retry::default(), Retry::attempts))
}

async fn attempt(
    cx: &StepContext,
    step: Step,
    place: Place,
    key: Option<String>,
) -> Result<(u64, String)> {
    let outside = cx.state::<Arc<Mutex<Outside>>>()?;
    let token = outside.lock().touch(step, place, cx.attempt(), key);
    let until = outside.lock().now + Duration::from_millis(step.millis);
    poll_fn(|context| outside.lock().poll_time(until, context)).await;
    match cx.attempt() {
        attempt if attempt <= step.failures => Err(format!("attempt {attempt}").into()),
        _ if step.is_declined => Err(Error::new_final("declined")),
        _ => Ok((token, " ".repeat(step.padding))),
    }
}

#[perdure::step]
pub async fn effect(cx: StepContext, step: Step, place: Place) -> Result<(u64, String)> {
    attempt(&cx, step, place, Some(cx.idempotency_key())).await
}

#[perdure::step(speculative)]
pub async fn pure(cx: StepContext, step: Step, place: Place) -> Result<(u64, String)> {
    attempt(&cx, step, place, None).await
}

#[perdure::step]
pub async fn scarce(cx: StepContext, step: Step, place: Place) -> Result<(u64, String)> {
    attempt(&cx, step, place, Some(cx.idempotency_key())).await
}

/// A crash is no failure, so only a timeout leads to a second attempt.
#[perdure::step(heartbeat_timeout = Duration::from_millis(200))]
pub async fn stall(cx: StepContext, step: Step, place: Place) -> Result<(u64, String)> {
    if cx.attempt() == 1 {
        cx.heartbeat(place.label)?;
        std::future::pending::<()>().await;
    }
    // The second ends just as its time runs out, so its result may cross the third's order.
    let millis = if cx.attempt() == 2 && step.millis > 0 { 199 } else { 0 };
    attempt(&cx, Step { failures: 0, millis, ..step }, place, Some(cx.idempotency_key())).await
}

#[perdure::step]
pub async fn hang(cx: StepContext, listens: bool) -> Result<u64> {
    if listens {
        cx.cancelled().await
    } else {
        std::future::pending().await
    }
    Err("told to stop".into())
}

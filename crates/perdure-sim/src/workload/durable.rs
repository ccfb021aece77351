//! Runs a program through the public API, as a user's code would.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use perdure::{Context, Engine, Error, ErrorKind, Promise, Result, Retry, StepContext};
use perdure_core::codec::LARGE_BYTES;
use perdure_engine::Host;

use super::{Finish, Node, Outside, Place, Program, Step, Trace};

pub const GLITCH: &str = "a planned glitch";

thread_local! {
    static IS_BROKEN: Cell<bool> = const { Cell::new(false) };
}

/// Stands in for deploying other code.
pub fn set_broken(is_broken: bool) {
    IS_BROKEN.set(is_broken);
}

pub fn host(outside: Arc<Mutex<Outside>>) -> Arc<dyn Host> {
    let builder = Engine::builder().state(outside).register(root).register(child);
    builder.register(effect).register(pure).register(hang).into_host().expect("the names differ")
}

#[perdure::function]
async fn root(cx: Context, program: Program) -> Result<Finish> {
    let start = Place { label: cx.random(), causes: 0 };
    let trace = run(&cx, &program.tree(), start).await?;
    let padding = " ".repeat(if start.label.is_multiple_of(200) { LARGE_BYTES } else { 0 });
    Ok(Finish { start, trace, padding })
}

#[perdure::function]
async fn child(cx: Context, body: Node, place: Place, fails: bool) -> Result<Trace> {
    match run(&cx, &body, place).await {
        Ok(trace) if fails => Err(Error::new_final(trace)),
        Err(error) if error.kind() == ErrorKind::Cancelled => {
            call(&cx, Step::default(), place.branch(usize::MAX)).await?;
            Err(error)
        }
        result => result,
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
                Err(error) if error.kind() == ErrorKind::Failed => Trace::Error(error.to_string()),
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
            Node::Glitch if IS_BROKEN.get() => std::panic::resume_unwind(Box::new(GLITCH)),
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
            Node::Join(nodes) => Trace::All(cx.try_join_all(each(nodes)).await?),
            Node::Race(nodes) => {
                let (winner, trace) = cx.race_all(each(nodes)).await?;
                Trace::Won(winner, trace?.into())
            }
            Node::Child { has_own_id, fails, body } => {
                let call = cx.call(child, ((**body).clone(), place.branch(0), *fails));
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

fn call(cx: &Context, step: Step, place: Place) -> Promise<(u64, String)> {
    let promise = if step.is_speculative {
        cx.call(pure, (step, place))
    } else {
        cx.call(effect, (step, place))
    };
    promise.retry(step.max_attempts.map_or(Retry::default(), Retry::attempts))
}

fn attempt(
    cx: &StepContext,
    step: Step,
    place: Place,
    key: Option<String>,
) -> Result<(u64, String)> {
    let token = cx.state::<Arc<Mutex<Outside>>>()?.lock().touch(step, place, key);
    match cx.attempt() {
        attempt if attempt <= step.failures => Err(format!("attempt {attempt}").into()),
        _ if step.is_declined => Err(Error::new_final("declined")),
        _ => Ok((token, " ".repeat(step.padding))),
    }
}

#[perdure::step]
async fn effect(cx: StepContext, step: Step, place: Place) -> Result<(u64, String)> {
    attempt(&cx, step, place, Some(cx.idempotency_key()))
}

#[perdure::step(speculative)]
async fn pure(cx: StepContext, step: Step, place: Place) -> Result<(u64, String)> {
    attempt(&cx, step, place, None)
}

#[perdure::step]
async fn hang(cx: StepContext, listens: bool) -> Result<u64> {
    if listens {
        cx.cancelled().await
    } else {
        std::future::pending().await
    }
    Err("told to stop".into())
}

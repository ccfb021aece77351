//! The durable functions. The other programs have the same, by the same names.

use std::time::Duration;

use resonate_sdk::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::world::World;

pub type Handle = ResonateHandle<Value>;

#[function]
async fn step(info: &Info, name: String) -> Result<String> {
    info.get_dependency::<World>().act(&name).await?;
    Ok(name.to_uppercase())
}

#[function]
async fn refuse(info: &Info, reason: String) -> Result<String> {
    info.get_dependency::<World>().act(&reason).await?;
    Err(Error::Application { message: reason })
}

#[function]
async fn ask(info: &Info, promise_id: String) -> Result<()> {
    let world = info.get_dependency::<World>();
    std::fs::write(world.folder.join("question"), promise_id)?;
    Ok(world.act("ask").await?)
}

#[function]
async fn echo(value: Value) -> Result<Value> {
    Ok(value)
}

#[function]
async fn whoami(info: &Info) -> Result<String> {
    Ok(info.get_dependency::<World>().worker.clone())
}

#[function]
async fn chain_local(ctx: &Context, names: Vec<String>) -> Result<Vec<String>> {
    let mut results = Vec::new();
    for name in names {
        results.push(ctx.run(step, name).await?);
    }
    Ok(results)
}

#[function]
async fn chain_remote(ctx: &Context, names: Vec<String>) -> Result<Vec<String>> {
    let mut results = Vec::new();
    for name in names {
        results.push(ctx.rpc("step", name).await?);
    }
    Ok(results)
}

#[function]
async fn factorial(ctx: &Context, n: u64) -> Result<u64> {
    ctx.run(step, format!("n{n}")).await?;
    Ok(match n {
        1 => 1,
        _ if n % 2 == 1 => n * ctx.run(factorial, n - 1).await?,
        _ => n * ctx.rpc::<u64>("factorial", n - 1).await?,
    })
}

#[function]
async fn fan_out(ctx: &Context, local: Vec<String>, remote: Vec<String>) -> Result<Vec<String>> {
    let local = local.into_iter().map(|name| ctx.run(step, name).spawn());
    let local = local.collect::<Result<Vec<_>>>()?;
    let remote = remote.into_iter().map(|name| ctx.rpc("step", name).spawn());
    let remote = remote.collect::<Result<Vec<_>>>()?;
    let mut results = Vec::new();
    for call in local {
        results.push(call.await?);
    }
    for call in remote {
        results.push(call.await?);
    }
    results.push(ctx.run(step, "join".into()).await?);
    Ok(results)
}

#[function]
async fn nap(ctx: &Context, ms: u64) -> Result<String> {
    ctx.run(step, "asleep".into()).await?;
    ctx.sleep(Duration::from_millis(ms)).await?;
    ctx.run(step, "awake".into()).await
}

#[function]
async fn approval(ctx: &Context, patience_ms: u64) -> Result<String> {
    let answer = ctx.promise().timeout(Duration::from_millis(patience_ms)).create()?;
    ctx.run(ask, answer.id().await?).await?;
    let decision = match answer.await {
        Err(Error::Application { .. }) => "unapproved".into(),
        other => other?,
    };
    ctx.run(step, decision).await
}

#[function]
async fn saga(ctx: &Context) -> Result<Vec<String>> {
    let mut undo = Vec::new();
    let attempt = async {
        ctx.run(step, "reserve".into()).await?;
        undo.push("release");
        ctx.rpc::<String>("step", "charge").await?;
        undo.push("refund");
        ctx.run(refuse, "ship".into()).await
    };
    // A suspension is an error too, and must not start the compensation.
    match attempt.await {
        Err(Error::Application { .. }) => {}
        other => return other.map(|_| Vec::new()),
    }
    let mut undone = Vec::new();
    while let Some(name) = undo.pop() {
        undone.push(ctx.run(step, name.into()).await?);
    }
    Ok(undone)
}

#[function]
async fn detach(ctx: &Context, names: Vec<String>) -> Result<String> {
    ctx.run(step, "parent".into()).await?;
    ctx.detached("chain_local", names).spawn()?.id().await
}

#[function]
async fn tick(ctx: &Context, label: String) -> Result<String> {
    ctx.run(step, ctx.id().into()).await?;
    Ok(label)
}

#[function]
async fn forget(ctx: &Context) -> Result<String> {
    ctx.rpc::<String>("step", "forgotten").spawn()?;
    ctx.run(step, "remembered".into()).await
}

#[function]
async fn round_trip(ctx: &Context, value: Value) -> Result<Value> {
    let value = ctx.run(echo, value).await?;
    ctx.rpc("echo", value).await
}

#[function]
async fn fail_local(ctx: &Context, reason: String) -> Result<String> {
    ctx.run(refuse, reason).await
}

#[function]
async fn fail_remote(ctx: &Context, reason: String) -> Result<String> {
    ctx.rpc("refuse", reason).await
}

#[function]
async fn relay(ctx: &Context, group: String, name: String, list: Vec<Value>) -> Result<Value> {
    ctx.rpc(&name, pack(list)).target(&group).await
}

#[function]
async fn impatient(ctx: &Context, ms: u64) -> Result<String> {
    let call = ctx.rpc("step", "unreachable").target("nobody");
    match call.timeout(Duration::from_millis(ms)).await {
        Err(Error::Application { .. }) => ctx.run(step, "gave-up".into()).await,
        other => other,
    }
}

/// This SDK passes no argument as null, one as itself, and several as an array.
pub fn pack(mut args: Vec<Value>) -> Value {
    match args.len() {
        0 => Value::Null,
        1 => args.remove(0),
        _ => args.into(),
    }
}

async fn run_typed<D, A, T>(
    resonate: &Resonate,
    id: &str,
    function: D,
    args: Value,
) -> Result<Handle>
where
    D: Durable<A, T>,
    A: Serialize + DeserializeOwned,
    T: DeserializeOwned,
{
    let _typed = resonate.run(id, function, serde_json::from_value(args)?).spawn().await?;
    resonate.get(id).await
}

macro_rules! catalogue {
    ($($function:ident)*) => {
        pub fn register(resonate: &Resonate) -> Result<()> {
            $(resonate.register($function)?;)*
            Ok(())
        }

        /// `Resonate::run` takes a function, where the tests have a name.
        pub async fn run(resonate: &Resonate, id: &str, name: &str, args: Value) -> Result<Handle> {
            match name {
                $(stringify!($function) => run_typed(resonate, id, $function, args).await,)*
                _ => Err(Error::FunctionNotFound(name.into())),
            }
        }
    };
}

catalogue! {
    step refuse echo whoami chain_local chain_remote factorial fan_out nap approval saga detach
    tick forget round_trip fail_local fail_remote relay impatient
}

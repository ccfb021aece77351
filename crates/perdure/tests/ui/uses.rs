use perdure::{Context, Engine, Result};

#[perdure::step]
async fn square(n: u64) -> Result<u64> {
    Ok(n * n)
}

async fn unmarked(n: u64) -> Result<u64> {
    Ok(n)
}

#[perdure::function]
async fn caller(cx: Context) -> Result<()> {
    cx.call(square, "three").await?; //~ expected `u64`
    let _ = cx.call(unmarked, 3); //~ not a Perdure function or step
    let _ = cx.call(unmarked(3), ()); //~ not a Perdure function or step
    let _ = square(3); //~ UseCxCallOrEngineStart
    Ok(())
}

fn starts_a_step(engine: Engine) {
    let _ = engine.run("id", square, 3); //~ only a Perdure function can be started
}

fn main() {}

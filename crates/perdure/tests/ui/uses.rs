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
    cx.call(square, "three").await?;
    let _ = cx.call(unmarked, 3);
    let _ = square(3);
    Ok(())
}

fn starts_a_step(engine: Engine) {
    let _ = engine.run("id", square, 3);
}

fn main() {}

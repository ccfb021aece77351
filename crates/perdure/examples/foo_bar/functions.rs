//! The same code runs embedded, and on workers.

use std::time::Duration;

use perdure::{Context, Result};

#[perdure::function]
pub async fn foo(cx: Context, m: u64) -> Result<u64> {
    let mut r = 0;
    for i in 0..m {
        let p = cx.call(bar, i);
        let v = p.await?;
        r += v;
    }
    Ok(r)
}

#[perdure::function]
pub async fn bar(cx: Context, i: u64) -> Result<u64> {
    cx.call(say, format!("bar({i})")).await?;
    cx.sleep(Duration::from_millis(300)).await?;
    Ok(i)
}

/// Printing touches the world, so it is a step. In a function, each replay would print again.
#[perdure::step]
pub async fn say(line: String) -> Result<()> {
    println!("{line}");
    Ok(())
}

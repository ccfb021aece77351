use perdure::{Context, Result};

struct Card;

#[perdure::step] //~ `Card: serde
async fn not_serializable(_card: Card) -> Result<()> {
    Ok(())
}

#[perdure::function] //~ not `Send`
async fn not_send(cx: Context) -> Result<u8> {
    let shared = std::rc::Rc::new(1);
    cx.sleep(std::time::Duration::ZERO).await?;
    Ok(*shared)
}

#[perdure::step]
async fn no_result(n: u64) -> u64 { //~ write `perdure::Result<u64>`
    n
}

fn main() {}

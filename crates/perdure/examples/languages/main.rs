//! One order in three languages. Python takes it (`order.py`), Rust charges and ships it (this
//! file), and TypeScript books the courier (`courier.ts`). In this folder, in four terminals:
//!
//! ```sh
//! perdure serve
//! cargo run --features remote --example languages
//! npm install && node courier.ts
//! pip install resonate-sdk && python order.py order-1 teapot 4242 Lisbon
//! ```
//!
//! Kill any of them part-way, and start it again. The card 0002 is declined.

use std::collections::BTreeMap;

use perdure::{Context, Error, Result, Worker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Parcel {
    item: String,
    city: String,
}

#[perdure::step]
async fn prices() -> Result<BTreeMap<String, u64>> {
    Ok([("teapot".into(), 2400), ("kettle".into(), 3900)].into())
}

#[perdure::step]
async fn charge(card: String, cents: u64) -> Result<String> {
    if card == "0002" {
        // Any other error would be retried, while the caller waits.
        return Err(Error::new_final(format!("card {card} was declined")));
    }
    println!("charged {cents} cents to card {card}");
    Ok(format!("paid {cents} cents"))
}

#[perdure::function]
async fn ship(cx: Context, parcel: Parcel) -> Result<String> {
    // The other side gets one argument, then none, then three.
    let depot: String = cx.call_by_name("find_depot", parcel.city).group("couriers").await?;
    let pickup: String = cx.call_by_name("next_pickup", ()).group("couriers").await?;
    cx.call_by_name("book_courier", (parcel.item, depot, pickup)).group("couriers").await
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("PERDURE_URL").unwrap_or("http://127.0.0.1:8001".into());
    let builder = Worker::builder().group("warehouse");
    builder.register(prices).register(charge).register(ship).connect(url).await?.run().await
}

#[perdure::step]
async fn no_result(n: u64) -> u64 {
    n
}

fn main() {}

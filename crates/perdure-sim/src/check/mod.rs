//! The guarantees, as checks.

mod interpreter;
mod lists;
mod promises;
mod record;
mod spy;
mod store;

pub use self::promises::Asking;
pub use self::record::Record;
pub use self::spy::spy_on;
pub use self::store::compare_store;

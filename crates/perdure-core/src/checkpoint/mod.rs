//! How state becomes keys and values in the store, and back.

mod changes;
pub mod layout;

pub use changes::{Changes, Write};

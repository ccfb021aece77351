//! How state becomes keys and values in the store, and back.

mod changes;
pub mod layout;
pub mod pack;

pub use changes::{Changes, Finished, Write};

//! How state becomes keys and values in the store, and back.

mod changes;
pub mod index;
pub mod layout;
pub mod pack;

pub use changes::{Changes, Finished, Write};

//! How runs, entities and clients act on each other.

mod accounts;
mod bank;
mod cancellation;
mod compensation;
mod endless;
mod entities;
mod interplay;
mod locks;
mod promises;
mod signals;
#[allow(dead_code)]
#[path = "../api/support.rs"]
mod support;
mod waiting;
#[path = "../api/way.rs"]
mod way;

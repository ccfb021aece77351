//! What decides when work runs, and in which version: retries, time, limits; and lists of runs.

mod clock;
mod flow;
mod lists;
mod logging;
mod maps;
mod schedules;
mod steps;
#[allow(dead_code)]
#[path = "../api/support.rs"]
mod support;
mod testing;
mod time;
mod versions;
#[path = "../api/way.rs"]
mod way;

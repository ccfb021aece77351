//! A server, its workers and its clients over TCP: the behaviour suite again, and what only they do.
//!
//! The suite's other modules are about one process and its directory. Where a server behaves otherwise
//! by design, a test says so under `IS_REMOTE`.

mod absence;
mod capacity;
mod clients;
mod namespaces;
mod outages;
mod proxy;
mod routing;
mod site;
mod way;
mod workers;

#[path = "../coordination/accounts.rs"]
mod accounts;
#[path = "../api/backups.rs"]
mod backups;
#[path = "../api/bad_input.rs"]
mod bad_input;
#[path = "../api/calls.rs"]
mod calls;
#[path = "../coordination/cancellation.rs"]
mod cancellation;
#[path = "../api/changed_code.rs"]
mod changed_code;
#[path = "../control/clock.rs"]
mod clock;
#[path = "../coordination/compensation.rs"]
mod compensation;
#[path = "../coordination/endless.rs"]
mod endless;
#[path = "../coordination/entities.rs"]
mod entities;
#[path = "../api/errors.rs"]
mod errors;
#[path = "../api/eviction.rs"]
mod eviction;
#[path = "../control/flow.rs"]
mod flow;
#[path = "../coordination/interplay.rs"]
mod interplay;
#[path = "../control/lists.rs"]
mod lists;
#[path = "../coordination/locks.rs"]
mod locks;
#[path = "../control/logging.rs"]
mod logging;
#[path = "../control/maps.rs"]
mod maps;
#[path = "../api/misbehaviour.rs"]
mod misbehaviour;
#[path = "../coordination/promises.rs"]
mod promises;
#[path = "../api/cancellation.rs"]
mod races;
#[path = "../api/removal.rs"]
mod removal;
#[path = "../api/replay.rs"]
mod replay;
#[path = "../api/runs.rs"]
mod runs;
#[path = "../control/schedules.rs"]
mod schedules;
#[path = "../coordination/signals.rs"]
mod signals;
#[path = "../control/steps.rs"]
mod steps;
#[allow(dead_code)]
#[path = "../api/support.rs"]
mod support;
#[path = "../control/time.rs"]
mod time;
#[path = "../control/versions.rs"]
mod versions;
#[path = "../coordination/waiting.rs"]
mod waiting;

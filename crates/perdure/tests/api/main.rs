//! Perdure as a user meets it: through the public API, on real directories and processes.

mod bad_input;
mod calls;
mod cancellation;
mod changed_code;
mod crashes;
mod directories;
mod errors;
mod eviction;
mod examples;
mod misbehaviour;
mod misuse;
mod replay;
mod runs;
mod support;

//! Perdure as a user meets it: through the public API, on real directories and processes.

mod backups;
mod bad_input;
mod calls;
mod cancellation;
mod changed_code;
mod crashes;
mod damage;
mod directories;
mod errors;
mod eviction;
mod examples;
mod formats;
#[cfg(target_os = "linux")]
mod full_disk;
mod misbehaviour;
mod misuse;
mod removal;
mod replay;
mod runs;
mod support;
#[allow(unused_imports)]
mod way;

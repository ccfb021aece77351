//! The `perdure` command as a server and as its client, with workers in processes of their own.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_names)]

mod app;
mod bank;
mod bench;
mod commands;
mod deaths;
mod escapes;
#[path = "../../../perdure/examples/foo_bar/functions.rs"]
mod foo_bar;
mod input;
mod process;
mod secrets;
mod serving;
mod settings;
mod site;
mod worker;

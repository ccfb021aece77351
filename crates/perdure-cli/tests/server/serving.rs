//! How the server starts and stops, and its backups.

use rustix::process::Signal;

use crate::process::{assert_mentions, perdure, until};
use crate::site::{Port, Site, serving, write};
use crate::worker;

#[test]
fn sigterm_leaves_a_checkpoint_and_a_restart_is_invisible_to_steps_and_clients() {
    let mut site = Site::new();
    let mut worker = site.worker("only");
    let mut waiting = site.perdure("start gated --id a --wait").spawn();
    worker.prints("a is at the gate");
    site.server.signal(Signal::TERM);
    let log = site.server.exits(0).err();
    assert_mentions(&log, &["listening on", "shutting down"]);
    assert!(!log.contains("ERROR"), "{log}");
    let verified = perdure(site.path(), "verify --store data").json();
    assert_eq!((&verified["unfinished_runs"], &verified["later_events"]), (&1.into(), &0.into()));

    site.serve_again();
    write(site.path(), "open", "");
    assert_eq!(waiting.exits(0).out(), "\"only\"\n");
    site.server.signal(Signal::INT);
    site.server.exits(0);
}

#[test]
fn a_store_or_an_address_that_is_in_use_is_named() {
    let site = Site::new();
    perdure(site.path(), "serve --listen 127.0.0.1:0").fails(6, &["data"]);
    perdure(site.path(), "verify --store data").fails(6, &["data"]);
    let address = site.port.address();
    let mut second = perdure(site.path(), "serve --store other --listen").arg(&address).spawn();
    until("its end", || second.end().is_some_and(|end| !end.success()));
    assert_mentions(&second.err(), &[&address, "in use"]);
    assert!(!site.path().join("other").exists());
}

#[test]
fn a_store_opens_in_another_world_only_when_told_to() {
    let mut site = Site::with("--world production");
    site.server.kill();
    let staging = || perdure(site.path(), "serve --listen 127.0.0.1:0 --world staging");
    staging().fails(2, &["production", "staging", "--change-world"]);
    serving(staging().arg("--change-world"));
}

#[test]
fn a_server_whose_log_cannot_be_written_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    let perdure = |line| perdure(directory.path(), line);
    let (mut server, url) =
        serving(perdure("serve --listen 127.0.0.1:0").without_reader_of_stderr());
    let _worker = worker::call(directory.path(), &url, "only").spawn();
    assert_eq!(perdure("start echo --input 1 --wait").url(&url).ok(), "1");
    server.signal(Signal::TERM);
    server.exits(0);
}

#[test]
fn a_backup_of_a_running_server_is_whole_and_can_be_served() {
    let site = Site::new();
    let _worker = site.worker("old");
    site.perdure("start echo --id done --input 7 --wait").ok();
    site.perdure("entity ask Account ada add --input 5").ok();
    site.perdure("start approve --id open").ok();
    site.perdure("backup --to saved").shows(&["copied", "saved"]);
    assert_eq!(site.perdure("backup --to again").json()["to"], "again");
    site.perdure("backup --to saved").fails(6, &["saved"]);
    site.perdure("start echo --id late --wait").ok();

    let perdure = |line: &str| perdure(site.path(), line);
    perdure("verify --store saved").shows(&["is whole"]);
    assert_eq!(perdure("verify --store again").json()["whole"], true);
    assert_eq!(perdure("restore --from saved --store restored").json()["to"], "restored");
    let (_server, url) = serving(perdure("serve --listen 127.0.0.1:0 --store restored"));
    let _worker = worker::call(site.path(), &url, "new").spawn();
    let restored = |line| perdure(line).url(&url);
    assert_eq!(restored("result done").ok(), "7");
    assert_eq!(restored("entity ask Account ada balance").ok(), "5");
    restored("resolve open approval --input true").ok();
    assert_eq!(restored("result open").ok(), "true");
    restored("show late").fails(3, &["late"]);
}

#[test]
fn a_timeout_holds_when_the_server_goes_away() {
    let mut site = Site::new();
    let mut waiting = site.perdure("start echo --id a --timeout 2s").spawn();
    waiting.prints("run \"a\"");
    site.server.kill();
    until("its end", || waiting.end().is_some());
    // On a slow machine the time is up before the kill.
    if waiting.end().unwrap().code() != Some(8) {
        assert_mentions(&waiting.exits(6).err(), &["has not answered in time"]);
    }
}

#[test]
fn a_server_that_is_not_there_is_named() {
    let (directory, nobody) = (tempfile::tempdir().unwrap(), Port::reserve());
    for line in ["list", "start echo", "backup --to saved", "bench hello3 --runs 1"] {
        let call = perdure(directory.path(), line).url(&nobody.url());
        call.fails(6, &["cannot reach", &nobody.url()]);
    }
    perdure(directory.path(), "list --url").arg(nobody.address()).fails(2, &["looks like"]);
}

//! Workers that are killed, abort, freeze or are asked to stop.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::process::{assert_mentions, until};
use crate::site::{Site, write};
use crate::worker;

#[test]
fn foo_and_bar_on_two_workers_survive_the_death_of_each_and_of_the_server() {
    let mut site = Site::new();
    let (mut foo, mut bar) = (site.worker("foo"), site.worker("bar"));
    let mut waiting = site.perdure("start foo --id foo-6 --input 6 --wait").spawn();

    bar.prints("bar(1)");
    bar.kill();
    let mut said = bar.out();
    bar = site.worker("bar");
    until("progress", || (said.clone() + &bar.out()).contains("bar(3)"));
    foo.kill();
    let _foo = site.worker("foo");
    until("progress", || (said.clone() + &bar.out()).contains("bar(4)"));
    site.server.kill();
    site.serve_again();

    assert_eq!(waiting.exits(0).out(), "15\n");
    said += &bar.out();
    let mut calls: Vec<_> = said.split("bar(").skip(1).map(|rest| &rest[..1]).collect();
    // A step that was under way at a kill may run again, but no earlier one does.
    calls.dedup();
    assert_eq!(calls, ["0", "1", "2", "3", "4", "5"]);
    assert_eq!(site.perdure("list --count --function bar").ok(), "6");
}

fn a_killer_is_parked_and_the_others_finish(flaw: &str, place: &str) {
    let site = Site::new();
    for (id, flaw) in (0..9).map(|id| (id, if id == 4 { flaw } else { "none" })) {
        site.perdure(&format!(r#"start job --id {id} --input "{flaw}""#)).ok();
    }
    let replacement = || worker::call(site.path(), &site.url, "mortal").spawn();
    let (mut worker, mut deaths) = (replacement(), 0);
    // It does what a supervisor would.
    until("the others to finish beside the parked run", || {
        if let Some(end) = worker.end() {
            assert_eq!(end.signal(), Some(Signal::ABORT.as_raw()));
            (worker, deaths) = (replacement(), deaths + 1);
            assert!(deaths < 20, "it is never parked");
        }
        site.perdure("list --count --stage running").ok() == "0" && site.has_worker("mortal")
    });
    assert!(deaths >= 2, "one death proves nothing");
    assert_eq!(site.perdure("list --count --stage completed").ok(), "8");
    site.perdure("result 4").fails(5, &["kill its worker", place]);
    site.perdure("show 4").shows(&["stage parked", "kill its worker", place]);
    assert_mentions(&site.server.err(), &["is lost", "is parked", place]);

    // A new worker, which tries other parked runs again, is spared this one.
    let mut other = site.worker("other");
    assert_eq!(site.perdure(r#"start job --input "none" --wait"#).ok(), r#""none""#);
    assert_eq!((&site.status("4")["stage"], other.end()), (&"parked".into(), None));

    write(site.path(), "mended", "");
    site.perdure("resume 4").ok();
    assert_eq!(site.perdure("result 4").json()["result"], flaw);
}

#[test]
fn a_step_that_aborts_its_worker_is_parked_and_the_others_finish() {
    a_killer_is_parked_and_the_others_finish("step", "step `work`");
}

#[test]
fn a_function_that_aborts_its_worker_is_parked_and_the_others_finish() {
    a_killer_is_parked_and_the_others_finish("function", "function `job`");
}

#[test]
fn a_frozen_workers_step_moves_on_and_only_one_result_counts() {
    let site = Site::with("--lease 1s");
    let mut frozen = site.worker("frozen");
    site.perdure("start gated --id a").ok();
    frozen.prints("a is at the gate");
    frozen.signal(Signal::STOP);
    let mut other = site.worker("other");
    other.prints("a is at the gate");
    write(site.path(), "open", "");
    assert_eq!(site.perdure("result a").ok(), r#""other""#);
    frozen.signal(Signal::CONT);
    other.kill();
    assert_eq!(site.perdure("start gated --wait").ok(), r#""frozen""#);
    assert_eq!(site.perdure("result a").ok(), r#""other""#);
}

#[test]
fn sigterm_lets_a_worker_finish_its_steps_and_gives_it_no_more() {
    let mut site = Site::new();
    let mut old = site.worker("old");
    site.perdure("start gated --id a").ok();
    old.prints("a is at the gate");
    site.perdure("show a").shows(&["step gate running for", "on old"]);
    old.signal(Signal::TERM);
    until("the drain", || site.perdure("workers").ok().contains("1 of 8192, draining"));
    site.perdure("start gated --id b").ok();
    write(site.path(), "open", "");
    assert!(!old.exits(0).out().contains("b is at the gate"));
    site.server.prints("worker \"old\" has left");

    let _new = site.worker("new");
    assert_eq!(site.perdure("result a").ok(), r#""old""#);
    assert_eq!(site.perdure("result b").ok(), r#""new""#);
}

#[test]
fn a_second_signal_ends_a_workers_wait_for_its_steps() {
    let site = Site::new();
    let mut old = site.worker("old");
    site.perdure("start gated --id a").ok();
    old.prints("a is at the gate");
    old.signal(Signal::INT);
    until("the drain", || site.perdure("workers").json()["workers"][0]["is_draining"] == true);
    old.signal(Signal::INT);
    old.exits(0);
    write(site.path(), "open", "");
    let _new = site.worker("new");
    assert_eq!(site.perdure("result a").ok(), r#""new""#);
}

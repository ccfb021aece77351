//! Users' text cannot command the terminal, or forge a line.

use serde_json::json;

use crate::process::{Call, perdure, until};
use crate::site::Site;

/// A colour, a title, a C1 control, a reversal of the text, and a line of its own.
const NASTY: &str = "x\u{1b}[31m\u{1b}]0;title\u{7}\u{9b}2J\u{7f}\u{202e}\r\nforged";

#[track_caller]
fn assert_harmless(text: &str) {
    let is_harmful = |letter: char| letter != '\n' && letter.is_control() || letter == '\u{202e}';
    assert!(!text.contains(is_harmful) && !text.contains("\nforged"), "{text:?}");
    assert!(text.contains("forged"), "the text is not shown at all: {text:?}");
}

#[track_caller]
fn quotes_harmlessly(code: i32, call: impl Fn() -> Call) {
    for call in [call(), call().arg("--json")] {
        let mut process = call.spawn();
        assert_harmless(&(process.exits(code).out() + &process.err()));
    }
}

#[test]
fn ids_payloads_and_errors_are_escaped_everywhere() {
    let mut site = Site::with("--log debug");
    let _worker = site.worker(NASTY);
    let (input, id) = (json!(NASTY).to_string(), |name| format!("{NASTY}-{name}"));
    for (function, code) in [("echo", 0), ("refuse", 1), ("broken", 5), ("stumbles", 8)] {
        let about = |line| site.perdure(line).arg(id(function));
        let start = || about("start --id").arg(function).arg("--input").arg(&input);
        quotes_harmlessly(0, || start().arg("--tag").arg(NASTY));
        let patience = if code == 8 { "10ms" } else { "1h" };
        quotes_harmlessly(code, || about("result").arg("--timeout").arg(patience));
        quotes_harmlessly(0, || about("show"));
    }
    assert_eq!(site.status(&id("echo"))["result"], NASTY);
    until("a failure", || site.status(&id("stumbles"))["pending"][0]["last_error"] == NASTY);
    let entity = |line| site.perdure(line).arg("Account").arg(NASTY);
    let calls: [(i32, &dyn Fn() -> Call); 14] = [
        (0, &|| site.perdure("show").arg(id("stumbles"))),
        (0, &|| site.perdure("show --journal").arg(id("echo"))),
        (0, &|| site.perdure("list")),
        (0, &|| site.perdure("workers")),
        (0, &|| site.perdure("start --id absent").arg(NASTY)),
        (0, &|| site.perdure("show absent")),
        (0, &|| site.perdure("suspend").arg(id("stumbles"))),
        (3, &|| site.perdure("cancel").arg(NASTY)),
        (0, &|| entity("entity send").words("add --input 1")),
        (1, &|| entity("entity ask").words("object --input").arg(&input)),
        (0, &|| site.perdure("entity list Account")),
        (0, &|| site.perdure("schedule set --every 1h").arg(NASTY).arg(NASTY)),
        (0, &|| site.perdure("schedule list")),
        (2, &|| site.perdure("start echo --input").arg(format!("@{NASTY}"))),
    ];
    calls.into_iter().for_each(|(code, call)| quotes_harmlessly(code, call));
    site.server.prints("step `stumble` failed");
    assert_harmless(&site.server.err());
}

#[test]
fn a_bad_argument_or_variable_is_quoted_harmlessly() {
    let site = Site::new();
    let serve = || perdure(site.path(), "serve --listen 127.0.0.1:0");
    for call in [
        site.perdure("list --limit").arg(NASTY),
        site.perdure("list").arg(NASTY),
        serve().env("PERDURE_MAX_STEPS", NASTY),
    ] {
        // As on a terminal, where clap strips nothing.
        assert_harmless(&call.env("CLICOLOR_FORCE", "1").fails(2, &[]));
    }
}

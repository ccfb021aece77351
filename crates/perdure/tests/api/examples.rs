//! The examples, as processes.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::*;

fn example(name: &str) -> Command {
    let path = crate::support::built().with_file_name("examples").join(name);
    assert!(path.exists(), "{path:?} is missing; `cargo build --examples` makes it");
    Command::new(path)
}

fn manifest(home: &Path) -> Command {
    let mut command = example("manifest");
    command.current_dir(home).env("XDG_CACHE_HOME", home.join("cache")).arg("tree");
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout.escape_ascii().to_string().replace("\\n", "\n")
}

fn sha256sum(home: &Path) -> String {
    let script = "find tree -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum";
    output(Command::new("sh").current_dir(home).args(["-c", script]))
}

#[test]
fn manifest_prints_what_sha256sum_prints_and_then_starts_afresh() {
    let home = tempfile::tempdir().unwrap();
    let (home, tree) = (home.path(), home.path().join("tree"));
    fs::create_dir_all(tree.join("a/empty")).unwrap();
    let names: [&[u8]; 7] =
        [b"a/b", b"a.b", b"a b", b"back\\slash", b"new\nline", b"\xff", b".dot"];
    for name in names {
        fs::write(tree.join(OsStr::from_bytes(name)), name.repeat(30_000)).unwrap();
    }
    std::os::unix::fs::symlink(".", tree.join("loop")).unwrap();
    assert_eq!(output(&mut manifest(home)), sha256sum(home));
    fs::write(tree.join("a/b"), "").unwrap();
    fs::write(tree.join("added"), "x").unwrap();
    assert_eq!(output(&mut manifest(home)), sha256sum(home));
    let expected = sha256sum(home);
    assert_eq!(output(manifest(home).env("XDG_CACHE_HOME", tree.join("cache"))), expected);

    fs::remove_dir_all(&tree).unwrap();
    let missing = manifest(home).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&missing.stderr), &["\"tree\"", "No such file"]);
}

#[test]
fn manifest_survives_kills_and_keeps_what_it_has_hashed() {
    let home = tempfile::tempdir().unwrap();
    let (home, tree) = (home.path(), home.path().join("tree"));
    for number in 0..3000 {
        let directory = tree.join(format!("{}/{}", number % 7, number % 31));
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(number.to_string()), number.to_string()).unwrap();
    }
    fs::write(tree.join("+first"), "hashed early").unwrap();
    let expected = sha256sum(home);
    for milliseconds in (0..100).step_by(7) {
        // Its output is larger than a pipe, so the job cannot finish.
        let _killed = Process(manifest(home).stdout(Stdio::piped()).spawn().unwrap());
        std::thread::sleep(Duration::from_millis(milliseconds));
    }
    let mut printing = Process(manifest(home).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(printing.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    drop(printing);

    fs::write(tree.join("+first"), "changed since").unwrap();
    assert_eq!(output(&mut manifest(home)), expected);
    assert_eq!(output(&mut manifest(home)), sha256sum(home));
}

#[test]
fn foo_goes_on_after_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let mut first = example("foo_bar");
    let mut first = Process(first.arg(directory.path()).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(first.0.stdout.as_mut().unwrap()).lines();
    assert_eq!(lines.nth(4).unwrap().unwrap(), "bar(4)");
    drop(first);
    let rest = output(example("foo_bar").arg(directory.path()));
    assert!(!rest.contains("bar(3)") && rest.ends_with("foo(10) = 45\n"), "{rest}");
}

/// Gives it `input`, and kills it once it has printed a line that begins with `last`.
fn output_until_killed(command: &mut Command, input: &str, last: &str) -> String {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut process, mut printed) = (Process(child), String::new());
    process.0.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    for line in BufReader::new(process.0.stdout.as_mut().unwrap()).lines() {
        let line = line.unwrap();
        printed += &format!("{line}\n");
        if line.starts_with(last) {
            return printed;
        }
    }
    panic!("it ended without printing {last:?}:\n{printed}");
}

const SAGA: &str = "\
order-1: reserve lamp
order-1: charge 4000
order-1: ship lamp
order-1 completed: approved by Ada
order-2: reserve piano
order-2: charge 900000
order-2: refund 900000
order-2: release piano
order-2 failed: over budget
order-3: reserve desk
order-3: charge 25000
order-3: refund 25000
order-3: release desk
order-3 failed: promise \"approval\" timed out
";

fn order_saga(directory: &Path) -> String {
    output(example("order_saga").arg(directory)).replace("\\\"", "\"")
}

#[test]
fn order_saga_ships_or_undoes_in_reverse() {
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(order_saga(directory.path()), SAGA);
}

#[test]
fn order_saga_still_undoes_after_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    output_until_killed(example("order_saga").arg(directory.path()), "", "order-3: charge");
    let rest = order_saga(directory.path());
    // The charge was under way at the kill, so it alone may be repeated.
    let rest: Vec<_> = rest.lines().filter(|line| !line.starts_with("order-3: charge")).collect();
    let (steps, results): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|line| line[7..].starts_with(':'));
    assert_eq!(steps, ["order-3: refund 25000", "order-3: release desk"]);
    assert_eq!(results, SAGA.lines().filter(|line| line[7..].starts_with(' ')).collect::<Vec<_>>());
}

#[test]
fn bank_keeps_its_total_through_kills() {
    let directory = tempfile::tempdir().unwrap();
    let bank = || {
        let mut command = example("bank");
        command.arg(directory.path());
        command
    };
    output_until_killed(&mut bank(), "", "day 1:");
    let before = output_until_killed(&mut bank(), "", "day 4:");
    let whole = output(&mut bank());
    assert!(whole.starts_with(&before), "{before}\n{whole}");
    assert_eq!(whole.matches("total 8000\n").count(), 10, "{whole}");
    assert_eq!(output(&mut bank()), whole);
}

#[test]
fn agent_goes_on_with_its_conversation_after_a_kill_and_then_starts_afresh() {
    let home = tempfile::tempdir().unwrap();
    let (store, input) = (home.path().join("store"), home.path().join("input"));
    let agent = |lines: &str| {
        fs::write(&input, lines).unwrap();
        output(example("agent").arg(&store).stdin(fs::File::open(&input).unwrap()))
    };
    let first = output_until_killed(example("agent").arg(&store), "837799\n27\n", "27 ");
    assert_eq!(first, "837799 reaches 1 after 524 tools\n27 reaches 1 after 111 tools\n");
    let rest = agent("0\nwhy?\n6\n");
    let end = "6 reaches 1 after 8 tools\nquestions: 3, calls in the journal: 1296\n";
    assert!(!rest.contains("837799") && rest.ends_with(end), "{rest}");
    assert_eq!(agent(""), "questions: 0, calls in the journal: 1\n");
}

#[test]
fn batch_serves_small_tenants_first_and_survives_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let batch = |items: &str| {
        let mut command = example("batch");
        command.arg(directory.path()).arg(items);
        command
    };
    let whole = output(&mut batch("20000"));
    assert_mentions(&whole, &["bolt: finished 200, 0 failed", "cogs: finished 200, 0 failed"]);
    assert!(whole.ends_with("acme: finished 19600, 19 failed\n"), "{whole}");

    let first = output_until_killed(&mut batch("30000"), "", "acme: ");
    assert!(!first.contains("acme: finished"), "{first}");
    let rest = output(&mut batch("30000"));
    assert_mentions(&rest, &["acme: finished 29400, 29 failed", "bolt: finished 300, 0 failed"]);
    assert_mentions(&output(&mut batch("0")), &["acme: finished 0, 0 failed"]);
}

//! The examples, as processes.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::*;

fn example(name: &str) -> Command {
    let test = std::env::current_exe().unwrap();
    let path = test.ancestors().nth(2).unwrap().join("examples").join(name);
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

//! Each command, for people and as JSON, and its exit codes.

use serde_json::{Value, json};

use crate::process::{assert_mentions, perdure, until};
use crate::site::Site;

fn ids(page: &Value) -> Vec<&str> {
    page["runs"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).collect()
}

#[test]
fn start_and_result_tell_how_a_run_has_ended() {
    let site = Site::new();
    let _worker = site.worker("only");
    assert_eq!(site.perdure("start echo --id a --input [1,2]").ok(), "a");
    assert_eq!(site.perdure("result a").ok(), "[1,2]");
    let outcome = json!({ "id": "a", "stage": "completed", "result": [1, 2] });
    assert_eq!(site.perdure("result a --timeout 0s").json(), outcome);
    assert_eq!(site.perdure("start echo --id a --input [1,2] --wait").json(), outcome);
    let random = site.perdure("start echo").json();
    assert_eq!(site.perdure("result").arg(random["id"].as_str().unwrap()).ok(), "null");

    site.perdure(r#"start refuse --id b --input "no" --wait"#).fails(1, &["\"b\"", "no"]);
    let failed = site.perdure("result b --json").spawn().exits(1).out();
    assert_eq!(serde_json::from_str::<Value>(&failed).unwrap()["stage"], "failed");
    site.perdure("start echo --priority high").fails(2, &["--priority"]);
    site.perdure("result typo").fails(3, &["typo"]);
    site.perdure("start approve --id a").fails(4, &["echo"]);
    site.perdure(r#"start broken --id c --input "oops" --wait"#).fails(5, &["oops"]);
    site.perdure("start refuse --input 1 --wait").fails(5, &["string"]);
    site.perdure("start approve --id d --timeout 10ms").fails(8, &["\"d\" has not finished"]);
}

#[test]
fn a_wait_says_which_run_it_is_for_and_what_holds_it_up() {
    let site = Site::new();
    let mut started = site.perdure("start approve --id a --group gpu").spawn();
    assert_mentions(&started.exits(0).err(), &["no worker", "approve", "gpu"]);
    site.perdure("show a").shows(&["no worker", "approve", "gpu"]);
    let _worker = site.worker("only");
    site.perdure("start approve --id b --after 1h").ok();
    site.perdure("start approve --id c").ok();
    site.perdure("suspend c").ok();
    let lines = ["result a", "result b", "result c", "start approve --wait"];
    let [mut lacking, mut pending, mut suspended, mut unnamed] =
        lines.map(|line| site.perdure(line).spawn());
    lacking.prints("no worker");
    pending.prints("run \"b\" is pending until 2");
    suspended.prints("run \"c\" is suspended");
    // Or else whoever interrupts the wait could not find the run again.
    unnamed.prints("waiting for run");
    assert_mentions(&unnamed.err(), &[ids(&site.perdure("list --limit 1").json())[0]]);
}

#[test]
fn show_gives_a_status_a_journal_and_progress() {
    let site = Site::new();
    let _worker = site.worker("only");
    site.perdure(r#"start echo --id a --input "text" --tag x --tag y --wait"#).ok();
    let fields = ["id a", "function echo", "stage completed", "tags x, y", "result \"text\""];
    site.perdure("show a").shows(&fields);
    assert_eq!(site.status("a")["result"], "text");
    site.perdure("show typo").fails(3, &["typo"]);
    site.perdure("show typo --journal").fails(3, &["typo"]);
    site.perdure("show a --journal").shows(&["called step repeat \"text\"", "settled \"text\""]);
    let journal = site.perdure("show a --journal").json();
    assert!(journal["entries"].as_array().unwrap().iter().any(|entry| entry["target"] == "repeat"));

    site.perdure(r#"start stumbles --id b --input "slippery""#).ok();
    until("a failure", || site.status("b")["pending"][0]["last_error"] == "slippery");
    until("a pause", || site.perdure("show b").ok().contains("next attempt at"));
    site.perdure("show b").shows(&["stage running", "step stumble", "failed: slippery"]);

    site.perdure("start collect --id c").ok();
    site.waits_for("c", "signal");
    assert_eq!(site.perdure("show c --progress").json(), json!({ "progress": null }));
    site.perdure("signal c number --input 4").ok();
    until("its progress", || site.perdure("show c --progress").ok() == "[4]");
    site.perdure("show c").shows(&["signal number"]);
}

#[test]
fn list_filters_counts_and_pages() {
    let site = Site::new();
    site.perdure("list").shows(&["ID FUNCTION STAGE STARTED TAGS"]);
    let _worker = site.worker("only");
    site.perdure("start echo --id a1 --tag red --wait").ok();
    site.perdure("start approve --id a2 --tag red --tag big --tenant ada --priority -1").ok();
    site.perdure("start echo --id b1 --at 2999-01-01T00:00:00Z").ok();
    site.perdure("list").shows(&["a1 echo completed", "a2 approve running", "b1 echo pending"]);
    for (flags, expected) in [
        ("", &["b1", "a2", "a1"][..]),
        ("--stage pending,Completed", &["b1", "a1"]),
        ("--function approve", &["a2"]),
        ("--id-prefix b", &["b1"]),
        ("--tag red --tag big", &["a2"]),
        ("--started-before 2001-01-01T00:00:00Z", &[]),
        ("--started-since 2001-01-01T00:00:00Z --tag red", &["a2", "a1"]),
    ] {
        assert_eq!(ids(&site.perdure("list").words(flags).json()), expected, "{flags}");
        assert_eq!(site.perdure("list --count").words(flags).json()["count"], expected.len());
    }
    let first = site.perdure("list --limit 2").json();
    let cursor = first["next"].as_str().unwrap();
    assert_mentions(&site.perdure("list --limit 2").spawn().exits(0).err(), &["--all", cursor]);
    assert_eq!(ids(&site.perdure("list --after").arg(cursor).json()), ["a1"]);
    let pages = site.perdure("list --limit 1 --all").pages();
    assert_eq!(pages.iter().flat_map(ids).collect::<Vec<_>>(), ["b1", "a2", "a1"]);
    assert_eq!(site.perdure("list --limit 1 --all").ok().lines().count(), 4);
    assert_eq!(site.perdure("list --count --namespace other").ok(), "0");
    site.perdure("list --stage asleep").fails(2, &["asleep", "suspended"]);
    site.perdure("list --after nonsense").fails(2, &["nonsense", "page"]);
    site.perdure("list --started-since yesterday").fails(2, &["yesterday", "like 2027"]);
}

#[test]
fn signals_and_promises_act_once() {
    let site = Site::new();
    let _worker = site.worker("only");
    site.perdure("start collect --id a").ok();
    assert_eq!(site.perdure("signal a number --input -5 --request-id x").ok(), "signalled a");
    site.perdure("signal a number --input -5 --request-id x").ok();
    let done = site.perdure("signal a number --input 0").json();
    assert_eq!(done, json!({ "id": "a", "done": "signalled" }));
    assert_eq!(site.perdure("result a").ok(), "[-5]");
    site.perdure("signal typo number").fails(3, &["typo"]);
    site.perdure("signal a number --input 1").fails(4, &["\"a\""]);

    site.perdure("start approve --id b").ok();
    site.waits_for("b", "promise");
    site.perdure("resolve b --input true").fails(2, &["name of its promise"]);
    site.perdure("resolve b approval --input 7").fails(2, &["bool"]);
    assert_eq!(site.perdure("resolve b approval --input true").ok(), "resolved b");
    assert_eq!(site.perdure("result b").ok(), "true");
    site.perdure("resolve b approval --input false").fails(4, &["\"b\""]);
    site.perdure("start approve --id c").ok();
    let rejected = site.perdure(r#"resolve c approval --reject --input "costly""#).json();
    assert_eq!(rejected["done"], "rejected");
    site.perdure("result c").fails(1, &["costly"]);

    // A mistyped id of a run makes one of these, so the answer says what it was.
    assert_eq!(site.perdure("resolve d --input 2").ok(), "resolved the standalone promise d");
    assert_eq!(site.perdure("result d").ok(), "2");
    site.perdure("show d").shows(&["function (promise)"]);
    site.perdure(r#"resolve e --reject --input "never""#).shows(&["rejected"]);
    site.perdure("result e").fails(1, &["never"]);
}

#[test]
fn runs_are_suspended_resumed_cancelled_terminated_and_purged() {
    let site = Site::new();
    let _worker = site.worker("only");
    for id in ["a", "b", "c"] {
        site.perdure("start approve --id").arg(id).ok();
    }
    assert_eq!(site.perdure("suspend a b").ok(), "suspended a\nsuspended b");
    assert_eq!(site.status("a")["stage"], "suspended");
    let resumed = ["a", "b"].map(|id| json!({ "id": id, "done": "resumed" }));
    assert_eq!(site.perdure("resume a b").pages(), resumed);
    site.perdure("purge a").fails(4, &["\"a\""]);

    let mut partly = site.perdure("cancel typo a").spawn();
    assert_eq!(partly.exits(3).out(), "asked to cancel a\n");
    assert_mentions(&partly.err(), &["typo"]);
    site.perdure("result a").fails(1, &["cancelled"]);
    assert_eq!(site.perdure("terminate b --reason obsolete").ok(), "terminated b");
    site.perdure("result b").fails(1, &["obsolete"]);
    site.perdure("show b").shows(&["stage terminated", "obsolete"]);
    assert_eq!(site.perdure("purge a b").ok(), "purged a\npurged b");
    assert_eq!(ids(&site.perdure("list").json()), ["c"]);
    site.perdure("cancel").fails(2, &["ID"]);
}

#[test]
fn a_reader_that_has_gone_cuts_no_work_short_and_hides_no_failure() {
    let site = Site::new();
    site.perdure("start approve --id a").ok();
    site.perdure("list").without_reader_of_stdout().ok();
    site.perdure("show typo").without_reader_of_stderr().fails(3, &[]);
    site.perdure("result a --timeout 0s --json").without_reader_of_stdout().fails(8, &[]);

    // More ids than are under way at once.
    site.perdure("start approve --id z").ok();
    let many = site.perdure("suspend").words(&"a ".repeat(1000)).arg("z");
    many.without_reader_of_stdout().ok();
    assert_eq!(site.status("z")["stage"], "suspended");
}

#[test]
fn schedules_are_set_shown_paused_and_deleted() {
    let site = Site::new();
    let _worker = site.worker("only");
    let nightly = site.perdure("schedule set nightly echo --zone Europe/Berlin --overlap queue");
    nightly.arg("--cron").arg("30 2 * * *").shows(&["30 2 * * * in Europe/Berlin", "queue"]);
    let often = site.perdure("schedule set often echo --every 1s --input 3 --catch-up skip").json();
    assert_eq!(often["id"], "often");
    site.perdure("schedule list").shows(&["nightly echo 30 2 * * *", "often echo every 1s"]);
    assert_eq!(site.perdure("schedule list").json()["schedules"], json!(["nightly", "often"]));
    until("a run", || site.perdure("list --count --stage completed --function echo").ok() != "0");

    assert_eq!(site.perdure("schedule pause often").ok(), "paused often");
    site.perdure("schedule show often").shows(&["input 3", "catch up skip", "next paused"]);
    assert_eq!(site.perdure("schedule resume often").json()["done"], "resumed");
    assert_eq!(site.perdure("schedule show often").json()["is_paused"], false);
    assert_eq!(site.perdure("schedule delete often").ok(), "deleted often");
    for action in ["show", "pause", "resume", "delete"] {
        site.perdure(&format!("schedule {action} often")).fails(3, &["often"]);
    }
    site.perdure("schedule set x echo").fails(2, &["--cron", "--every"]);
    site.perdure("schedule set x echo --every 1h --cron @daily").fails(2, &["--cron", "--every"]);
    site.perdure("schedule set x echo --cron sometimes").fails(2, &["sometimes"]);
    site.perdure("schedule set x echo --cron @daily --zone Mars").fails(2, &["Mars"]);
}

#[test]
fn entities_are_called_shown_listed_and_deleted() {
    let site = Site::new();
    let send = "entity send Account ada add --input 5 --request-id x";
    assert_eq!(site.perdure(send).ok(), "sent to Account/ada");
    assert_eq!(site.perdure(send).json()["done"], "sent to");
    site.perdure("entity show Account ada").shows(&["state none", "1 operation", "no worker"]);
    let _worker = site.worker("only");
    assert_eq!(site.perdure("entity ask Account ada balance").ok(), "5");
    assert_eq!(site.perdure("entity ask Account bo add --input -2").json()["result"], -2);
    assert_eq!(site.perdure("entity list Account").ok(), "ada\nbo");
    assert_eq!(site.perdure("entity list Account").json()["keys"], json!(["ada", "bo"]));
    site.perdure(r#"entity ask Account ada object --input "closed""#).fails(1, &["closed"]);
    site.perdure("entity ask Account ada typo").fails(2, &["typo"]);
    site.perdure("entity ask Account ada add --input true").fails(2, &["i64"]);

    site.perdure(r#"start hold --id holder --input "ada""#).ok();
    site.waits_for("holder", "promise");
    site.perdure("entity show Account ada").shows(&[r#""balance":5"#, "locked by holder"]);
    let mut asking = site.perdure("entity ask Account ada add --input 1").spawn();
    asking.prints("run \"holder\" has the entity locked");
    site.perdure("resolve holder release").ok();
    assert_eq!(asking.exits(0).out(), "6\n");
    assert_eq!(site.perdure("entity resume Account ada").ok(), "resumed Account/ada");
    assert_eq!(site.perdure("entity delete Account ada").ok(), "deleted Account/ada");
    assert_eq!(site.perdure("entity show Account ada").json().get("state"), None);
}

#[test]
fn workers_are_listed_with_their_code() {
    let site = Site::new();
    assert_eq!(site.perdure("workers").json(), json!({ "workers": [] }));
    let _workers = ["foo", "bar"].map(|name| site.worker(name));
    site.perdure("workers").shows(&["NAME SINCE STEPS", "0 of 8192 foo", "0 of 8192 bar, say"]);
    assert_eq!(site.perdure("workers").json()["workers"][1]["steps"], json!(["say"]));
}

#[test]
fn help_and_completions_need_no_server() {
    let directory = tempfile::tempdir().unwrap();
    let perdure = |line: &str| perdure(directory.path(), line);
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        perdure("completions").arg(shell).shows(&["terminate", "id-prefix", "tls-key"]);
    }
    perdure("completions dos").fails(2, &["bash"]);
    perdure("strat").fails(2, &["start"]);
    perdure("").fails(2, &["Usage"]);

    let (help, manual) = (perdure("--help").ok(), include_str!("../../../../docs/command-line.md"));
    assert_mentions(&help, &["8 the wait timed out"]);
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for name in lines.map_while(|line| line.split_whitespace().next()).filter(|n| *n != "help") {
        perdure(name).arg("--help").shows(&["Usage"]);
        assert!(
            manual.contains(&format!("`{name}")) || manual.contains(&format!("perdure {name}"))
        );
    }
}

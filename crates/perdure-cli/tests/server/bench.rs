//! `perdure bench --url`.

use crate::site::Site;

fn each_reports(workloads: &[(&str, &str)]) {
    let site = Site::new();
    for (line, figure) in workloads {
        let report = site.perdure("bench").words(line).json();
        assert!(report[figure].as_f64().unwrap() > 0.0, "{figure} in {report}");
    }
    site.perdure("bench hello3 --runs 1").shows(&["hello3"]);
}

#[test]
fn each_loop_of_runs_works_against_a_server() {
    let lines = [
        "hello5 --runs 20",
        "hello3 --runs 3",
        "sequence100 --runs 1",
        "fanout1000 --runs 1",
        "bank --runs 20",
        "wordcount --runs 1",
        "images --runs 1",
        "waiting --runs 20",
        "hello5 --runs 20 --http",
        "hello3 --runs 3 --http",
        "sequence100 --runs 1 --http",
        "hello5 --runs 20 --resonate",
        "empty --runs 20",
    ];
    each_reports(&lines.map(|line| (line, "per_second")));
}

#[test]
fn each_special_workload_works_against_a_server() {
    each_reports(&[
        ("list --runs 1000", "loaded_p50_ms"),
        ("collision --runs 1", "share_of_plain_speed"),
        ("long --runs 100", "replayed_entries_per_second"),
        ("payload --runs 1", "large_run_ms"),
        ("crowd --runs 20", "workers"),
        ("crowd --runs 20 --http", "workers"),
        ("overload --seconds 0.3", "most_waiting"),
    ]);
}

#[test]
fn what_does_not_fit_a_server_is_refused() {
    let site = Site::new();
    site.perdure("bench timers --runs 1").fails(2, &["--url"]);
    site.perdure("bench pending --runs 1").fails(2, &["--url"]);
    site.perdure("bench bank --runs 1 --http").fails(2, &["--http is for"]);
    site.perdure("bench bank --runs 1 --resonate").fails(2, &["--resonate is for"]);
    site.perdure("bench hello3 --runs 1 --store other").fails(2, &["--store"]);
}

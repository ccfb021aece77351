use std::process::{Command, Output};

fn bench(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_perdure"))
        .arg("bench")
        .args(arguments.split(' '))
        .output()
        .unwrap()
}

#[test]
fn each_workload_reports_its_figures() {
    for workload in ["hello5", "hello3", "sequence100", "fanout1000", "bank", "wordcount", "images"]
    {
        let output = bench(&format!("{workload} --runs 3 --json --memory 64MiB --pipelining all"));
        assert!(output.status.success(), "{output:?}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((&report["workload"], &report["runs"]), (&workload.into(), &3.into()));
        for figure in
            ["per_second", "p50_ms", "p95_ms", "p99_ms", "commits_per_run", "log_bytes_per_run"]
        {
            assert!(report[figure].as_f64().unwrap() > 0.0, "{figure} in {report}");
        }
        assert!(report.get("bytes_per_run").is_some() && report.get("peak_rss_mib").is_some());
    }
}

#[test]
fn each_special_workload_reports_its_own_figure() {
    for (arguments, figure) in [
        ("wordcount --runs 2", "signals_per_second"),
        ("collision --runs 1", "share_of_plain_speed"),
        ("list --runs 1000", "loaded_p50_ms"),
        ("waiting --runs 100", "per_second"),
        ("long --runs 100", "replayed_entries_per_second"),
        ("timers --runs 100", "drained_per_second"),
        ("pending --runs 100", "drained_per_second"),
        ("payload --runs 1", "large_run_ms"),
        ("overload --seconds 0.3", "most_waiting"),
    ] {
        let output = bench(&format!("{arguments} --json"));
        assert!(output.status.success(), "{output:?}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(report[figure].as_f64().unwrap() > 0.0, "{figure} in {report}");
    }
}

#[test]
fn a_bad_option_is_named() {
    for option in
        ["--seconds 0", "--runs 0", "--commit-delay soon", "--memory 5", "--pipelining some"]
    {
        let output = bench(&format!("hello3 {option}"));
        let name = option[2..].split(' ').next().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(name));
    }
}

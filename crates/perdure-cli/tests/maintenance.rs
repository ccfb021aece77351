use std::path::Path;
use std::process::Command;

fn perdure(directory: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_perdure"));
    let output = command.current_dir(directory).args(arguments.split(' ')).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

#[test]
fn a_store_is_verified_backed_up_and_restored() {
    let directory = tempfile::tempdir().unwrap();
    let perdure = |arguments| perdure(directory.path(), arguments);
    perdure("bench hello5 --runs 100 --store data").unwrap();
    perdure("backup --store data --to saved").unwrap();
    assert!(perdure("restore --from saved --store data").unwrap_err().contains("already holds"));

    std::fs::remove_file(directory.path().join("data/log/0000000001.log")).unwrap();
    assert!(perdure("verify --store data").unwrap_err().contains("0000000001.log"));
    assert!(perdure("backup --store data --to other").unwrap_err().contains("0000000001.log"));

    perdure("restore --from saved --store restored").unwrap();
    assert!(perdure("verify --store restored").unwrap().contains("100 finished runs"));
    assert!(perdure("verify --store restored --json").unwrap().contains(r#""finished_runs":100"#));
    assert!(perdure("verify --store typo").unwrap_err().contains("typo"));
    assert!(perdure("verify --store .").unwrap_err().contains("not a Perdure store"));
    assert!(!directory.path().join("typo").exists());
}

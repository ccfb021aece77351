//! Each line of `tests/ui` that ends in `//~ text` gets a compile error with that text.
//!
//! Whole messages are not compared, since the compiler rewords its part with each release.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn files_in(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn each_misuse_is_explained_where_it_is() {
    let units = files_in(&crate::support::built()).flat_map(|package| files_in(&package));
    let outputs: Vec<_> = units.map(|unit| unit.join("out")).filter(|out| out.exists()).collect();
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libperdure-") && name.ends_with(".rlib")
    };
    let modified = |path: &PathBuf| path.metadata().unwrap().modified().unwrap();
    let library = outputs
        .iter()
        .flat_map(|out| files_in(out))
        .filter(is_library)
        .max_by_key(modified)
        .unwrap();
    let (output, mut checked) = (tempfile::tempdir().unwrap(), 0);
    for file in files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ui")) {
        let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
        rustc.args(["--edition=2024", "--emit=metadata", "--error-format=short"]).arg(&file);
        rustc.arg(format!("--extern=perdure={}", library.display()));
        rustc.args(outputs.iter().map(|out| format!("-Ldependency={}", out.display())));
        let errors = rustc.current_dir(&output).output().unwrap().stderr;
        let errors = String::from_utf8(errors).unwrap();
        for (number, line) in (1..).zip(fs::read_to_string(&file).unwrap().lines()) {
            let Some((_, text)) = line.split_once("//~ ") else { continue };
            let place = format!("{}:{number}:", file.display());
            let is_it = |error: &str| error.starts_with(&place) && error.contains(text);
            assert!(errors.lines().any(is_it), "{place} should say {text:?}:\n{errors}");
            checked += 1;
        }
    }
    assert!(checked >= 35);
}

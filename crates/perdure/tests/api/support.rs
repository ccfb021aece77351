use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use perdure::{Client, Context, EngineBuilder, Error, ErrorKind, Result, RunState, StepContext};
use tempfile::TempDir;
use tokio::sync::watch;

pub use crate::way::*;

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A directory, and an outside world that lasts through restarts.
pub struct World {
    pub directory: TempDir,
    pub outside: Outside,
}

#[derive(Clone)]
pub struct Outside {
    notes: Arc<Mutex<Vec<String>>>,
    gate: watch::Sender<bool>,
}

impl Outside {
    pub fn of(cx: &StepContext) -> &Self {
        cx.state().unwrap()
    }

    pub fn note(&self, text: impl Into<String>) {
        self.notes.lock().unwrap().push(text.into());
    }

    pub async fn pass_gate(&self) {
        self.gate.subscribe().wait_for(|open| *open).await.unwrap();
    }
}

impl World {
    pub fn new() -> Self {
        let outside = Outside { notes: Arc::default(), gate: watch::Sender::new(false) };
        Self { directory: tempfile::tempdir().unwrap(), outside }
    }

    pub async fn open(&self, builder: EngineBuilder) -> Opened {
        let builder = builder.register(note).register(gate).register(echo).register(one_note);
        open_in(self.directory.path(), builder.state(self.outside.clone())).await
    }

    pub fn notes(&self) -> Vec<String> {
        self.outside.notes.lock().unwrap().clone()
    }

    pub async fn noted(&self, text: &str) {
        until(text, async || self.notes().iter().any(|found| found == text)).await;
    }

    pub fn open_gate(&self) {
        self.outside.gate.send_replace(true);
    }
}

#[macro_export]
macro_rules! with {
    ($($item:expr),*) => { perdure::Engine::builder()$(.register($item))* };
}

#[perdure::step]
pub async fn note(cx: StepContext, text: String) -> Result<String> {
    Outside::of(&cx).note(&text);
    Ok(text)
}

#[perdure::function]
pub async fn one_note(cx: Context, text: String) -> Result<String> {
    cx.call(note, text).await
}

#[perdure::step]
pub async fn gate(cx: StepContext) -> Result<()> {
    Outside::of(&cx).note("at the gate");
    Outside::of(&cx).pass_gate().await;
    Ok(())
}

#[perdure::step]
pub async fn echo(number: u64) -> Result<u64> {
    Ok(number)
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "waited in vain for: {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

pub async fn parked(engine: &Client, id: &str) -> String {
    let state = async || engine.status(id).await.unwrap().state;
    until("the run to stop", async || state().await != RunState::Running).await;
    match state().await {
        RunState::Parked { reason } => reason,
        other => panic!("run {id} is {other:?}, not parked"),
    }
}

/// Why a run cannot go on without code that is missing. It parks, or on a server it waits.
pub async fn lacking(engine: &Client, id: &str) -> String {
    if !IS_REMOTE {
        return parked(engine, id).await;
    }
    let status = async || engine.status(id).await.unwrap();
    until("the run to need a worker", async || status().await.needs_worker.is_some()).await;
    assert_eq!(status().await.state, RunState::Running);
    status().await.needs_worker.unwrap()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

#[track_caller]
pub fn assert_error<T: std::fmt::Debug>(
    result: Result<T>,
    kind: ErrorKind,
    parts: &[&str],
) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_mentions(&error.to_string(), parts);
    error
}

/// Every file under a directory, by its path within it.
pub fn files_of(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read =
        |path: PathBuf| Some((path.strip_prefix(directory).unwrap().into(), fs::read(&path).ok()?));
    paths_under(directory).into_iter().filter_map(read).collect()
}

pub fn write_files(directory: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) {
    for (path, bytes) in files {
        let path = directory.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

pub fn bytes_under(directory: &Path) -> u64 {
    paths_under(directory).iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum()
}

fn paths_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { paths_under(&path) } else { vec![path] }).collect()
}

/// Text that does not compress, the same for each seed.
pub fn noise(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

#[perdure::function]
pub async fn noisy(_: Context, seed: u64, length: usize) -> Result<String> {
    Ok(noise(seed, length))
}

/// Where Cargo builds this profile: a directory for each package, and in that one for each unit.
pub fn built() -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .find(|path| path.ends_with("build"))
        .unwrap()
        .into()
}

const CHILD_DIRECTORY: &str = "PERDURE_TEST_CHILD_DIRECTORY";

/// The directory to work in, if this process is a test's child.
pub fn as_child() -> Option<PathBuf> {
    std::env::var_os(CHILD_DIRECTORY).map(PathBuf::from)
}

/// Runs the calling test again, in a process where [`as_child`] gives `directory`.
pub fn spawn_child(directory: &Path) -> Process {
    spawn_child_as(Command::new(std::env::current_exe().unwrap()), directory)
}

/// The same, where `command` ends in this program's path.
pub fn spawn_child_as(mut command: Command, directory: &Path) -> Process {
    let test = std::thread::current().name().unwrap().to_owned();
    command.args(["--exact", &test, "--nocapture"]).env(CHILD_DIRECTORY, directory);
    Process(command.current_dir(directory).stdout(Stdio::null()).spawn().unwrap())
}

/// Gets SIGKILL when it is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

//! Child processes, and what they print.

use std::ffi::OsStr;
use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain for: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Any run of white space counts as one space, so the width of a column does not matter.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(squeezed.contains(part), "{part:?} is not in: {text}");
    }
}

/// A command that has none of the developer's settings.
pub struct Call {
    command: Command,
    url: Option<String>,
    outputs: [NamedTempFile; 2],
}

/// The command `perdure`, with the words of a line as its arguments.
pub fn perdure(directory: &Path, line: &str) -> Call {
    Call::of(env!("CARGO_BIN_EXE_perdure"), directory).words(line)
}

impl Call {
    pub fn of(program: impl AsRef<OsStr>, directory: &Path) -> Self {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PERDURE_") && name != "PERDURE_CHECK_REPLAY" {
                command.env_remove(name);
            }
        }
        let outputs = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [out, err] = outputs.each_ref().map(|file| file.reopen().unwrap());
        command.current_dir(directory).stdin(Stdio::piped()).stdout(out).stderr(err);
        Self { command, url: None, outputs }
    }

    pub fn words(self, line: &str) -> Self {
        line.split_whitespace().fold(self, Self::arg)
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// It goes after all other arguments.
    pub fn url(self, url: &str) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, bytes: &[u8]) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
        self.command.stdin(file);
        self
    }

    pub fn without_reader_of_stdout(mut self) -> Self {
        self.command.stdout(std::io::pipe().unwrap().1);
        self
    }

    pub fn without_reader_of_stderr(mut self) -> Self {
        self.command.stderr(std::io::pipe().unwrap().1);
        self
    }

    pub fn spawn(mut self) -> Process {
        let arguments = self.command.get_args().map(OsStr::to_string_lossy);
        let line = arguments.collect::<Vec<_>>().join(" ").escape_debug().to_string();
        self.command.args(self.url.iter().flat_map(|url| ["--url", url]));
        Process { child: self.command.spawn().unwrap(), line, outputs: self.outputs }
    }

    /// What it prints, if it exits with zero.
    #[track_caller]
    pub fn ok(self) -> String {
        self.spawn().exits(0).out().trim_end().into()
    }

    #[track_caller]
    pub fn shows(self, parts: &[&str]) {
        assert_mentions(&self.ok(), parts);
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let [value] = self.pages().try_into().expect("one line");
        value
    }

    #[track_caller]
    pub fn pages(self) -> Vec<Value> {
        self.arg("--json").ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Returns the complaint.
    #[track_caller]
    pub fn fails(self, code: i32, parts: &[&str]) -> String {
        let complaint = self.spawn().exits(code).err();
        assert_mentions(&complaint, parts);
        complaint
    }
}

/// Gets SIGKILL when it is dropped. What it printed then goes into the test's output.
pub struct Process {
    child: Child,
    line: String,
    outputs: [NamedTempFile; 2],
}

impl Process {
    pub fn out(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.outputs[0]).unwrap()).into()
    }

    pub fn err(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.outputs[1]).unwrap()).into()
    }

    #[track_caller]
    pub fn prints(&mut self, text: &str) {
        until(text, || {
            let (end, is_printed) = (self.end(), (self.out() + &self.err()).contains(text));
            assert!(is_printed || end.is_none(), "it ended without printing {text:?}");
            is_printed
        });
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.end(), None, "it ended by itself: {}", self.line);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }

    pub fn end(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn exits(&mut self, code: i32) -> &Self {
        until(&format!("the end of: {}", self.line), || self.end().is_some());
        assert_eq!(self.end().unwrap().code(), Some(code), "{}\n{}", self.line, self.err());
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let printed: String = (self.out() + &self.err()).chars().take(4000).collect();
        print!("$ {}\n{printed}", self.line);
    }
}

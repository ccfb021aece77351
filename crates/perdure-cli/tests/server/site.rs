//! A server in a directory of its own.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::process::{Call, Process, perdure, until};
use crate::worker;

/// A port that nothing else is given, even while no server listens on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }
}

/// Waits until it serves, and gives its URL.
pub fn serving(call: Call) -> (Process, String) {
    let mut server = call.spawn();
    server.prints("serving at ");
    until("the whole line", || server.out().ends_with('\n'));
    let url = server.out().trim().strip_prefix("serving at ").unwrap().into();
    (server, url)
}

pub fn write(directory: impl AsRef<Path>, name: &str, bytes: impl AsRef<[u8]>) {
    let path = directory.as_ref().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub struct Site {
    pub server: Process,
    pub url: String,
    pub port: Port,
    pub directory: TempDir,
    line: String,
}

impl Site {
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(flags: &str) -> Self {
        let (directory, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let line = format!("serve --listen {} {flags}", port.address());
        let (server, url) = serving(perdure(directory.path(), &line));
        Self { server, url, port, directory, line }
    }

    pub fn serve_again(&mut self) {
        self.server = serving(perdure(self.path(), &self.line)).0;
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn perdure(&self, line: &str) -> Call {
        perdure(self.path(), line).url(&self.url)
    }

    pub fn worker(&self, name: &str) -> Process {
        let mut worker = worker::call(self.path(), &self.url, name).spawn();
        worker.prints(worker::READY);
        worker
    }

    pub fn has_worker(&self, name: &str) -> bool {
        let workers = self.perdure("workers").json();
        workers["workers"].as_array().unwrap().iter().any(|worker| worker["name"] == name)
    }

    pub fn status(&self, id: &str) -> Value {
        self.perdure("show").arg(id).json()
    }

    /// Until the run's oldest unsettled call is of this kind.
    pub fn waits_for(&self, id: &str, kind: &str) {
        until(kind, || self.status(id)["pending"][0]["waits_for"] == kind);
    }
}

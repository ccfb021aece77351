//! A worker and client on the Rust SDK. harness/program.py describes how it is driven.
// Denied here and not in the manifest, which also builds the SDK's own suite.
#![deny(warnings)]

mod commands;
mod functions;
mod world;

use std::path::PathBuf;
use std::sync::Arc;

use resonate_sdk::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use self::world::World;

#[derive(Deserialize)]
struct Settings {
    url: String,
    group: String,
    name: String,
    world: PathBuf,
    ttl: u64,
    token: Option<String>,
    key: Option<u8>,
    prefix: Option<String>,
    #[serde(default)]
    empty: bool,
}

struct Xor(u8);

impl Encryptor for Xor {
    fn encrypt(&self, data: &[u8]) -> Result<Vec<u8>> {
        Ok(data.iter().map(|byte| byte ^ self.0).collect())
    }

    fn decrypt(&self, data: &[u8]) -> Result<Vec<u8>> {
        self.encrypt(data)
    }
}

// With one thread, no work arrives between connecting and registering.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let settings: Settings = serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?;
    let resonate = Resonate::new(ResonateConfig {
        url: Some(settings.url),
        group: Some(settings.group),
        ttl: Some(settings.ttl),
        token: settings.token,
        encryptor: settings.key.map(|key| Box::new(Xor(key)) as _),
        prefix: settings.prefix,
        ..Default::default()
    });
    let world = World { folder: settings.world, worker: settings.name };
    let resonate = Arc::new(resonate.with_dependency(world));
    if !settings.empty {
        functions::register(&resonate)?;
    }

    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let (number, name, fields): (u64, String, _) = serde_json::from_str(&line)?;
        let resonate = Arc::clone(&resonate);
        tokio::spawn(async move {
            let reply = match commands::perform(&resonate, &name, fields).await {
                Ok(value) => json!({"value": value}),
                Err(error) => json!({"error": error.to_string()}),
            };
            println!("{}", json!([number, reply]));
        });
    }
    resonate.stop().await
}

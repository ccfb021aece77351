//! The settings file. A flag overrides the environment, which overrides this.

use std::path::{Path, PathBuf};

use perdure::{Error, Result};
use serde::Deserialize;

use crate::input::read_file;
use crate::{connection, serve};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub server: serve::Settings,
    pub client: connection::Settings,
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text = read_file(path)?;
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            // The parser would quote the line or the value, either of which may be a secret.
            let line = error.span().map_or(1, |span| {
                text.as_bytes()[..span.start].split(|byte| *byte == b'\n').count()
            });
            let why = match error.message().rsplit_once(", expected ") {
                Some((found, expected)) if found.starts_with("invalid") => {
                    format!("expected {expected}")
                }
                _ => error.message().trim().into(),
            };
            Error::invalid(format_args!("{path:?}, line {line}: {why}"))
        })?;
        let directory = path.parent().unwrap_or(path);
        for relative in config.server.paths().chain(config.client.paths()) {
            *relative = directory.join(&*relative);
        }
        Ok(config)
    }
}

/// A secret that is given in a file, or else as it is.
pub fn secret(given: Option<String>, file: Option<&PathBuf>) -> Result<Option<String>> {
    Ok(file.map(|file| read_file(file)).transpose()?.or(given))
}

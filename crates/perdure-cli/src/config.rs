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

/// The token of the flags, or else of the environment, or else of the settings file. Clap could not
/// tell `--token` from a variable that names a file.
pub fn token(flags: Secret<'_>, saved: Secret<'_>) -> Result<Option<String>> {
    let variable = |name| std::env::var_os(name);
    let (text, file) = (variable("PERDURE_TOKEN"), variable("PERDURE_TOKEN_FILE"));
    let (text, file) = (text.map(|text| text.to_string_lossy().into()), file.map(PathBuf::from));
    let sources = [
        (flags, "--token or --token-file"),
        ((&text, &file), "PERDURE_TOKEN or PERDURE_TOKEN_FILE"),
        (saved, "`token` or `token_file`"),
    ];
    sources.into_iter().find_map(|(given, names)| secret(given, names).transpose()).transpose()
}

/// A secret as it is, or the file that holds it.
pub type Secret<'a> = (&'a Option<String>, &'a Option<PathBuf>);

pub fn secret((text, file): Secret<'_>, names: &str) -> Result<Option<String>> {
    match (text, file) {
        (Some(_), Some(_)) => Err(Error::invalid(format_args!("give either {names}, not both"))),
        (_, Some(file)) => read_file(file).map(Some),
        (text, None) => Ok(text.clone()),
    }
}

//! The settings file. A flag overrides the environment, which overrides this.

use std::path::{Path, PathBuf};

use perdure::{Error, Result};
use serde::Deserialize;

use crate::input::{read_file, read_secret};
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
            Error::invalid(format_args!("{path:?}, {}", explain(&error, &text)))
        })?;
        let directory = path.parent().unwrap_or(path);
        for relative in config.server.paths().chain(config.client.paths()) {
            *relative = directory.join(&*relative);
        }
        Ok(config)
    }
}

/// The parser would quote the line or the value, either of which may be a secret.
fn explain(error: &toml::de::Error, text: &str) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let why = match error.message().rsplit_once(", expected ") {
        Some((found, expected)) if found.starts_with("invalid") => {
            let line = before.rsplit('\n').next().unwrap_or_default();
            let key = line.split_once('=').map(|(key, _)| key.trim()).filter(|key| {
                key.bytes().all(|byte| byte.is_ascii_lowercase() || b"_.".contains(&byte))
            });
            let place = key.map_or(String::new(), |key| format!(" in `{key}`"));
            format!("expected {}{place}", expected.replace("a sequence", "a list"))
        }
        _ => error.message().trim().into(),
    };
    format!("line {}: {why}", before.split('\n').count())
}

/// The token of the flags, or else of the environment, or else of the settings file. Clap could not
/// tell `--token` from a variable that names a file.
pub fn token(flags: Secret<'_>, saved: Secret<'_>) -> Result<Option<String>> {
    let variable = |name| std::env::var_os(name);
    let (text, file) = (variable("PERDURE_TOKEN"), variable("PERDURE_TOKEN_FILE"));
    let (text, file) = (text.map(|text| text.to_string_lossy().into()), file.map(PathBuf::from));
    let sources = [
        (flags, ["--token", "--token-file"]),
        ((&text, &file), ["PERDURE_TOKEN", "PERDURE_TOKEN_FILE"]),
        (saved, ["`token`", "`token_file`"]),
    ];
    sources.into_iter().find_map(|(given, names)| secret(given, names).transpose()).transpose()
}

/// A secret as it is, or the file that holds it.
pub type Secret<'a> = (&'a Option<String>, &'a Option<PathBuf>);

pub fn secret((text, file): Secret<'_>, [of_text, of_file]: [&str; 2]) -> Result<Option<String>> {
    match (text, file) {
        (Some(_), Some(_)) => {
            Err(Error::invalid(format_args!("give either {of_text} or {of_file}, not both")))
        }
        (_, Some(file)) => read_secret(file, of_file).map(Some),
        (text, None) => Ok(text.clone()),
    }
}

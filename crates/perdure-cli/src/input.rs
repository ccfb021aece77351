//! JSON from an argument, a file or standard input.

use std::io::Read;
use std::path::Path;

use clap::Args;
use perdure::server::views::Value;
use perdure::{Error, Result};

/// The limit of a payload, and room for white space around it.
const MAX_BYTES: u64 = 65 << 20;

#[derive(Args)]
pub struct Input {
    /// JSON, or @FILE, or - for standard input. Several parameters are an array
    #[arg(long, short, value_name = "JSON", default_value = "null", allow_hyphen_values = true)]
    input: String,
}

impl Input {
    pub fn read(&self) -> Result<Value> {
        let (text, source) = match (self.input.as_str(), self.input.strip_prefix('@')) {
            ("-", _) => {
                (read_from(Ok(std::io::stdin()), "standard input")?, "standard input".into())
            }
            (_, Some(path)) => (read_file(path.as_ref())?, format!("{path:?}")),
            (json, None) => (json.into(), "the input".into()),
        };
        serde_json::from_str(&text).map_err(|error| {
            let hint = if text == self.input && Path::new(&text).is_file() {
                format!("; to read that file, write @{text}")
            } else if text.starts_with(char::is_alphabetic) {
                "; a string needs its quotes, as in '\"text\"'".into()
            } else {
                String::new()
            };
            Error::invalid(format_args!("{source} is not JSON: {error}{hint}"))
        })
    }
}

pub fn read_file(path: &Path) -> Result<String> {
    read_from(std::fs::File::open(path), &format!("{path:?}"))
}

/// An error names the setting and not the path, which by a slip may be the secret itself.
pub fn read_secret(path: &Path, setting: &str) -> Result<String> {
    read_from(std::fs::File::open(path), &format!("the file that {setting} names"))
}

fn read_from(source: std::io::Result<impl Read>, name: &str) -> Result<String> {
    let (mut bytes, unreadable) =
        (Vec::new(), |error| Error::invalid(format_args!("cannot read {name}: {error}")));
    source
        .and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::invalid(format_args!("{name} is over the limit of 64 MiB")));
    }
    // By its byte order mark, if it has one, as Windows's tools write.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        Err(Error::invalid(format_args!("{name} is not valid {}", encoding.name())))
    } else {
        Ok(text.into_owned())
    }
}

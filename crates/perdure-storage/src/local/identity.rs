//! The FORMAT file: what a directory is, in a few lines of text.

use std::path::Path;

use crate::{Error, Result};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, PartialEq)]
pub(super) struct Identity {
    pub fingerprint: u64,
    pub partitions: u16,
}

impl Identity {
    pub fn render(&self) -> String {
        let Self { fingerprint, partitions } = self;
        let text = format!(
            "perdure store\nformat {FORMAT_VERSION}\nfingerprint {fingerprint:016x}\n\
             partitions {partitions}\n"
        );
        format!("{text}checksum {:08x}\n", crc32fast::hash(text.as_bytes()))
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name));
        // A later format may change everything else in the file.
        if let Some(found) = field("format ").and_then(|version| version.parse().ok())
            && found > FORMAT_VERSION
        {
            return Err(Error::NewerFormat { path: path.into(), found, supported: FORMAT_VERSION });
        }
        let read = || {
            let fingerprint = u64::from_str_radix(field("fingerprint ")?, 16).ok()?;
            Some(Self { fingerprint, partitions: field("partitions ")?.parse().ok()? })
        };
        read()
            .filter(|identity| identity.render() == text)
            .ok_or_else(|| Error::damaged(path, "it is not a FORMAT file as Perdure writes them"))
    }
}

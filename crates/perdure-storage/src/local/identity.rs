//! The FORMAT file: what a directory is, in a few lines of text.

use std::path::Path;

use crate::{Error, Identity, Result};

pub const FORMAT_VERSION: u32 = 1;

impl Identity {
    pub(super) fn render(&self) -> String {
        let Self { fingerprint, partitions, world } = self;
        let world = world.as_ref().map_or(String::new(), |world| format!("world {world}\n"));
        let text = format!(
            "perdure store\nformat {FORMAT_VERSION}\nfingerprint {fingerprint:016x}\n\
             partitions {partitions}\n{world}"
        );
        format!("{text}checksum {:08x}\n", crc32fast::hash(text.as_bytes()))
    }

    pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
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
            let partitions = field("partitions ")?.parse().ok().filter(|count| *count > 0)?;
            Some(Self { fingerprint, partitions, world: field("world ").map(String::from) })
        };
        read()
            .filter(|identity| identity.render() == text)
            .ok_or_else(|| Error::damaged(path, "it is not a FORMAT file as Perdure writes them"))
    }
}

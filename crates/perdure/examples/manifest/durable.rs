//! The durable part: steps that read the tree, and the functions that call them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use perdure::{Context, EngineBuilder, Error, Result, StepContext};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::name::Name;

/// Shared with the steps.
pub struct Tree {
    pub root: PathBuf,
    /// Where this program keeps its own files, which may be inside the tree.
    pub own_files: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub files: Vec<Name>,
    pub directories: Vec<Name>,
}

pub fn register(builder: EngineBuilder) -> EngineBuilder {
    builder.register(list_directory).register(list).register(hash_files).register(hash)
}

#[perdure::function]
pub async fn list_directory(cx: Context, directory: Name) -> Result<Listing> {
    cx.call(list, directory).await
}

/// Each file's digest, or why it could not be read.
#[perdure::function]
pub async fn hash_files(cx: Context, files: Vec<Name>) -> Result<Vec<Result<String, String>>> {
    let digests = cx.join_all(files.into_iter().map(|file| cx.call(hash, file))).await;
    Ok(digests.into_iter().map(|digest| digest.map_err(|error| error.to_string())).collect())
}

// These steps are plain `fn`s, so they may block, and `speculative`, because they only read.
#[perdure::step(speculative)]
fn list(cx: StepContext, directory: Name) -> Result<Listing> {
    let tree = cx.state::<Tree>()?;
    let mut listing = Listing::default();
    for entry in fs::read_dir(tree.root.join(&directory)).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let kind = entry.file_type().map_err(unreadable)?;
        if kind.is_file() {
            listing.files.push(entry.file_name().into());
        } else if kind.is_dir() && entry.path() != tree.own_files {
            listing.directories.push(entry.file_name().into());
        }
    }
    Ok(listing)
}

#[perdure::step(speculative)]
fn hash(cx: StepContext, file: Name) -> Result<String> {
    let mut file = File::open(cx.state::<Tree>()?.root.join(&file)).map_err(unreadable)?;
    let (mut hasher, mut buffer) = (Sha256::new(), [0; 64 << 10]);
    while let length @ 1.. = file.read(&mut buffer).map_err(unreadable)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hex(&hasher.finalize()))
}

/// A file that is gone or forbidden will stay so: the error is final, and is not retried.
fn unreadable(error: io::Error) -> Error {
    Error::from(error).into_final()
}

pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

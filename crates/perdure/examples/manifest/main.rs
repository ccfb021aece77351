//! Prints what `sha256sum` prints for every regular file under a directory, sorted by path.
//!
//! `cargo run --release --example manifest -- DIR`. Kill it at any moment and run it again: it
//! goes on where it was. Its progress is kept under `~/.cache/perdure-manifest` until it finishes.

mod durable;
mod name;

use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use perdure::{Engine, Error, ErrorKind, Function, Result};
use sha2::{Digest, Sha256};

use self::durable::{Tree, hash_files, hex, list_directory};
use self::name::Name;

/// Many small runs keep each input far below the size limit, however large the tree.
const FILES_PER_RUN: usize = 128;
const RUNS_AT_ONCE: usize = 16;

/// A path, with its digest or why it could not be read.
type Line = (Name, Result<String, String>);

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let [directory]: [PathBuf; 1] = (env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>())
        .try_into()
        .map_err(|_| "usage: manifest DIR")?;
    let root = fs::read_dir(&directory).and_then(|_| directory.canonicalize());
    let root = root.map_err(|error| format!("cannot read {directory:?}: {error}"))?;
    let own_files = own_files()?;
    let store = own_files.join(hex(&Sha256::digest(root.as_os_str().as_bytes())));
    let builder = Engine::builder().state(Tree { root, own_files });
    let engine = durable::register(builder).open(&store).await?;

    let bar = ProgressBar::new(0);
    bar.set_style(ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} files")?);
    let (files, mut lines) = find_all(&engine, &bar).await?;
    lines.extend(hash_all(&engine, &bar, files).await?);
    bar.finish_and_clear();
    let printed = print(&directory, &lines);

    // The rename is the one moment at which the job is over: a store half removed would not open.
    engine.shutdown().await?;
    let finished = store.with_extension("finished");
    let _ = fs::remove_dir_all(&finished);
    fs::rename(&store, &finished)?;
    fs::remove_dir_all(&finished)?;
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if lines.iter().any(|(_, digest)| digest.is_err()) => Ok(ExitCode::FAILURE),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn own_files() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let path = cache.ok_or("set HOME or XDG_CACHE_HOME")?.join("perdure-manifest");
    let created = fs::create_dir_all(&path).and_then(|()| path.canonicalize());
    created.map_err(|error| Error::new(format!("cannot create {path:?}: {error}")))
}

/// The files, sorted, and the directories that could not be read.
///
/// After a restart, the same ids attach to the same runs, and finished ones answer at once.
async fn find_all(engine: &Engine, bar: &ProgressBar) -> Result<(Vec<Name>, Vec<Line>)> {
    bar.set_message("listing");
    let (mut files, mut unreadable) = (Vec::new(), Vec::new());
    let (mut level, mut listed) = (vec![Name::Text(String::new())], 0);
    while !level.is_empty() {
        let directories = (listed..).zip(std::mem::take(&mut level));
        let list = async |(number, directory): (u64, Name)| {
            let listing =
                finish(engine, format!("list-{number}"), list_directory, &directory).await;
            (directory, listing)
        };
        let mut listings = stream::iter(directories).map(list).buffered(RUNS_AT_ONCE);
        while let Some((directory, listing)) = listings.next().await {
            listed += 1;
            match listing {
                Ok(listing) => {
                    files.extend(listing.files.iter().map(|name| directory.join(name)));
                    level.extend(listing.directories.iter().map(|name| directory.join(name)));
                }
                Err(error) if error.kind() == ErrorKind::Failed => {
                    unreadable.push((directory, Err(error.to_string())));
                }
                Err(error) => return Err(error),
            }
            bar.set_length(files.len() as u64);
        }
    }
    files.sort_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
    Ok((files, unreadable))
}

async fn hash_all(engine: &Engine, bar: &ProgressBar, files: Vec<Name>) -> Result<Vec<Line>> {
    bar.set_message("hashing");
    let hash = async |(number, batch): (usize, &[Name])| {
        finish(engine, format!("hash-{number}"), hash_files, &batch.to_vec()).await
    };
    let mut digests = Vec::with_capacity(files.len());
    let batches = files.chunks(FILES_PER_RUN).enumerate();
    let mut batches = stream::iter(batches).map(hash).buffered(RUNS_AT_ONCE);
    while let Some(batch) = batches.next().await {
        digests.extend(batch?);
        bar.set_position(digests.len() as u64);
    }
    drop(batches);
    Ok(files.into_iter().zip(digests).collect())
}

/// The engine parks a run that was under way at many crashes in a row, since it may be their
/// cause. Here the cause is whoever kills the program, so the run is resumed.
async fn finish<F>(engine: &Engine, id: String, function: F, input: &F::Input) -> Result<F::Output>
where
    F: Function<Input: Clone> + Copy,
{
    match engine.run(&id, function, input.clone()).await {
        Err(error) if error.kind() == ErrorKind::Parked => {
            engine.resume(&id).await?;
            engine.run(&id, function, input.clone()).await
        }
        result => result,
    }
}

fn print(directory: &Path, lines: &[Line]) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    for (name, digest) in lines {
        let path = directory.join(name);
        match digest {
            Ok(digest) => output.write_all(&checksum_line(digest, path.as_os_str().as_bytes()))?,
            Err(error) => eprintln!("manifest: {path:?}: {error}"),
        }
    }
    output.flush()
}

/// `sha256sum` escapes three characters, and begins a line that has any with a backslash.
fn checksum_line(digest: &str, path: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(path.len());
    for &byte in path {
        match byte {
            b'\\' | b'\n' | b'\r' => escaped.extend(byte.escape_ascii()),
            _ => escaped.push(byte),
        }
    }
    let mark = if escaped.len() > path.len() { "\\" } else { "" };
    [mark.as_bytes(), digest.as_bytes(), b"  ", &escaped, b"\n"].concat()
}

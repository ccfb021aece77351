//! Which files make up the tree, and their checksums, read without the library.
//!
//! lsm-tree records these checksums but does not test them when it opens. Left to itself it would
//! accept a changed list, or another store's table, and start afresh if `current` were missing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::{Error, Result};

pub(super) const CURRENT: &str = "current";
pub(super) const TABLES: &str = "tables";
pub(super) const LARGE_VALUES: &str = "blobs";

pub(super) struct Inventory {
    pub version: u64,
    /// Each file's checksum, by its path within the tree's directory.
    pub files: BTreeMap<String, u128>,
}

impl Inventory {
    pub fn read(directory: &Path) -> Result<Self> {
        Self::read_with(directory, |name| directory.join(name))
    }

    pub fn read_with(
        directory: &Path,
        locate: impl Fn(&str) -> std::path::PathBuf,
    ) -> Result<Self> {
        let current = directory.join(CURRENT);
        let bytes = std::fs::read(&current).map_err(missing(&current))?;
        let mut fields = &bytes[..];
        let (Ok(version), Ok(checksum), [0]) = (take(&mut fields), take(&mut fields), fields)
        else {
            return Err(Error::damaged(&current, "it is not the 25 bytes that it should be"));
        };
        let (version, checksum) = (u64::from_le_bytes(version), u128::from_le_bytes(checksum));
        let name = format!("v{version}");
        let disagree = |how: &str| {
            let detail =
                format!("it {how}, or {current:?}, which names it, is damaged or an older copy");
            Error::damaged(&directory.join(&name), detail)
        };
        let list = match std::fs::read(locate(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(disagree("is missing")),
            Ok(list) if xxh3_128(&list) != checksum => Err(disagree("fails its checksum")),
            other => other.map_err(Error::io("read", &locate(&name))),
        }?;
        let mut files = parse(&list).map_err(|_| disagree("is not a list of files"))?;
        files.insert(name, checksum);
        Ok(Self { version, files })
    }
}

fn parse(list: &[u8]) -> io::Result<BTreeMap<String, u128>> {
    let sections = sfa::Reader::from_reader(&mut Cursor::new(list)).map_err(io::Error::other)?;
    let section = |name: &[u8]| {
        let found = sections.toc().section(name).and_then(|at| list.get(at.pos() as usize..));
        found.ok_or(io::ErrorKind::InvalidData)
    };
    let mut files = BTreeMap::new();
    let mut read_files = |folder: &str, fields: &mut &[u8], extra_bytes: usize| {
        for _ in 0..u32::from_le_bytes(take(fields)?) {
            let (id, [_checksum_type]) = (u64::from_le_bytes(take(fields)?), take(fields)?);
            files.insert(format!("{folder}/{id}"), u128::from_le_bytes(take(fields)?));
            fields.read_exact(&mut [0; 8][..extra_bytes])?;
        }
        io::Result::Ok(())
    };
    let mut tables = section(b"tables")?;
    for _level in 0..u8::from_le_bytes(take(&mut tables)?) {
        for _run in 0..u8::from_le_bytes(take(&mut tables)?) {
            read_files(TABLES, &mut tables, 8)?;
        }
    }
    read_files(LARGE_VALUES, &mut section(b"blob_files")?, 0)?;
    Ok(files)
}

fn take<const N: usize>(fields: &mut &[u8]) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    fields.read_exact(&mut bytes).map(|()| bytes)
}

pub(super) fn missing(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| match error.kind() {
        io::ErrorKind::NotFound => Error::damaged(path, "it is missing"),
        _ => Error::io("read", path)(error),
    }
}

pub(super) fn check_file(path: &Path, checksum: u128) -> Result<()> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path).map_err(missing(path))?);
    let (mut hasher, mut length) = (Xxh3Default::new(), 0);
    while let bytes @ [_, ..] = file.fill_buf().map_err(Error::io("read", path))? {
        hasher.update(bytes);
        let count = bytes.len();
        file.consume(count);
        length += count;
    }
    match hasher.digest128() == checksum {
        true => Ok(()),
        false => Err(Error::damaged(path, format!("its {length} bytes fail their checksum"))),
    }
}

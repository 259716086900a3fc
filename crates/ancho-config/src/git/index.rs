//! Reads git's index, whose format gitformat-index(5) gives.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::LONGEST_PATH;

use super::repository::Repository;
use super::settings::Settings;
use super::stamp::Stamp;
use crate::source::open_regular;

/// The type bits of an entry's mode, and their value for a submodule.
const TYPE_MASK: u32 = 0o170_000;
const GITLINK: u32 = 0o160_000;
/// The bytes of an entry before its object's name, and where the mode is among them.
const STAT_LENGTH: usize = 40;
const MODE_OFFSET: usize = 24;
/// The flag of an entry that has two more bytes of flags.
const EXTENDED: u8 = 0x40;

/// How many entries are kept from one index, which a sandbox may have written.
const MOST_KEPT: usize = 1 << 14;

/// One file or submodule of an index.
pub(crate) struct Entry<'a> {
    /// From the top of the checkout.
    pub(super) path: &'a Path,
    /// The name of its content.
    pub(super) object: &'a [u8],
    mode: u32,
}

impl Entry<'_> {
    pub(super) fn is_submodule(&self) -> bool {
        self.mode & TYPE_MASK == GITLINK
    }
}

/// The folders of submodules, as the index files that have been read list them. git enters each that
/// the index lists, whatever `.gitmodules` says.
#[derive(Clone, Debug, Default)]
pub(super) struct Submodules(BTreeMap<PathBuf, (Stamp, Vec<PathBuf>)>);

impl Submodules {
    pub(super) fn of(&self, repository: &Repository, settings: &Settings<'_>) -> Vec<PathBuf> {
        let index = repository.git_dir.join("index");
        let paths = match self.0.get(&index) {
            Some((stamp, paths)) if stamp.holds_for(&index) => paths.clone(),
            _ => select(repository, settings, submodule),
        };
        Vec::from_iter(paths.iter().map(|path| repository.checkout.join(path)))
    }

    /// The same, and spares a later call the reading if the index stays as it is.
    pub(super) fn remember(
        &mut self,
        repository: &Repository,
        settings: &Settings<'_>,
    ) -> Vec<PathBuf> {
        let index = repository.git_dir.join("index");
        let stamp = index.symlink_metadata().map(|file| Stamp::of(&file));
        let (paths, is_split) = scan(repository, settings, submodule);
        let folders = Vec::from_iter(paths.iter().map(|path| repository.checkout.join(path)));
        if let (Ok(stamp), false) = (stamp, is_split) {
            self.0.insert(index, (stamp, paths));
        }
        folders
    }
}

fn submodule(entry: Entry<'_>) -> Option<PathBuf> {
    entry.is_submodule().then(|| entry.path.to_owned())
}

/// What `pick` makes of the entries in the index of `repository`.
pub(super) fn select<T>(
    repository: &Repository,
    settings: &Settings<'_>,
    pick: impl Fn(Entry<'_>) -> Option<T>,
) -> Vec<T> {
    scan(repository, settings, pick).0
}

/// [`select`], and whether the index is split over two files.
fn scan<T>(
    repository: &Repository,
    settings: &Settings<'_>,
    pick: impl Fn(Entry<'_>) -> Option<T>,
) -> (Vec<T>, bool) {
    let hash_length = match settings.get("extensions.objectFormat") {
        Some(format) if format.value == "sha256" => 32,
        _ => 20,
    };
    let mut kept = Vec::new();
    let mut scan = |name: &str| {
        let file = open_regular(&repository.git_dir.join(name))?;
        read(
            BufReader::with_capacity(1 << 16, file),
            hash_length,
            |entry| {
                if kept.len() < MOST_KEPT {
                    kept.extend(pick(entry));
                }
            },
        )
    };
    // git can do nothing with an index that is missing or cut short.
    let shared = scan("index").ok().flatten();
    if let Some(shared) = &shared {
        let _ = scan(shared);
    }
    (kept, shared.is_some())
}

/// Hands each entry of `index` to `visit`. For a split index, returns the name of the file that
/// holds its other entries.
pub(crate) fn read(
    mut index: impl BufRead,
    hash_length: usize,
    mut visit: impl FnMut(Entry<'_>),
) -> io::Result<Option<String>> {
    let signature = read_array(&mut index)?;
    let version = u32::from_be_bytes(read_array(&mut index)?);
    if signature != *b"DIRC" || !(2..=4).contains(&version) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut fixed = vec![0; STAT_LENGTH + hash_length + 2];
    let mut name = Vec::new();
    for _ in 0..u32::from_be_bytes(read_array(&mut index)?) {
        index.read_exact(&mut fixed)?;
        let mut length = fixed.len();
        if fixed[length - 2] & EXTENDED != 0 {
            length += read_array::<2>(&mut index)?.len();
        }
        if version == 4 {
            // A name starts as the one before it, less this many bytes.
            name.truncate(name.len().saturating_sub(read_varint(&mut index)?));
        } else {
            name.clear();
        }
        index.by_ref().take(1 << 16).read_until(0, &mut name)?;
        if name.pop() != Some(0) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if version < 4 {
            let padding = 7 - (length + name.len()) % 8;
            index.read_exact(&mut [0; 8][..padding])?;
        }
        let mode = u32::from_be_bytes(read_array(&mut &fixed[MODE_OFFSET..])?);
        if mode == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if (1..=LONGEST_PATH).contains(&name.len()) {
            visit(Entry {
                path: Path::new(OsStr::from_bytes(&name)),
                object: &fixed[STAT_LENGTH..][..hash_length],
                mode,
            });
        }
    }
    // Of the extensions, only the table of offsets can come before that of a split index.
    loop {
        let signature = read_array(&mut index)?;
        let length = u32::from_be_bytes(read_array(&mut index)?);
        match &signature {
            b"IEOT" => io::copy(&mut index.by_ref().take(length.into()), &mut io::sink())?,
            b"link" => break,
            _ => return Ok(None),
        };
    }
    let mut hash = vec![0; hash_length];
    index.read_exact(&mut hash)?;
    let digits: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(Some(format!("sharedindex.{digits}")))
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Reads a number in the encoding that git's packs use for offsets.
fn read_varint(reader: &mut impl Read) -> io::Result<usize> {
    let mut value: usize = 0;
    loop {
        let [byte] = read_array(reader)?;
        value = value.saturating_add(usize::from(byte & 0x7f));
        if byte & 0x80 == 0 {
            return Ok(value);
        }
        value = value.saturating_add(1).saturating_mul(0x80);
    }
}

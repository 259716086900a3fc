//! glibc's `ld.so.cache`: a header, fixed-size entries, then the strings that they point at.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) const PATH: &str = "/etc/ld.so.cache";

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER: usize = 48;
const ENTRY: usize = 24;
/// Before glibc 2.32 a table in an older format came first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0\0";
const OLD_HEADER: usize = 16;
const OLD_ENTRY: usize = 12;

fn word(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

/// Every path that `cache` lists for the library `name`, whatever its architecture.
pub(super) fn lookup<'a>(cache: &'a [u8], name: &'a OsStr) -> impl Iterator<Item = &'a Path> {
    let old_entries = word(cache, OLD_MAGIC.len()).filter(|_| cache.starts_with(OLD_MAGIC));
    let start = old_entries.map_or(0, |count| {
        (OLD_HEADER + count * OLD_ENTRY).next_multiple_of(8)
    });
    let table = cache
        .get(start..)
        .filter(|table| table.starts_with(MAGIC))
        .unwrap_or_default();
    let entries = table.get(HEADER..).unwrap_or_default().chunks_exact(ENTRY);
    entries
        .take(word(table, MAGIC.len()).unwrap_or(0))
        .filter_map(move |entry| {
            table
                .get(word(entry, 4)?..)?
                .strip_prefix(name.as_bytes())
                .filter(|rest| rest.starts_with(b"\0"))?;
            let path = CStr::from_bytes_until_nul(table.get(word(entry, 8)?..)?).ok()?;
            Some(Path::new(OsStr::from_bytes(path.to_bytes())))
        })
}

//! The names of compressed and unpacked files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Each suffix, and what takes its place.
const SUFFIXES: [(&str, &str); 6] = [
    (".gz", ""),
    (".z", ""),
    (".bz2", ""),
    (".tgz", ".tar"),
    (".tbz", ".tar"),
    (".tbz2", ".tar"),
];

pub fn packed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The name without its suffix, if it has that of a compressed file.
pub fn unpacked(path: &Path, suffix: &str) -> Option<PathBuf> {
    let name = path.file_name()?.as_bytes();
    let mut suffixes = [(suffix, "")].into_iter().chain(SUFFIXES);
    suffixes.find_map(|(suffix, replacement)| {
        let (stem, end) = name.split_at(name.len().checked_sub(suffix.len())?);
        let matches = !stem.is_empty() && end.eq_ignore_ascii_case(suffix.as_bytes());
        matches.then(|| packed(&path.with_file_name(OsStr::from_bytes(stem)), replacement))
    })
}

/// The name that an archive stores, which is never allowed to choose the folder.
pub fn restored(archive: &Path, stored: &[u8]) -> Option<PathBuf> {
    Some(archive.with_file_name(Path::new(OsStr::from_bytes(stored)).file_name()?))
}

/// A name that is safe to print.
pub fn shown(path: &Path) -> String {
    if path == Path::new("-") {
        return "standard input".to_owned();
    }
    path.to_string_lossy().replace(char::is_control, "?")
}

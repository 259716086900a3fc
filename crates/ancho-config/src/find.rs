//! Finders: what `${FINDER:ARGUMENT}` learns from the host. None of them runs a program.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::allowance::Meter;
use crate::{LoadError, git, source};

/// Takes its argument, and what it may read of folders.
pub(crate) type Finder = fn(&OsStr, &Meter) -> Option<OsString>;

#[rustfmt::skip]
const FINDERS: [(&str, Finder); 9] = [
    ("program",   |name, _| Some(program(name)?.into())),
    ("root",      |argument, _| Some(root(argument.to_str()?)?.into())),
    ("setting",   |argument, _| setting(argument.to_str()?)),
    ("real",      |path, _| is_real(path.as_ref()).then(|| path.into())),
    ("public",    |path, _| is_public(path.as_ref()).then(|| path.into())),
    ("present",   |path, read| is_present(path.as_ref(), read).then(|| path.into())),
    ("absent",    |path, read| (!is_present(path.as_ref(), read)).then(|| path.into())),
    ("git",       |part, _| git::find(part.to_str()?)),
    ("gitconfig", |names, _| Some(git::parameters(names.to_str()?))),
];

/// Words that mark a line of configuration as one that may hold a credential.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "token", "pass", "secret", "authorization", "header", "cookie", "bearer",
    "apikey", "_key", "-key",
];

pub(crate) fn finder(name: &str) -> Result<Finder, LoadError> {
    let known = FINDERS.iter().find(|(known, _)| *known == name);
    if cfg!(fuzzing) && known.is_some() {
        return Ok(|argument, _| Some(argument.into()));
    }
    known.map(|(_, finder)| *finder).ok_or_else(|| {
        LoadError::new(format_args!("there is no finder called `{name}`"))
            .suggesting(name, &FINDERS.map(|(name, _)| name))
    })
}

/// Where `PATH` has the program `name`.
fn program(name: &OsStr) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        let metadata = path.metadata();
        metadata.is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(is_executable)
}

/// For `PROGRAM:MARK`, the installation that the program belongs to: the nearest folder above it
/// that holds `MARK`. A folder that holds the home folder is no installation.
fn root(argument: &str) -> Option<PathBuf> {
    let (name, mark) = argument.split_once(':')?;
    let named = program(name.as_ref())?;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let is_root = |folder: &PathBuf| {
        folder.join(mark).exists()
            && folder.parent().is_some()
            && !home.as_ref().is_some_and(|home| home.starts_with(folder))
    };
    [named.canonicalize().ok()?, named]
        .iter()
        .flat_map(|path| path.ancestors().skip(1).take(3))
        .filter_map(|folder| folder.canonicalize().ok())
        .find(is_root)
}

/// Whether `path` is there and is not a link, which an earlier sandbox could have aimed anywhere.
pub(crate) fn is_real(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| !file.is_symlink())
}

/// Whether anything is at `path`, in which a `*` stands for any one name.
fn is_present(path: &Path, read: &Meter) -> bool {
    let Some(star) = path.iter().position(|name| name == "*") else {
        return path.exists();
    };
    let folder: PathBuf = path.iter().take(star).collect();
    let rest: PathBuf = path.iter().skip(star + 1).collect();
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut entries = entries.take_while(|_| read.spend(1).is_ok());
    entries.any(|entry| is_present(&entry.path().join(&rest), read))
}

/// For `NAME:FILE`, what follows `NAME=` on a line of that file.
fn setting(argument: &str) -> Option<OsString> {
    let (name, file) = argument.split_once(':')?;
    let text = text_of(file.as_ref())?;
    let mut values = text
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    values.rfind(|value| !value.is_empty()).map(Into::into)
}

/// The text of `path`, if it is a file: opening a FIFO would wait for ever.
pub(crate) fn text_of(path: &Path) -> Option<String> {
    path.is_file().then(|| source::read(path).ok())?
}

/// Whether `path` is a text file with no sign of a credential.
fn is_public(path: &Path) -> bool {
    let has_user = |line: &str| {
        let mut urls = line.split("://").skip(1);
        urls.any(|url| {
            let host = url.split('/').next().unwrap_or_default();
            host.contains('@') && !host.starts_with("git@")
        })
    };
    // The name of a branch or a remote is no credential, whatever words it holds.
    let is_name = |line: &str| {
        let starts = ["[branch ", "[remote ", "merge = refs/", "fetch = +refs/"];
        starts.iter().any(|start| line.trim().starts_with(start))
    };
    let is_secret = |line: &str| {
        has_user(line) || !is_name(line) && SECRET_WORDS.iter().any(|word| line.contains(word))
    };
    text_of(path).is_some_and(|text| !text.to_lowercase().lines().any(is_secret))
}

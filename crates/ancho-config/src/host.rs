//! Questions about the host's files that finders and profiles ask. None of them runs a program.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::DirEntry;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::budget::Meter;
use crate::dependencies::{is_public as is_public_file, python_prefix};
use crate::folders::is_kept;
use crate::paths::{Question, Resolved, holds_home, real};
use crate::source::{open_regular, read_text};

/// Words that mark a line of configuration as one that may hold a credential.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "token", "pass", "secret", "authorization", "header", "cookie", "bearer",
    "apikey", "_key", "-key",
];

/// Where `PATH` has the program `name`.
pub(crate) fn program(name: &OsStr) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        let metadata = path.metadata();
        metadata.is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    Question::Program.ask(name, || {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .filter(|folder| folder.is_absolute())
            .map(|folder| folder.join(name))
            .find(is_executable)
    })
}

/// The installation that the program `name` belongs to: the nearest folder above it that holds
/// `mark`. A folder that holds the home folder is no installation.
pub(crate) fn installation(name: &str, mark: &str) -> Option<PathBuf> {
    let named = program(name.as_ref())?;
    Question::Installation.ask(format!("{name}:{mark}").as_ref(), || {
        [real(&named), named]
            .iter()
            .flat_map(|path| path.ancestors().skip(1).take(3))
            .map(real)
            .find(|folder| folder.join(mark).exists() && !holds_home(folder))
    })
}

/// Has [`installation`] find nothing wherever a sandbox could have chosen what it has found so far,
/// and says whether there is such a case. `writable` are the resolved paths that it may change.
pub(crate) fn reject_planted_installations(writable: &BTreeSet<PathBuf>) -> bool {
    Question::Installation.reject(|question, root| {
        let name = question.to_str().and_then(|it| it.split_once(':'));
        let named = name.and_then(|(name, _)| Some((name, program(name.as_ref())?)));
        named.is_none_or(|(name, named)| is_planted(name, &named, root, writable))
    })
}

/// Whether a sandbox could have made `named`, which `PATH` has for `name`, lead to `root`, and so be
/// granted a folder that it has no other way to.
fn is_planted(name: &str, named: &Path, root: &Path, writable: &BTreeSet<PathBuf>) -> bool {
    // An earlier run may have had the project writable, whatever this one has.
    let project = std::env::current_dir().ok().filter(|it| !holds_home(it));
    let is_left = |zone: &PathBuf, path: &Path| path.starts_with(zone) && !root.starts_with(zone);
    let is_replaced = |found: &Resolved| writable.iter().any(|zone| is_left(zone, &found.path));
    let is_redirected = |found: &Resolved| {
        let zones = || writable.iter().chain(&project);
        let mut links = found.links.iter();
        links.any(|link| is_kept(link) || zones().any(|zone| is_left(zone, link)))
    };
    let found = Resolved::new(named);
    if !is_replaced(&found) && !is_redirected(&found) || is_public_file(root) {
        return false;
    }
    // A virtual environment has a link to its Python, and nothing tells that from a planted one.
    let is_python = name.starts_with("python") && python_prefix(&found.path) == Some(root);
    let list = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&list).filter(|folder| folder.is_absolute());
    let mut others = folders.map(|folder| Resolved::new(&folder.join(name)));
    // The link may only lead to what the user has in `PATH` anyway.
    let is_searched = |it: Resolved| it.path == found.path && !is_redirected(&it);
    is_replaced(&found) || !found.path.starts_with(root) || !is_python && !others.any(is_searched)
}

/// Whether `path` is there and is not a link, which an earlier sandbox could have aimed anywhere.
pub(crate) fn is_real(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| !file.is_symlink())
}

/// Whether anything is at `path`, in which a `*` stands for any one name. The search ends early
/// once `entries_read` is used up.
pub(crate) fn is_present(path: &Path, entries_read: &Meter) -> bool {
    let Some(star) = path.iter().position(|name| name == "*") else {
        return path.exists();
    };
    let folder: PathBuf = path.iter().take(star).collect();
    let rest: PathBuf = path.iter().skip(star + 1).collect();
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut entries = entries.take_while(|_| entries_read.spend(1).is_ok());
    // Joining an empty path would add a slash, which only a folder may have.
    let beneath = |entry: DirEntry| PathBuf::from_iter(entry.path().iter().chain(&rest));
    entries.any(|entry| is_present(&beneath(entry), entries_read))
}

/// Whether a folder of `PATH` is at or beneath `path`, as it is written or where it leads.
pub(crate) fn is_searched(path: &Path) -> bool {
    let list = std::env::var_os("PATH").unwrap_or_default();
    let leads_there = |folder: PathBuf| folder.starts_with(path) || real(&folder).starts_with(path);
    let mut folders = std::env::split_paths(&list).filter(|folder| folder.is_absolute());
    path.exists() && folders.any(leads_there)
}

/// What follows `NAME=` on the last such line of `file`, without spaces and quotes around it.
/// Indented lines after it, as in an INI file, are added after a space.
pub(crate) fn setting(name: &str, file: &Path) -> Option<OsString> {
    let text = open_regular(file).and_then(read_text).ok()?;
    let mut lines = text.trim_start_matches('\u{feff}').lines().peekable();
    let mut last = None;
    while let Some(line) = lines.next() {
        let after_name = line.trim_start().strip_prefix(name);
        let Some(value) = after_name.and_then(|rest| rest.trim_start().strip_prefix('=')) else {
            continue;
        };
        let indent = |line: &str| line.len() - line.trim_start().len();
        let mut parts = vec![value.trim().trim_matches(['"', '\''])];
        while let Some(more) = lines.next_if(|next| indent(next) > indent(line)) {
            parts.push(more.trim());
        }
        parts.retain(|part| !part.is_empty() && !part.starts_with(['#', ';']));
        if !parts.is_empty() {
            last = Some(parts.join(" ").into());
        }
    }
    last
}

/// The folders in `folder` that are no links, up to `most` of them.
pub(crate) fn subfolders(folder: &Path, most: usize) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.take(most).map(|entry| entry.path()).collect()
}

/// Whether `path` is a text file with no sign of a credential.
pub(crate) fn is_public(path: &Path) -> bool {
    let text = open_regular(path).and_then(read_text);
    text.is_ok_and(|text| !text.lines().any(may_hold_credential))
}

/// Whether `line` has a URL with a user in it, a login, or a word such as `token`.
pub(crate) fn may_hold_credential(line: &str) -> bool {
    let line = line.trim().to_lowercase();
    let has_user = line.split("://").skip(1).any(|url| {
        let host = url.split('/').next().unwrap_or_default();
        host.contains('@') && !host.starts_with("git@")
    });
    // The name of a branch or a remote is no credential, whatever words it holds.
    let starts = ["[branch ", "[remote ", "merge = refs/", "fetch = +refs/"];
    let is_name = starts.iter().any(|start| line.starts_with(start));
    has_user || has_login(&line) || !is_name && SECRET_WORDS.iter().any(|word| line.contains(word))
}

/// Whether `line` has `USER:PASSWORD@HOST` without a scheme, as curl, cargo and Go take a proxy.
fn has_login(line: &str) -> bool {
    let words = line.split(|it: char| it.is_whitespace() || ",|".contains(it));
    let mut halves = words.filter_map(|word| word.rsplit_once('@'));
    halves.any(|(login, host)| {
        login.contains(':') && !login.contains("://") && host.starts_with(char::is_alphanumeric)
    })
}

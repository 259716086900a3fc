//! Saves the harmless changes that a sandbox makes to a repository's read-only configuration.
//!
//! git writes the new text to `config.lock`, and renames that onto `config`. The agent hands that
//! rename to [`GitEditor`], which compares the settings, and writes those that differ into the real
//! file itself. So no byte of the sandbox's own reaches a file that git trusts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ancho_policy::Editor;
use rustix::fs::{AtFlags, Mode, OFlags};

use super::copies::Copies;
use super::document::{self, Pair, split};
use super::harmless::{URLS, is_harmless, local_path};
use super::settings::is_among;
use super::{syntax, tokens};
use crate::error::printable;
use crate::paths::real;

/// The name beside a configuration file under which its new text is written. It is protected.
pub(super) const DRAFT: &str = "config.ancho";
/// The most bytes in a file that is edited.
const LARGEST: u64 = 1 << 20;
/// How many settings one save may change, and how many notices are kept.
const MOST_CHANGES: usize = 256;

#[derive(Debug, Default)]
pub(super) struct GitEditor {
    /// The files that may be edited, by the sandbox's paths for them.
    pub(super) files: BTreeMap<PathBuf, Editable>,
    /// What `git worktree remove` and `git submodule deinit` remove, by the sandbox's paths.
    pub(super) removable: BTreeSet<PathBuf>,
    /// They last as long as the policy does.
    pub(super) copies: Copies,
    notices: Mutex<BTreeSet<Notice>>,
}

/// One configuration file.
#[derive(Debug)]
pub(super) struct Editable {
    /// Its path on the host.
    pub(super) path: PathBuf,
    /// For a submodule, the checkout beneath which its own may lie.
    pub(super) superproject: Option<PathBuf>,
    /// The sections of the remotes that it had at the start.
    pub(super) remotes: BTreeSet<String>,
    /// What the sandbox sees in its place, if it holds a credential: a file, and its settings.
    pub(super) copy: Option<Mutex<(File, Vec<Pair>)>>,
}

/// Something that the user should know of a sandbox's changes to git's settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Notice {
    /// What happened.
    pub message: String,
    /// What to do about it.
    pub help: String,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Editor for GitEditor {
    fn replace(&self, directory: BorrowedFd<'_>, from: &Path, to: &Path) -> Option<io::Result<()>> {
        let file = self.files.get(to)?;
        let mut lock_file = to.as_os_str().to_owned();
        lock_file.push(".lock");
        if from != lock_file {
            return None;
        }
        Some(self.save(file, directory, from.file_name()?, to.file_name()?))
    }

    fn lets_remove(&self, path: &Path) -> bool {
        self.removable.contains(path)
    }
}

impl GitEditor {
    pub(super) fn notices(&self) -> Vec<Notice> {
        lock(&self.notices).iter().cloned().collect()
    }

    fn notify(&self, message: String, help: &str) {
        let mut notices = lock(&self.notices);
        if notices.len() < MOST_CHANGES {
            let (message, help) = (printable(message), help.to_owned());
            notices.insert(Notice { message, help });
        }
    }

    fn save(
        &self,
        file: &Editable,
        directory: BorrowedFd<'_>,
        from: &OsStr,
        to: &OsStr,
    ) -> io::Result<()> {
        let (wanted, mode_if_new) = read_at(directory, from)?;
        let (mut text, mode) = match read_at(directory, to) {
            Err(error) if error.kind() == ErrorKind::NotFound => (Vec::new(), mode_if_new),
            other => other?,
        };
        let (wanted, old) = (parse_whole(&wanted)?, parse_whole(&text)?);
        let mut copy = file.copy.as_ref().map(lock);
        let changes = changes(copy.as_ref().map_or(&old, |copy| &copy.1), &wanted)?;
        if let Some(name) = changes
            .keys()
            .find(|name| !file.allows(name, &old, &changes[*name]))
        {
            let message = format!(
                "git was not allowed to change {name} in {}",
                file.path.display()
            );
            let help = "it is not known to be harmless; if you want it, set it outside the sandbox";
            self.notify(message, help);
            return Err(rustix::io::Errno::ACCESS.into());
        }

        let mut expected = by_name(&old);
        for (name, values) in &changes {
            let values = Vec::from_iter(values.iter().map(|it| with_credentials(name, it, &old)));
            document::set(&mut text, name, &values);
            expected.insert(name, values);
        }
        // An odd file, such as one that ends in a backslash, could take a new line for something else.
        expected.retain(|_, values| !values.is_empty());
        if by_name(&parse_whole(&text)?) != expected {
            return Err(rustix::io::Errno::INVAL.into());
        }
        if !changes.is_empty() {
            write_at(directory, to, &text, mode)?;
        }
        for (name, values) in &changes {
            self.note_change(file, name, values);
        }
        if let Some((shown, settings)) = copy.as_deref_mut() {
            let text = document::render(&wanted);
            shown.write_all_at(&text, 0)?;
            shown.set_len(text.len() as u64)?;
            settings.clone_from(&wanted);
        }
        Ok(rustix::fs::unlinkat(directory, from, AtFlags::empty())?)
    }

    /// These run nothing, but change where the user's next push goes, or whether it is signed.
    fn note_change(&self, file: &Editable, name: &str, values: &[OsString]) {
        let is_redirected = is_among(name, &["remote.*.url", "remote.*.pushurl"])
            && file.remotes.contains(split(name).0);
        if (is_redirected || is_among(name, &["*.gpgSign"]))
            && let Some(value) = values.last()
        {
            let (value, path) = (tokens::shown_value(value), file.path.display());
            let message = format!("the sandbox set {name} to {} in {path}", value.display());
            self.notify(
                message,
                "that holds outside the sandbox too; check it before you push",
            );
        }
    }
}

impl Editable {
    /// Whether `name` may have these `values` in place of those in `old`.
    fn allows(&self, name: &str, old: &[Pair], values: &[OsString]) -> bool {
        if name == "core.worktree" {
            return self.superproject.is_some() && values.iter().all(|it| self.may_be_checkout(it));
        }
        // In a partial clone even `git status` may fetch, and a local remote has its own settings.
        let is_partial =
            |(name, _): &Pair| is_among(name, &["remote.*.promisor", "extensions.partialClone"]);
        let is_local = |url: &OsString| local_path(&url.to_string_lossy()).is_some();
        if is_among(name, &["remote.*.url"])
            && values.iter().any(is_local)
            && old.iter().any(is_partial)
        {
            return false;
        }
        let before = old
            .iter()
            .filter(|(own, _)| own == name)
            .map(|(_, value)| value);
        let mut shown = before.map(|value| tokens::shown_value(value));
        shown.all(|value| is_harmless(name, &value))
            && values.iter().all(|value| is_harmless(name, value))
            // The sandbox's copy may have a setting under another name than the real file has.
            && is_harmless(name, "".as_ref())
    }

    fn may_be_checkout(&self, value: &OsStr) -> bool {
        let checkout = real(&self.path.with_file_name(value));
        let rest = self
            .superproject
            .as_ref()
            .and_then(|top| checkout.strip_prefix(top).ok());
        rest.is_some_and(|rest| rest.file_name().is_some() && rest.iter().all(|it| it != ".git"))
    }
}

/// `value`, with the credentials that a setting of the same kind has for this very URL in `old`.
/// They stay with a remote that is renamed, and go to no other URL.
fn with_credentials(name: &str, value: &OsStr, old: &[Pair]) -> OsString {
    let is_same = |(own, real): &&Pair| {
        is_among(name, URLS) && split(own).1 == split(name).1 && tokens::shown_value(real) == value
    };
    let of_name = old.iter().filter(is_same).find(|(own, _)| own == name);
    let found = of_name.or(old.iter().find(is_same));
    found.map_or(value, |(_, real)| real).to_owned()
}

fn by_name(settings: &[Pair]) -> BTreeMap<&str, Vec<OsString>> {
    let mut values: BTreeMap<&str, Vec<OsString>> = BTreeMap::new();
    for (name, value) in settings {
        values.entry(name).or_default().push(value.clone());
    }
    values
}

/// The settings that differ, each with all its new values.
fn changes(old: &[Pair], new: &[Pair]) -> io::Result<BTreeMap<String, Vec<OsString>>> {
    let (old, new) = (by_name(old), by_name(new));
    let mut changes = BTreeMap::new();
    for name in old.keys().chain(new.keys()) {
        if old.get(name) != new.get(name) {
            changes.insert(name.to_string(), new.get(name).cloned().unwrap_or_default());
        }
    }
    if changes.len() > MOST_CHANGES {
        return Err(rustix::io::Errno::FBIG.into());
    }
    Ok(changes)
}

fn parse_whole(text: &[u8]) -> io::Result<Vec<Pair>> {
    match syntax::pieces(text) {
        (_, true) => Ok(syntax::parse(text)),
        _ => Err(rustix::io::Errno::INVAL.into()),
    }
}

/// The text and the mode of the regular file `name`.
fn read_at(directory: BorrowedFd<'_>, name: &OsStr) -> io::Result<(Vec<u8>, Mode)> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(directory, name, flags, Mode::empty())?);
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(rustix::io::Errno::INVAL.into());
    }
    let mut text = Vec::new();
    if file.take(LARGEST + 1).read_to_end(&mut text)? as u64 > LARGEST {
        return Err(rustix::io::Errno::FBIG.into());
    }
    Ok((text, Mode::from_raw_mode(found.mode() & 0o666)))
}

/// Replaces the file `name` in one step, by way of [`DRAFT`].
fn write_at(directory: BorrowedFd<'_>, name: &OsStr, text: &[u8], mode: Mode) -> io::Result<()> {
    let remove_draft = || _ = rustix::fs::unlinkat(directory, DRAFT, AtFlags::empty());
    remove_draft();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut draft = File::from(rustix::fs::openat(directory, DRAFT, flags, Mode::RUSR)?);
    let written = draft.write_all(text).and_then(|()| {
        rustix::fs::fchmod(&draft, mode)?;
        Ok(rustix::fs::renameat(directory, DRAFT, directory, name)?)
    });
    written.inspect_err(|_| remove_draft())
}

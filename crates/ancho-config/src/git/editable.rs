//! Saves the harmless changes that a sandbox makes to a repository's configuration.
//!
//! git writes the new text to `config.lock`, and renames that onto `config`. ancho then compares the
//! settings, and writes those that differ into the real file itself. So no byte of the sandbox's
//! own reaches a file that git trusts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::AtFlags;
use rustix::io::Errno;

use super::document::{self, Pair, split};
use super::drafts::Drafts;
use super::harmless::{URLS, is_harmless, is_set_by_init, local_path};
use super::layout::Layout;
use super::notice::{Notices, lock};
use super::save::{read_at, write_at};
use super::settings::{is_among, with_home};
use super::{pointers, syntax, tokens};
use crate::folders::is_kept;
use crate::paths::{Resolved, real};

/// How many settings one save may change.
const MOST_CHANGES: usize = 256;
/// How many settings a file that is written whole may have.
const MOST_SETTINGS: usize = 8192;
/// The settings that make a clone partial.
const PARTIAL: &[&str] = &["remote.*.promisor", "extensions.partialClone"];

/// Each setting that differs, with all its new values.
type Changes = BTreeMap<String, Vec<OsString>>;

/// One configuration file.
#[derive(Debug, Default)]
pub(super) struct Editable {
    /// Its path on the host.
    pub(super) path: PathBuf,
    /// For a submodule, the checkout beneath which its own may lie.
    pub(super) superproject: Option<PathBuf>,
    /// The sections of the remotes that it had at the start.
    pub(super) remotes: BTreeSet<String>,
    /// What the sandbox sees in its place, if it holds a credential: a file, and its settings.
    pub(super) copy: Option<Mutex<(File, Vec<Pair>)>>,
    /// Whether the repository was not found at the start.
    pub(super) is_new: bool,
}

impl Editable {
    pub(super) fn new_repository(path: &Path) -> Editable {
        Editable {
            path: path.to_owned(),
            is_new: true,
            ..Editable::default()
        }
    }

    /// Acts in place of the rename of `from` onto this file, `to`. It saves all changes or none.
    pub(super) fn save(
        &self,
        drafts: &Drafts,
        directory: BorrowedFd<'_>,
        from: &OsStr,
        to: &OsStr,
    ) -> io::Result<()> {
        let (wanted, mode_if_new) = read_at(directory, from)?;
        let (text, mode, exists) = match read_at(directory, to) {
            Ok((text, mode)) => (text, mode, true),
            Err(error) if error.kind() == ErrorKind::NotFound => (Vec::new(), mode_if_new, false),
            Err(error) => return Err(error),
        };
        let (wanted, old) = (parse_whole(&wanted)?, parse_whole(&text)?);
        let mut copy = self.copy.as_ref().map(lock);
        let changes = changes(copy.as_ref().map_or(&old, |copy| &copy.1), &wanted)?;
        let mut names = changes.iter();
        if !names.all(|(name, values)| self.judge(drafts, name, values, &old, &wanted)) {
            return Err(Errno::ACCESS.into());
        }
        if !changes.is_empty() || self.is_new && !exists {
            write_at(directory, to, &changed(text, &old, &changes)?, mode)?;
        }
        for (name, values) in &changes {
            self.note_change(&drafts.notices, name, values);
        }
        if let Some((shown, settings)) = copy.as_deref_mut() {
            let text = document::render(&wanted);
            shown.write_all_at(&text, 0)?;
            shown.set_len(text.len() as u64)?;
            settings.clone_from(&wanted);
        }
        Ok(rustix::fs::unlinkat(directory, from, AtFlags::empty())?)
    }

    /// The text of a file with those settings of `wanted` that are harmless.
    pub(super) fn harmless_part(&self, drafts: &Drafts, wanted: &[u8]) -> io::Result<Vec<u8>> {
        let wanted = parse_whole(wanted)?;
        if wanted.len() > MOST_SETTINGS {
            return Err(Errno::FBIG.into());
        }
        let mut harmless = by_name(&wanted);
        harmless.retain(|name, values| self.judge(drafts, name, values, &[], &wanted));
        let kept = wanted
            .iter()
            .filter(|(name, _)| harmless.contains_key(&**name));
        Ok(document::render(&Vec::from_iter(kept.cloned())))
    }

    /// Whether `name` may have these `values`, as a step from `old` to `wanted`. Notes it if not.
    fn judge(
        &self,
        drafts: &Drafts,
        name: &str,
        values: &[OsString],
        old: &[Pair],
        wanted: &[Pair],
    ) -> bool {
        let layout = &drafts.layout;
        let help = if !self.allows(layout, name, values, old, wanted) {
            "it is not known to be harmless; if you want it, set it outside the sandbox"
        } else if (values.iter()).any(|it| self.leads_to_hooks(layout, name, it, old, wanted)) {
            "the sandbox could put hooks in that directory, which your next push would run; give the repository a -w of its own"
        } else {
            return true;
        };
        let path = self.path.display();
        let message = format!("git was not allowed to change {name} in {path}");
        drafts.notices.add(message, help);
        false
    }

    fn allows(
        &self,
        layout: &Layout,
        name: &str,
        values: &[OsString],
        old: &[Pair],
        wanted: &[Pair],
    ) -> bool {
        if name == "core.worktree" {
            let in_tree = layout.tree_of(&self.path).filter(|_| self.is_new);
            let top = self.superproject.as_deref().or(in_tree);
            return top.is_some_and(|top| values.iter().all(|it| self.may_be_checkout(top, it)));
        }
        // In a partial clone even `git status` may fetch, and a local remote has its own settings.
        // So does one that has no URL, since git then takes its name for a path.
        let is_distant = |url: &OsStr| {
            is_harmless("remote.origin.url", url) && local_path(&url.to_string_lossy()).is_none()
        };
        let section = split(name).0;
        let urls = values_of(wanted, format!("{section}.url"));
        let has_distant_url = !urls.is_empty() && urls.into_iter().all(is_distant);
        if is_among(name, &["remote.*.url"]) {
            let was_partial = old.iter().any(|(name, _)| is_among(name, PARTIAL));
            let stays_promisor = !values_of(wanted, format!("{section}.promisor")).is_empty();
            if was_partial && !has_distant_url && (stays_promisor || !values.is_empty()) {
                return false;
            }
        }
        if self.is_new && is_among(name, &["remote.*.promisor"]) {
            return values.is_empty()
                || has_distant_url && is_harmless(&format!("{section}.url"), "".as_ref());
        }
        let is_allowed =
            |value: &OsStr| is_harmless(name, value) || self.is_new && is_set_by_init(name);
        let mut before = values_of(old, name).into_iter().map(tokens::shown_value);
        before.all(|value| is_allowed(&value))
            && values.iter().all(|value| is_allowed(value))
            // The sandbox's copy may have a setting under another name than the real file has.
            && is_allowed("".as_ref())
    }

    fn may_be_checkout(&self, top: &Path, value: &OsStr) -> bool {
        let checkout = real(&self.path.with_file_name(value));
        let rest = checkout.strip_prefix(top);
        rest.is_ok_and(|rest| rest.file_name().is_some() && rest.iter().all(|it| it != ".git"))
    }

    /// Whether this `value` would send a push, from a repository of the user's, to a folder whose
    /// hooks the sandbox can write.
    fn leads_to_hooks(
        &self,
        layout: &Layout,
        name: &str,
        value: &OsStr,
        old: &[Pair],
        wanted: &[Pair],
    ) -> bool {
        if self.is_new || !is_among(name, URLS) || is_among(name, &["submodule.*"]) {
            return false;
        }
        let text = value.to_string_lossy();
        let names_remote = !is_among(name, &["remote.*.url", "remote.*.pushurl"])
            && (text == "." || !values_of(wanted, format!("remote.{text}.url")).is_empty());
        let was_in_use = |(name, url): &Pair| is_among(name, URLS) && url == value;
        let Some(path) = local_path(&text).filter(|_| !names_remote && !old.iter().any(was_in_use))
        else {
            return false;
        };
        let mut starts = self.path.ancestors();
        let start = starts.find(|up| layout.checkouts.contains(*up));
        let start = start.or(self.path.ancestors().nth(2)).unwrap_or(&self.path);
        let path = pointers::lexical(start, &with_home(path.as_os_str()));
        path.is_none_or(|path| is_unguarded(layout, &path))
    }

    /// These run nothing, but change where the user's next push goes, or whether it is signed.
    fn note_change(&self, notices: &Notices, name: &str, values: &[OsString]) {
        let is_redirected = is_among(name, &["remote.*.url", "remote.*.pushurl"])
            && self.remotes.contains(split(name).0);
        let others = ["*.gpgSign", "remote.pushDefault", "branch.*.pushRemote"];
        if (is_redirected || !self.is_new && is_among(name, &others))
            && let Some(value) = values.last()
        {
            let (value, path) = (tokens::shown_value(value), self.path.display());
            let message = format!("the sandbox set {name} to {} in {path}", value.display());
            let help = "that holds outside the sandbox too; check it before you push";
            notices.add(message, help);
        }
    }
}

/// Whether the sandbox could put a repository with hooks where git would look for the remote `path`.
fn is_unguarded(layout: &Layout, path: &Path) -> bool {
    let found = Resolved::new(path);
    let is_writable = |path: &Path| {
        // The private files of a sandbox are reached through `/proc`, or lie in a folder `ancho-*`.
        let is_private = [&std::env::temp_dir(), Path::new("/dev/shm")]
            .iter()
            .any(|folder| {
                let rest = path.strip_prefix(real(folder));
                rest.is_ok_and(|rest| rest.to_string_lossy().starts_with("ancho-"))
            });
        layout.tree_of(path).is_some() || is_kept(path) || is_private || path.starts_with("/proc")
    };
    if found.links.iter().any(|link| is_writable(link)) {
        return true;
    }
    let is_known = |path: &Path| {
        [path, &path.join(".git")]
            .iter()
            .any(|it| layout.git_dirs.contains(*it))
    };
    let mut with_ending = found.path.clone().into_os_string();
    with_ending.push(".git");
    [&found.path, Path::new(&with_ending)]
        .into_iter()
        .take_while(|path| !is_known(path))
        .any(is_writable)
}

fn values_of(settings: &[Pair], name: impl AsRef<str>) -> Vec<&OsStr> {
    let own = settings.iter().filter(|(own, _)| own == name.as_ref());
    own.map(|(_, value)| value.as_os_str()).collect()
}

/// `text`, whose settings are `old`, with `changes` made.
fn changed(mut text: Vec<u8>, old: &[Pair], changes: &Changes) -> io::Result<Vec<u8>> {
    let mut expected = by_name(old);
    for (name, values) in changes {
        let values = Vec::from_iter(values.iter().map(|it| with_credentials(name, it, old)));
        document::set(&mut text, name, &values);
        expected.insert(name, values);
    }
    // An odd file, such as one that ends in a backslash, could take a new line for something else.
    expected.retain(|_, values| !values.is_empty());
    if by_name(&parse_whole(&text)?) != expected {
        return Err(Errno::INVAL.into());
    }
    Ok(text)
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

fn changes(old: &[Pair], new: &[Pair]) -> io::Result<Changes> {
    let (old, new) = (by_name(old), by_name(new));
    let mut changes = BTreeMap::new();
    for name in old.keys().chain(new.keys()) {
        if old.get(name) != new.get(name) {
            changes.insert(name.to_string(), new.get(name).cloned().unwrap_or_default());
        }
    }
    if changes.len() > MOST_CHANGES {
        return Err(Errno::FBIG.into());
    }
    Ok(changes)
}

fn parse_whole(text: &[u8]) -> io::Result<Vec<Pair>> {
    match syntax::pieces(text) {
        (_, true) => Ok(syntax::parse(text)),
        _ => Err(Errno::INVAL.into()),
    }
}

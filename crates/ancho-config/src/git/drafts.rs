//! Guards the hooks and settings of the repositories that a sandbox makes.
//!
//! git writes those files with a plain `open`, and no trap sees what it writes. So the sandbox gets
//! a draft, a file with no name. Once that is closed, ancho writes what is harmless in it to the
//! real file, at the sandbox's next rename, or open for writing. git opens `/dev/null` so when it starts.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ancho_policy::Change;
use rustix::fs::{AtFlags, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::editable::Editable;
use super::hooks::{KnownHooks, does_the_same};
use super::layout::{Layout, Role, is_named};
use super::notice::{Notices, lock};
use super::pointers;
use super::repository::read;
use super::save::{DRAFT, read_at, read_whole, write_at};
use super::settings::Settings;
use super::worktrees::{Originals, is_fresh};

/// How many drafts may be open at once. Each holds two of ancho's descriptors.
const MOST_DRAFTS: usize = 64;
/// How many paths may be pinned.
const MOST_PINNED: usize = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Drafts {
    pub(super) layout: Layout,
    pub(super) notices: Notices,
    pub(super) hooks: KnownHooks,
    /// Whether the sandbox has written, moved or linked a file that is in no `.git`.
    has_changed_trees: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    open: Vec<Draft>,
    /// The folders on the way to a repository that a new `.git` file names.
    pinned: BTreeSet<PathBuf>,
    originals: Originals,
}

#[derive(Debug)]
struct Draft {
    path: PathBuf,
    name: OsString,
    role: Role,
    /// For a hook or `commondir`, the one text that it may have.
    original: Option<Vec<u8>>,
    directory: OwnedFd,
    /// The real file. While it is held, no other gets its inode number.
    real: OwnedFd,
    /// The mode that both files had at first.
    mode: u32,
    file: File,
}

impl Draft {
    fn is_finished(&self) -> bool {
        // The agent may still hold the sandbox's descriptor when git is about to read its one line.
        let has_whole_line = || {
            let (mut last, size) = ([0], self.file.metadata().map_or(0, |it| it.len()));
            self.file
                .read_exact_at(&mut last, size.saturating_sub(1))
                .is_ok()
                && last == *b"\n"
        };
        rustix::fs::flock(&self.file, FlockOperation::NonBlockingLockShared).is_ok()
            || self.role == Role::GitFile && has_whole_line()
    }
}

impl Drafts {
    pub(super) fn new(layout: Layout, settings: &Settings<'_>) -> Drafts {
        Drafts {
            hooks: KnownHooks::of(&layout, settings),
            layout,
            ..Drafts::default()
        }
    }

    pub(super) fn has_changed_trees(&self) -> bool {
        self.has_changed_trees.load(Relaxed)
    }

    fn note_change(&self, path: &Path) {
        let mut folders = path.ancestors().skip(1);
        if !self.has_changed_trees()
            && self.layout.tree_of(path).is_some()
            && !folders.any(|it| it.ends_with(".git"))
        {
            self.has_changed_trees.store(true, Relaxed);
        }
    }

    pub(super) fn check(&self, path: &Path, change: Change<'_>) -> io::Result<()> {
        self.note_change(path);
        let state = lock(&self.state);
        // What was judged by its path stays there.
        let is_held = |from: &Path| {
            let mut git_files = state.open.iter().filter(|it| it.role == Role::GitFile);
            state.originals.involve(from) || git_files.any(|it| it.path.starts_with(from))
        };
        let takes_held =
            matches!(change, Change::Link(from, _) | Change::Rename(from, _) if is_held(from));
        let is_judged = state.pinned.contains(path) || state.originals.involve(path);
        let checked = match change {
            _ if takes_held => Err(Errno::ACCESS),
            Change::Link(..) | Change::Rename(..) if is_judged => Err(Errno::XDEV),
            _ if is_judged => Err(Errno::ACCESS),
            _ => self.layout.check(path, change),
        };
        if checked == Err(Errno::ACCESS) {
            self.notices.refused(path);
        }
        Ok(checked?)
    }

    /// The draft for an open of `path` with `flags`, unless git does not trust that file.
    pub(super) fn open(
        &self,
        path: &Path,
        flags: OFlags,
        parent: &dyn Fn() -> io::Result<OwnedFd>,
    ) -> io::Result<Option<OwnedFd>> {
        self.note_change(path);
        self.settle_closed();
        let mut state = lock(&self.state);
        let name = path.file_name().unwrap_or_default();
        let (role, original) = match (self.layout.role(path), state.originals.of(path)) {
            (Some(Role::Hook), _) => (Role::Hook, self.hooks.text(name)),
            (Some(Role::CommonDir), _) => {
                (Role::CommonDir, pointers::common_dir(&self.layout, path))
            }
            (Some(role), _) => (role, None),
            (None, Some(file)) => (Role::Hook, file.is_file().then(|| read(&file))),
            (None, None) => return Ok(None),
        };
        let directory = parent()?;
        let real = rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_file = FileType::from_raw_mode(real.st_mode).is_file();
        let can_be_saved = original.is_some() || matches!(role, Role::Settings | Role::GitFile);
        if !can_be_saved && real.st_size == 0 {
            // This open has just made it.
            rustix::fs::unlinkat(&directory, name, AtFlags::empty())?;
        }
        // No trap sees a read, so a program that edits its settings in place could read stale ones.
        let can_be_replaced = flags.contains(OFlags::TRUNC) && role != Role::Settings;
        if !can_be_saved || !is_file || real.st_size > 0 && !can_be_replaced {
            self.notices.refused(path);
            return Err(Errno::ACCESS.into());
        }
        if state.open.len() >= MOST_DRAFTS {
            return Err(Errno::NFILE.into());
        }
        let mode = Mode::from_raw_mode(real.st_mode);
        if let Some(text) = &original {
            write_at(directory.as_fd(), name, text, mode)?;
        }
        let as_path = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let held = rustix::fs::openat(&directory, name, as_path, Mode::empty())?;
        let (file, theirs) = unnamed_file(&directory, flags, mode)?;
        state.open.push(Draft {
            path: path.to_owned(),
            name: name.to_owned(),
            role,
            original,
            directory,
            real: held,
            mode: real.st_mode,
            file,
        });
        Ok(Some(theirs))
    }

    /// Saves the drafts that the sandbox has closed. It must be unable to move a name meanwhile.
    pub(super) fn settle_closed(&self) {
        let state = &mut *lock(&self.state);
        let finished = Vec::from_iter(state.open.extract_if(.., |draft| draft.is_finished()));
        for draft in finished {
            if let Err(cause) = self.settle(&draft, state) {
                self.notices.unsaved(&draft.path, &cause);
            }
        }
    }

    fn settle(&self, draft: &Draft, state: &mut State) -> io::Result<()> {
        let (directory, name, path) = (draft.directory.as_fd(), &draft.name, &draft.path);
        let real = match rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(real) if real.st_ino == rustix::fs::fstat(&draft.real)?.st_ino => real,
            // The sandbox has removed or replaced the file since.
            Ok(_) | Err(Errno::NOENT) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        };
        let wanted = read_whole(&draft.file)?;
        let text = match &draft.original {
            Some(text) if does_the_same(name, text, &wanted) => Some(text.clone()),
            Some(_) => None,
            None if draft.role == Role::Settings => {
                Some(Editable::new_repository(path).harmless_part(self, &wanted)?)
            }
            // Some tools make an empty `.git`, to keep git out of a folder.
            None if wanted.is_empty() || wanted == read_at(directory, name)?.0 => Some(wanted),
            None => self.git_file(draft, &wanted, state),
        };
        // A refused `.git` stays, so that git fails there and does not use the repository around it.
        let Some(text) = text else {
            self.notices.refused(path);
            return Ok(());
        };
        // `fchmod` has changed the draft, and `chmod` the real file.
        let modes = [draft.file.metadata()?.mode(), real.st_mode];
        let mode = modes.into_iter().find(|it| *it != draft.mode);
        let mode = Mode::from_raw_mode(mode.unwrap_or(real.st_mode) & 0o777);
        write_at(directory, name, &text, mode)
    }

    /// What is saved for the `.git` file `draft`. From now on, what it leads to stays as judged.
    fn git_file(&self, draft: &Draft, wanted: &[u8], state: &mut State) -> Option<Vec<u8>> {
        let file = pointers::git_file(&self.layout, &draft.path, wanted)?;
        if state.pinned.len() >= MOST_PINNED {
            return None;
        }
        if file.must_pin {
            state
                .pinned
                .extend(file.git_dir.ancestors().map(Path::to_owned));
        }
        // The settings of a worktree are those of the repository two folders up.
        let folder = file.git_dir.parent()?;
        let is_worktree = is_named(folder, "worktrees");
        let common_dir = if is_worktree {
            folder.parent()?
        } else {
            &file.git_dir
        };
        if let Some(scripts) = self.layout.scripts.get(common_dir) {
            if !is_fresh(draft.directory.as_fd()) {
                return None;
            }
            state.originals.add(draft.path.parent()?, scripts);
        }
        Some(file.text)
    }
}

/// A file with no name in `directory`: ancho's descriptor of it, and one that is open with `flags`.
/// The second holds a lock, which the kernel drops when its last copy is closed.
fn unnamed_file(directory: &OwnedFd, flags: OFlags, mode: Mode) -> io::Result<(File, OwnedFd)> {
    let remove = || _ = rustix::fs::unlinkat(directory, DRAFT, AtFlags::empty());
    let open = |flags| {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::openat(directory, DRAFT, flags, Mode::RUSR | Mode::WUSR)
    };
    remove();
    let ours = open(OFlags::RDONLY | OFlags::CREATE | OFlags::EXCL)?;
    let theirs = open(flags & (OFlags::ACCMODE | OFlags::APPEND));
    remove();
    let theirs = theirs?;
    rustix::fs::fchmod(&ours, mode)?;
    rustix::fs::flock(&theirs, FlockOperation::NonBlockingLockExclusive)?;
    Ok((ours.into(), theirs))
}

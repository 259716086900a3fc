//! What the agent does so that an overlay behaves as the real file system would.
//!
//! An unprivileged overlay refuses to rename a directory of its lower layer, and splits a file from
//! its other names when it copies it up. Nothing here decides what a sandbox may do.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ancho_agent::{Attempt, Event, Hooks, Tree};
use ancho_plan::maps::on_host;
use ancho_policy::{Map, Rights};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::relocate;
use crate::bases::{Journal, Note, Real};
use crate::files::{self, Context, Info, split};
use crate::record::Layer;
use crate::scan::real_at_start;
use crate::{Result, Review, attributes};

/// The purposes for which an overlay copies a file up.
const COPYING: Rights = Rights::FILE
    .difference(Rights::READ_ONLY)
    .difference(Rights::UNLINK)
    .union(Rights::RENAME_TO);

/// The overlays of one run.
#[derive(Debug)]
pub(crate) struct Overlays {
    overlays: Vec<Overlay>,
    maps: Vec<Map>,
}

#[derive(Debug)]
struct Overlay {
    root: PathBuf,
    merged: OwnedFd,
    upper: OwnedFd,
    lower: OwnedFd,
    journal: Journal,
    started: i64,
    /// Held while files are moved or linked.
    state: Mutex<State>,
}

/// Paths start at the overlay's top.
#[derive(Debug, Default)]
struct State {
    /// The real files whose bases have been noted.
    noted: HashSet<PathBuf>,
    /// The names of each file that has several. They are looked for when the first is changed.
    names: Option<HashMap<(u64, u64), Vec<PathBuf>>>,
}

impl Overlays {
    /// The overlays of `review`, which are mounted, for a sandbox with these resolved `maps`.
    pub(crate) fn new(review: &Review, maps: Vec<Map>) -> Result<Overlays> {
        let mut overlays = Vec::new();
        for root in &review.record.roots {
            let Some((Layer::Overlay, upper)) = review.record.locate(&root.path) else {
                continue;
            };
            let merged = fs::open(&root.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            overlays.push(Overlay {
                root: root.path.clone(),
                merged: merged.cannot("open", &root.path)?,
                upper: files::pin(&review.directory, upper).cannot("open", &review.path)?,
                lower: files::pin(&review.host, &root.path).cannot("open", &root.path)?,
                journal: review.journal()?,
                started: review.record.started,
                state: Mutex::default(),
            });
        }
        Ok(Overlays { overlays, maps })
    }

    /// The overlay that holds the sandbox's `path`, and the path beneath its top.
    fn locate(&self, tree: &Tree, path: &Path) -> Option<(&Overlay, PathBuf)> {
        // The tree knows a view's mount only by its path in the view.
        let mut real = tree.mounts.on_host(path);
        if real == path {
            real = on_host(&self.maps, path);
        }
        self.overlays.iter().find_map(|overlay| {
            let rest = real.strip_prefix(&overlay.root).ok()?;
            (!rest.as_os_str().is_empty()).then(|| (overlay, rest.to_owned()))
        })
    }

    /// Makes the sandbox's directory `path` one that the overlay can rename.
    fn lift(&self, tree: &Tree, path: &Path) -> io::Result<()> {
        let (overlay, rest) = self.locate(tree, path).ok_or(Errno::XDEV)?;
        let temporary = temporary_name()?;
        // The files pass through the temporary name, where every denial must hold as it did.
        let there = tree.authority.at(&path.with_file_name(&temporary));
        if !tree.authority.at(path).gains_nothing_at(&there, true) {
            return Err(Errno::XDEV.into());
        }
        let mut state = overlay.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut prepare = |file: &Path| overlay.prepare(&mut state, file, Rights::RENAME);
        relocate::lift(overlay.merged.as_fd(), &rest, &temporary, &mut prepare)
    }

    /// Whether the sandbox's `one` and `other` are names of one file in an upper layer.
    fn is_same_file(&self, tree: &Tree, one: &Path, other: &Path) -> bool {
        let identity = |path| {
            let (overlay, rest) = self.locate(tree, path)?;
            Some(Info::beneath(&overlay.upper, &rest)?.identity)
        };
        identity(one).is_some() && identity(one) == identity(other)
    }
}

impl Hooks for Overlays {
    fn prepare(&self, tree: &Tree, path: &Path, purpose: Rights) -> Result<(), Errno> {
        if Rights::READ_ONLY.contains(purpose) {
            return Ok(());
        }
        let Some((overlay, rest)) = self.locate(tree, path) else {
            return Ok(());
        };
        let mut state = overlay.state.lock().unwrap_or_else(PoisonError::into_inner);
        let prepared = overlay.prepare(&mut state, &rest, purpose);
        prepared.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }

    fn review(&self, attempt: &mut Attempt<'_>) {
        let (error, caller) = (attempt.error(), attempt.audit.caller);
        if !matches!(error, Some(Errno::XDEV | Errno::STALE))
            || !caller.number.name().starts_with("rename")
        {
            return;
        }
        let mut ends = Vec::new();
        for event in attempt.audit.events().iter() {
            match event {
                Event::Entry(path) => ends.push(path.clone()),
                // The error is the policy's, and not the overlay's.
                Event::Refused(..) => return,
                _ => {}
            }
        }
        let root = |path| Some(&self.locate(attempt.tree(), path)?.0.root);
        let [from, to] = &ends[..] else {
            return;
        };
        if root(from) != root(to) {
            return;
        }
        let tree = attempt.tree();
        if error == Some(Errno::STALE) {
            // An overlay may have an inode for each name of a file that it has copied up. It then
            // fails where renaming one name onto the other should do nothing.
            if self.is_same_file(tree, from, to) {
                attempt.succeed();
            }
            return;
        }
        let _ = self.lift(tree, from);
        // The second end is in the way only if the two are exchanged.
        if caller.number.name() == "renameat2" && caller.flags(4) & libc::RENAME_EXCHANGE != 0 {
            let _ = self.lift(tree, to);
        }
        attempt.retry(None);
    }
}

impl Overlay {
    /// Before a call changes the file at `path`, notes which real file that is, and has its other
    /// names follow it into the upper layer.
    fn prepare(&self, state: &mut State, path: &Path, purpose: Rights) -> io::Result<()> {
        let look = |layer| Info::beneath(layer, path);
        let Some(real) = look(&self.lower).filter(|it| !it.is_dir()) else {
            return Ok(());
        };
        if look(&self.upper).is_some() {
            return Ok(());
        }
        let Some(file) = look(&self.merged) else {
            return Ok(());
        };
        if state.noted.insert(path.to_owned()) {
            // The overlay goes on showing a directory that has been moved away from outside.
            let mut first = Real::Changed;
            if (file.size, file.mtime, file.ctime) == (real.size, real.mtime, real.ctime) {
                first = real_at_start(&real, self.started);
            }
            self.journal
                .note(&self.root.join(path), Note::First(first))?;
        }
        if file.links > 1 && purpose.intersects(COPYING) {
            self.join(state, path, &file)?;
        }
        Ok(())
    }

    /// Replaces each other name of the lower `file` at `path` with a link to its upper copy.
    fn join(&self, state: &mut State, path: &Path, file: &Info) -> io::Result<()> {
        let all = state.names.get_or_insert_with(|| self.find_links());
        let is_other_name = |name: &&PathBuf| {
            let found = Info::beneath(&self.merged, name);
            *name != path && found.is_some_and(|it| it.identity == file.identity)
        };
        let others = all.get(&file.identity).into_iter().flatten();
        let others: Vec<_> = others.filter(is_other_name).collect();
        others.iter().try_for_each(|other| self.link(path, other))
    }

    /// Replaces `other` with a link to the upper copy of the file at `path`.
    fn link(&self, path: &Path, other: &Path) -> io::Result<()> {
        let ((parent, name), (directory, other)) = (split(path), split(other));
        let parent = files::pin(&self.merged, parent)?;
        // This copies the file up, and fails on a full disk before any name is gone.
        let times = attributes::times(&Info::at(&parent, name)?.ok_or(Errno::NOENT)?);
        fs::utimensat(&parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        attributes::rearrange(files::pin(&self.merged, directory)?, |directory| {
            // A temporary name would show a denied file for a moment.
            files::remove(directory, other)?;
            Ok(fs::linkat(
                &parent,
                name,
                directory,
                other,
                AtFlags::empty(),
            )?)
        })
    }

    /// The names of every file in the overlay that has several.
    fn find_links(&self) -> HashMap<(u64, u64), Vec<PathBuf>> {
        let mut all: HashMap<_, Vec<_>> = HashMap::new();
        let mut directories = vec![PathBuf::new()];
        while let Some(path) = directories.pop() {
            let Ok(directory) = files::pin(&self.merged, &path) else {
                continue;
            };
            for name in files::list(&directory).unwrap_or_default() {
                match Info::at(&directory, &name).unwrap_or_default() {
                    Some(it) if it.is_dir() => directories.push(path.join(name)),
                    Some(it) if it.links > 1 => {
                        all.entry(it.identity).or_default().push(path.join(name))
                    }
                    _ => {}
                }
            }
        }
        all
    }
}

fn temporary_name() -> io::Result<String> {
    Ok(format!(".ancho-moving-{}", files::random_name()?))
}

//! Path resolution through the sandbox's mount table.
//!
//! No file is opened by way of a `..` or a symbolic link. Every lookup starts at the root and
//! spells out the whole path, so the file that it yields was at exactly the path that the policy
//! is asked about, however directories are moved or swapped meanwhile.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FileType, ResolveFlags};

use super::descriptor::REMOVED;
use super::lookup::{Outcome, Step};
use super::rights::THROUGH_DENIAL;
use super::{Checked, Files, Found, Target};
use crate::Result;
use crate::hooks::Operand;

/// The kernel's limit on symbolic links in one lookup.
const MOST_LINKS: u32 = 40;

/// The flags that keep a lookup beneath its start.
const SCOPED: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::BENEATH);

struct Walk<'f, 't> {
    files: &'f Files<'f>,
    target: &'t Target,
    /// The entry for whose sake the target, a directory, is looked up.
    entry: Option<&'t OsStr>,
    /// Where the walk has got to.
    path: PathBuf,
    /// The names that are left, last first.
    pending: Vec<OsString>,
    /// Where absolute paths start, and `..` ends.
    top: PathBuf,
    must_be_directory: bool,
    /// Whether the path ends in `.`, which is looked up in the directory that it names.
    ends_in_dot: bool,
    /// Whether a link lies ahead, so that names are taken one at a time rather than all at once.
    is_careful: bool,
    links: u32,
    denied_as: Option<PathBuf>,
}

impl Files<'_> {
    /// Finds `target`, and checks that the sandbox has `wanted` on it.
    pub(crate) fn resolve(&self, target: &Target, wanted: Rights) -> Result<Checked<'_>> {
        self.find(target, wanted)?.require(wanted)
    }

    /// Finds `target`, whatever the rights on it. `purpose` is what a refusal says was wanted.
    pub(crate) fn find(&self, target: &Target, purpose: Rights) -> Result<Found<'_>> {
        let found = self.walk(target, None, purpose)?;
        self.audit.check(Operand::File(&found.path))?;
        Ok(found)
    }

    /// Finds `target` without showing it to the rules. It is the directory of `entry`, if one is given.
    pub(super) fn walk(
        &self,
        target: &Target,
        entry: Option<&OsStr>,
        purpose: Rights,
    ) -> Result<Found<'_>> {
        let found = self.look_up(target, entry, purpose)?;
        self.audit.prepare(self.tree, &found.path, entry, purpose)?;
        Ok(found)
    }

    fn look_up(
        &self,
        target: &Target,
        entry: Option<&OsStr>,
        purpose: Rights,
    ) -> Result<Found<'_>> {
        let root = PathBuf::from("/");
        let start = match target.path.first() {
            None if target.is_held() => return self.held(target.start),
            None => return Err(Errno::NOENT),
            Some(b'/') if !target.resolve.contains(ResolveFlags::IN_ROOT) => root.clone(),
            Some(_) => {
                let start = self.name_of(target.start)?;
                if let Some(removed) = self.check_start(target, &start)? {
                    return Ok(removed);
                }
                start
            }
        };
        let is_scoped = target.resolve.intersects(SCOPED);
        let mut walk = Walk {
            files: self,
            target,
            entry,
            top: if is_scoped { start.clone() } else { root },
            path: start,
            pending: Vec::new(),
            must_be_directory: false,
            ends_in_dot: false,
            is_careful: false,
            links: 0,
            denied_as: None,
        };
        walk.push(&target.path)?;
        walk.finish(purpose)
    }

    /// Looks at where a relative path starts, if a walk from its `name` would not: `..` drops the
    /// name unseen, and what was removed has none. Gives a removed directory that is the target.
    fn check_start(&self, target: &Target, name: &Path) -> Result<Option<Found<'_>>> {
        let names = target.path.split(|byte| *byte == b'/');
        let names = names.filter(|name| !is_here(name));
        let mut levels = names.clone().take_while(|name| *name == b"..").count();
        let climbs = levels > 0;
        if !climbs && !name.as_os_str().as_bytes().ends_with(REMOVED) {
            return Ok(None);
        }
        if target.resolve.intersects(SCOPED) {
            levels = 0;
        }
        let start = self.found(
            PathBuf::new(),
            Rights::empty(),
            self.caller.pin(target.start)?,
        )?;
        let start = start.directory()?;
        start.require_climb(levels.min(depth(name)))?;
        if climbs || start.stat.st_nlink > 0 {
            Ok(None)
        } else if names.count() > 0 {
            Err(Errno::NOENT)
        } else {
            self.held(target.start)?.directory().map(Some)
        }
    }
}

/// How many names an absolute path has.
fn depth(path: &Path) -> usize {
    path.iter().skip(1).count()
}

fn is_here(name: &[u8]) -> bool {
    name.is_empty() || name == b"."
}

impl<'f> Walk<'f, '_> {
    /// Puts the names of `text` before those that are left.
    fn push(&mut self, text: &[u8]) -> Result<()> {
        if text.starts_with(b"/") {
            self.refuse_if(ResolveFlags::BENEATH, Errno::XDEV)?;
            self.path.clone_from(&self.top);
        }
        let names = text.rsplit(|byte| *byte == b'/');
        if self.pending.is_empty() {
            self.must_be_directory |= names.clone().next().is_some_and(is_here);
            self.ends_in_dot |= names.clone().find(|name| !name.is_empty()) == Some(b".");
        }
        for name in names.filter(|name| !is_here(name)) {
            self.pending.push(OsStr::from_bytes(name).to_owned());
        }
        Ok(())
    }

    fn refuse_if(&self, flags: ResolveFlags, errno: Errno) -> Result<()> {
        if self.target.resolve.intersects(flags) {
            return Err(errno);
        }
        Ok(())
    }

    fn finish(mut self, purpose: Rights) -> Result<Found<'f>> {
        let files = self.files;
        loop {
            let taken = self.advance()?;
            let is_last = self.pending.is_empty();
            let step = Step {
                is_single: taken <= 1,
                is_last,
                follow: !is_last || self.target.follow || self.must_be_directory,
            };
            let outcome = match files.step(&self.path, &step) {
                // A watcher should hear that the host may have what a private directory lacks.
                Err(Errno::NOENT) if files.mounts.is_private(&self.path) => Outcome::Hidden,
                outcome => outcome?,
            };
            match outcome {
                Outcome::Unsure => self.retreat(taken),
                Outcome::Directory => {}
                // What is outside the grants does not exist, as in a view.
                Outcome::Hidden => {
                    let mut wanted = self.rest();
                    wanted.extend(self.entry);
                    return Err(files.audit.refuse(&wanted, purpose, Errno::NOENT));
                }
                Outcome::Link(text) => self.follow(&text)?,
                Outcome::File(link) if step.follow && link.kind() == FileType::Symlink => {
                    if !files.is_magic_link(&link.path) {
                        self.follow(&files.follow_link(&link, is_last && !self.ends_in_dot)?)?;
                    } else if is_last {
                        let held = self.follow_magic(&link)?;
                        return self.arrive(held);
                    } else {
                        self.path = self.jump(&link)?;
                    }
                }
                Outcome::File(found) if is_last => {
                    if self.target.creates {
                        files.require_unplanted_file(&found)?;
                    }
                    return self.arrive(found);
                }
                // The kernel checks that a directory may be searched, unless it is left by `..`.
                Outcome::File(found) if self.climb() > 0 => found.directory()?.require_search()?,
                Outcome::File(found) => drop(found.directory()?),
            }
        }
    }

    /// The path as it is spelled from here on.
    fn rest(&self) -> PathBuf {
        let mut path = self.path.clone();
        path.extend(self.pending.iter().rev());
        path
    }

    /// How many `..` come next.
    fn climb(&self) -> usize {
        let names = self.pending.iter().rev();
        names.take_while(|name| *name == "..").count()
    }

    /// Takes any `..` that come next, then names up to the next `..`. Returns how many names.
    fn advance(&mut self) -> Result<usize> {
        while self.pending.pop_if(|name| name == "..").is_some() {
            if self.path == self.top {
                self.refuse_if(ResolveFlags::BENEATH, Errno::XDEV)?;
            } else {
                self.require_one_mount(1)?;
                self.path.pop();
            }
        }
        let mut taken = 0;
        while !(self.is_careful && taken > 0)
            && let Some(name) = self.pending.pop_if(|name| name != "..")
        {
            self.path.push(name);
            taken += 1;
        }
        self.require_one_mount(taken)?;
        Ok(taken)
    }

    /// Puts back the last names, to take them one at a time.
    fn retreat(&mut self, names: usize) {
        for _ in 0..names {
            let name = self.path.file_name();
            self.pending.extend(name.map(OsStr::to_owned));
            self.path.pop();
        }
        self.is_careful = true;
    }

    fn count_link(&mut self, forbidding: ResolveFlags) -> Result<()> {
        self.refuse_if(forbidding | ResolveFlags::NO_SYMLINKS, Errno::LOOP)?;
        self.links += 1;
        self.is_careful = false;
        if self.links > MOST_LINKS {
            return Err(Errno::LOOP);
        }
        Ok(())
    }

    /// Replaces the link at `path` with its `text`.
    fn follow(&mut self, text: &[u8]) -> Result<()> {
        self.count_link(ResolveFlags::empty())?;
        self.files.audit.allow(&self.rest(), Rights::READ_SYMLINK);
        // A denial holds by the name that passes through the link, as by the target's own.
        let mut spelled = self.path.clone();
        let names = self.pending.iter().rev().map(OsString::as_os_str);
        for name in names.chain(self.entry) {
            if name == ".." {
                spelled.pop();
            } else {
                spelled.push(name);
            }
        }
        if self.files.place(&spelled).is_denied() {
            self.denied_as = Some(spelled);
        }
        self.path.pop();
        if text.starts_with(b"/") {
            self.require_one_mount(depth(&self.path).saturating_sub(depth(&self.top)))?;
        }
        self.push(text)
    }

    /// Follows a link such as `/proc/self/fd/0`, which leads to a file and not to a path.
    fn follow_magic(&mut self, link: &Found<'_>) -> Result<Found<'f>> {
        let held = self.files.behind_magic_link(&link.path)?;
        self.count_link(ResolveFlags::NO_MAGICLINKS)?;
        self.refuse_if(SCOPED, Errno::XDEV)?;
        if self.target.resolve.contains(ResolveFlags::NO_XDEV) && !held.is_in_proc()? {
            return Err(Errno::XDEV);
        }
        Ok(held)
    }

    /// The name of the directory behind a magic link, whose parents no lookup has been through.
    fn jump(&mut self, link: &Found<'_>) -> Result<PathBuf> {
        let directory = self.follow_magic(link)?.directory()?;
        directory.require_climb(self.climb().min(depth(&directory.path)))?;
        Ok(directory.path)
    }

    /// Under `RESOLVE_NO_XDEV`, checks that none of the path's last `names` is a mount point.
    fn require_one_mount(&self, names: usize) -> Result<()> {
        let mut crossed = self.path.ancestors().take(names);
        if self.target.resolve.contains(ResolveFlags::NO_XDEV)
            && crossed.any(|path| self.files.is_mount_point(path))
        {
            return Err(Errno::XDEV);
        }
        Ok(())
    }

    fn arrive(self, mut found: Found<'f>) -> Result<Found<'f>> {
        if self.ends_in_dot && found.is_directory() {
            found.require_search()?;
        }
        self.files.audit.allow(&found.path, Rights::STAT);
        if self.denied_as.is_some() {
            found.rights &= THROUGH_DENIAL;
            found.denied_as = self.denied_as;
        }
        if self.must_be_directory {
            found.directory()
        } else {
            Ok(found)
        }
    }
}

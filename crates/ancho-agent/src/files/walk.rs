//! Path resolution in the sandbox's namespace.
//!
//! No file is opened by way of a `..` or a symbolic link. Every lookup starts at the root and
//! spells out the whole path, so the file that it yields was at exactly the path that the policy
//! is asked about, however directories are moved or swapped meanwhile.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{OFlags, ResolveFlags};

use super::descriptor::may_be_removed;
use super::plain::Plain;
use super::probe::{Aim, Found, Step};
use super::{Object, Target};
use crate::Result;
use crate::call::Call;
use crate::hooks::{Event, Operand};

/// The kernel's limit on symbolic links in one lookup.
const MOST_LINKS: u32 = 40;
/// The room that spares most paths from growing.
pub(super) const USUAL_PATH: usize = 128;

/// The flags that keep a lookup beneath its start.
const SCOPED: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::BENEATH);

struct Walk<'a, 'c> {
    call: &'a Call<'c>,
    target: &'a Target,
    /// Where the walk has got to.
    path: PathBuf,
    /// The names that are left, last first.
    pending: Vec<OsString>,
    /// Where absolute paths start, and `..` ends.
    top: Cow<'static, Path>,
    /// How many names at the end of `path` were taken without being looked at.
    taken: usize,
    must_be_directory: bool,
    /// Whether the path ends in `.`, which is looked up in the directory that it names.
    ends_in_dot: bool,
    /// Whether a link lies ahead, so that names are taken one at a time rather than all at once.
    careful: bool,
    links: u32,
}

impl Call<'_> {
    /// Finds `target`, and checks that the sandbox has `wanted` on it.
    pub(crate) fn resolve(&self, target: &Target, wanted: Rights) -> Result<Object> {
        let object = self.find(target, wanted)?;
        self.require(&object.path, object.rights, wanted)?;
        Ok(object)
    }

    /// Finds `target`, whatever the rights on it. `purpose` is what a refusal says was wanted.
    pub(crate) fn find(&self, target: &Target, purpose: Rights) -> Result<Object> {
        let object = self.locate(target, purpose)?;
        self.check(Operand::File(&object.path)).map(|()| object)
    }

    /// Likewise, for what is only on the way to the file that the rules are to see.
    pub(super) fn locate(&self, target: &Target, purpose: Rights) -> Result<Object> {
        let path = match target.path.first() {
            None if target.is_held() => return self.held(target.start),
            None => return Err(Errno::NOENT),
            Some(b'/') if !target.resolve.contains(ResolveFlags::IN_ROOT) => {
                PathBuf::with_capacity(USUAL_PATH)
            }
            Some(_) => {
                let start = self.name_of(target.start)?;
                if let Some(removed) = self.check_start(target, &start)? {
                    return Ok(removed);
                }
                start
            }
        };
        let scoped = target.resolve.intersects(SCOPED);
        let mut walk = Walk {
            call: self,
            target,
            top: if scoped {
                Cow::Owned(path.clone())
            } else {
                Cow::Borrowed(Path::new("/"))
            },
            path,
            pending: Vec::new(),
            taken: 0,
            must_be_directory: false,
            ends_in_dot: false,
            careful: false,
            links: 0,
        };
        walk.push(&target.path)?;
        walk.finish(purpose)
    }

    /// Looks at where a relative path starts, if a walk from its `name` would not: `..` drops the
    /// name unseen, and what was removed has none. Gives a removed directory that is the target.
    fn check_start(&self, target: &Target, name: &Path) -> Result<Option<Object>> {
        let names = target.path.split(|byte| *byte == b'/');
        let names = names.filter(|name| !is_here(name));
        let first = names.clone().next();
        let climbs = first.is_some_and(|name| name == b"..");
        if !climbs && !may_be_removed(name) {
            return Ok(None);
        }
        let start =
            Object::new(PathBuf::new(), Rights::empty(), self.pin(target.start)?)?.directory()?;
        let levels = names.take_while(|name| *name == b"..").count();
        let is_scoped = target.resolve.intersects(SCOPED);
        start.require_climb(if is_scoped {
            0
        } else {
            levels.min(depth(name))
        })?;
        match first {
            _ if climbs || start.stat.st_nlink > 0 => Ok(None),
            Some(_) => Err(Errno::NOENT),
            None => self.held(target.start)?.directory().map(Some),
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

impl Walk<'_, '_> {
    /// Puts the names of `text` before those that are left.
    fn push(&mut self, text: &[u8]) -> Result<()> {
        if text.starts_with(b"/") {
            self.refuse_if(ResolveFlags::BENEATH, Errno::XDEV)?;
            self.top.as_ref().clone_into(&mut self.path);
        }
        // The usual path has nothing to interpret, and need not be taken apart.
        if self.pending.is_empty()
            && let Some(plain @ Plain { levels: 0, .. }) = Plain::of(text)
        {
            self.path.push(OsStr::from_bytes(plain.names));
            self.taken = plain.count;
            return Ok(());
        }
        let names = text.rsplit(|byte| *byte == b'/');
        self.must_be_directory |=
            self.pending.is_empty() && names.clone().next().is_some_and(is_here);
        self.ends_in_dot |=
            self.pending.is_empty() && names.clone().find(|name| !name.is_empty()) == Some(b".");
        self.pending.extend(
            names
                .filter(|name| !is_here(name))
                .map(|name| OsStr::from_bytes(name).to_owned()),
        );
        Ok(())
    }

    fn refuse_if(&self, flags: ResolveFlags, errno: Errno) -> Result<()> {
        if self.target.resolve.intersects(flags) {
            Err(errno)
        } else {
            Ok(())
        }
    }

    fn finish(mut self, purpose: Rights) -> Result<Object> {
        loop {
            let taken = self.advance()?;
            let is_last = self.pending.is_empty();
            let step = Step {
                is_single: taken <= 1,
                is_last,
                is_trailing: is_last && !self.ends_in_dot,
                follow: !is_last || self.target.follow || self.must_be_directory,
                aim: if is_last { self.aim() } else { Aim::Find },
            };
            let found = match self.call.probe(&self.path, &step) {
                Err(Errno::NOENT) if self.is_covered() => Found::Hidden,
                found => found?,
            };
            match found {
                Found::Unsure => self.retreat(taken),
                Found::Hidden => return Err(self.hidden(purpose)),
                Found::Directory => {}
                Found::Link(text) => self.follow(&text)?,
                Found::Held(object) => {
                    self.count_link(ResolveFlags::NO_MAGICLINKS)?;
                    self.refuse_if(SCOPED, Errno::XDEV)?;
                    if self.target.resolve.contains(ResolveFlags::NO_XDEV)
                        && !object.is_in_proc()?
                    {
                        return Err(Errno::XDEV);
                    }
                    match is_last {
                        true => return self.arrive(object),
                        false => self.path = self.jump(object)?,
                    }
                }
                Found::Object(object) if is_last => return self.arrive(object),
                Found::Object(object) => self.cross(object)?,
            }
        }
    }

    /// The target's aim, unless a rule or a watcher must first be shown the file.
    fn aim(&self) -> Aim {
        match self.target.aim {
            // Opening a directory has no effect that a refusal would come too late for.
            Aim::Open(flags) if flags.contains(OFlags::DIRECTORY) => self.target.aim,
            Aim::Create => Aim::Create,
            _ if self.call.is_ruled => Aim::Find,
            Aim::Link if self.call.has_hooks() || self.ends_in_dot => Aim::Find,
            aim => aim,
        }
    }

    /// Takes any `..` that come next, then names up to the next `..`. Returns how many names.
    fn advance(&mut self) -> Result<usize> {
        while self.pending.pop_if(|name| name == "..").is_some() {
            if self.path == *self.top {
                self.refuse_if(ResolveFlags::BENEATH, Errno::XDEV)?;
            } else {
                self.require_one_mount(|| 1)?;
                self.path.pop();
            }
        }
        let mut taken = std::mem::take(&mut self.taken);
        while let Some(name) = self
            .pending
            .pop_if(|name| name != ".." && !(self.careful && taken > 0))
        {
            self.path.push(name);
            taken += 1;
        }
        self.require_one_mount(|| taken)?;
        Ok(taken)
    }

    /// Puts back the last names, to take them one at a time.
    fn retreat(&mut self, names: usize) {
        for _ in 0..names {
            self.pending
                .extend(self.path.file_name().map(OsStr::to_owned));
            self.path.pop();
        }
        self.careful = true;
    }

    fn count_link(&mut self, forbidding: ResolveFlags) -> Result<()> {
        self.refuse_if(forbidding | ResolveFlags::NO_SYMLINKS, Errno::LOOP)?;
        self.links += 1;
        self.careful = false;
        if self.links > MOST_LINKS {
            Err(Errno::LOOP)
        } else {
            Ok(())
        }
    }

    fn follow(&mut self, text: &[u8]) -> Result<()> {
        self.count_link(ResolveFlags::empty())?;
        if self.call.has_hooks() {
            let named: PathBuf = self
                .path
                .iter()
                .chain(self.pending.iter().rev().map(AsRef::as_ref))
                .collect();
            self.call
                .note(|| Event::Allowed(named.clone(), Rights::READ_SYMLINK));
        }
        self.path.pop();
        if text.starts_with(b"/") {
            self.require_one_mount(|| depth(&self.path).saturating_sub(depth(&self.top)))?;
        }
        self.push(text)
    }

    /// Checks a directory on the way. The kernel checks that it may be
    /// searched, unless it is left by `..`.
    fn cross(&self, object: Object) -> Result<()> {
        let directory = object.directory()?;
        if self.pending.last().is_some_and(|name| name == "..") {
            directory.require_search()?;
        }
        Ok(())
    }

    /// Likewise for one that a process holds, whose parents no lookup has been through.
    fn jump(&self, object: Object) -> Result<PathBuf> {
        let directory = object.directory()?;
        let climbing = self.pending.iter().rev().take_while(|name| *name == "..");
        directory.require_climb(climbing.count().min(depth(&directory.path)))?;
        Ok(directory.path)
    }

    /// Under `RESOLVE_NO_XDEV`, checks that none of the path's last `names` is a mount point.
    fn require_one_mount(&self, names: impl FnOnce() -> usize) -> Result<()> {
        let is_mount_point = |path| self.call.is_mount_point(path);
        match self.target.resolve.contains(ResolveFlags::NO_XDEV)
            && self.path.ancestors().take(names()).any(is_mount_point)
        {
            true => Err(Errno::XDEV),
            false => Ok(()),
        }
    }

    fn arrive(&self, object: Object) -> Result<Object> {
        if self.ends_in_dot && object.is_directory() {
            object.require_search()?;
        }
        self.call
            .note(|| Event::Allowed(object.path.clone(), Rights::STAT));
        if self.must_be_directory {
            object.directory()
        } else {
            Ok(object)
        }
    }

    /// Whether a watcher should hear that the host may have what a private directory lacks.
    fn is_covered(&self) -> bool {
        self.call.has_hooks() && self.call.tree.namespace.is_private(&self.path)
    }

    /// What is outside the grants does not exist, as in a view.
    fn hidden(mut self, purpose: Rights) -> Errno {
        self.path.extend(self.pending.iter().rev());
        self.call.refuse(&self.path, purpose, Errno::NOENT)
    }
}

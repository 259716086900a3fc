//! A `/proc` that shows only the sandbox's processes, and in which `self` is the caller.

use std::path::Path;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FileType, Mode, OFlags};

use super::probe::{Found, SCAFFOLD, Step};
use super::{Mount, MountKind, Node, Object, Root};
use crate::Result;
use crate::call::Call;

/// The process or thread that a path beneath `/proc` is about.
fn task_of(rest: &Path) -> Option<i32> {
    rest.iter().next()?.to_str()?.parse().ok()
}

impl Call<'_> {
    pub(super) fn probe_proc(
        &self,
        path: &Path,
        mount: &Mount,
        rest: &Path,
        step: &Step,
    ) -> Result<Found> {
        let agent = self.agent;
        if rest.as_os_str().is_empty() && mount.root == Root::Host {
            return match step.is_last {
                true => Object::new(path.to_owned(), SCAFFOLD, self.open_scaffold(path)?)
                    .map(Found::Object),
                false => Ok(Found::Directory),
            };
        }
        // Without `+lookup` on every level the walk would not have got here.
        let rights = self.place(path).rights() & Rights::READ_ONLY;
        let found = self.probe_mount(path, rights, mount, rest, &Step::EXACT);
        // Asked after the open, which pins the task that had the number.
        let is_own = task_of(rest).is_none_or(|task| match mount.root {
            Root::Host => agent.family.contains(task),
            Root::View => task != 1,
        });
        if !is_own {
            return Err(Errno::NOENT);
        }
        match found? {
            Found::Object(link) if link.kind() == FileType::Symlink && step.follow => {
                match task_of(rest) {
                    Some(_) => self.follow_magic_link(mount, rest).map(Found::Held),
                    None => self.read_link(&link).map(Found::Link),
                }
            }
            found => Ok(found),
        }
    }

    /// A link beneath a process leads to what the process holds, not to a path.
    fn follow_magic_link(&self, mount: &Mount, rest: &Path) -> Result<Object> {
        let source = mount.path_of(rest);
        let (directory, name) = source
            .parent()
            .zip(source.file_name())
            .ok_or(Errno::NOENT)?;
        let directory = self
            .agent
            .open_exactly(mount.root, directory, OFlags::PATH)?;
        if mount.root == Root::Host
            && !task_of(rest).is_some_and(|task| self.agent.family.contains(task))
        {
            return Err(Errno::NOENT);
        }
        self.identify(rustix::fs::openat(
            directory,
            name,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    fn within_proc<'p>(&'p self, path: &'p Path) -> Option<&'p Path> {
        let located = self.tree.namespace.locate(path);
        matches!(located.node, Node::Mount(mount) if mount.kind == MountKind::Proc)
            .then_some(located.rest)
    }

    pub(super) fn is_magic_link(&self, link: &Path) -> bool {
        self.within_proc(link).and_then(task_of).is_some()
    }

    /// The text of `/proc/self` or `/proc/thread-self`, if `link` is one of them.
    pub(super) fn own_proc_link(&self, link: &Path) -> Result<Option<Vec<u8>>> {
        let name = self.within_proc(link).and_then(Path::to_str);
        let Some(name @ ("self" | "thread-self")) = name else {
            return Ok(None);
        };
        // The last number of each field is the one in the caller's own PID namespace.
        let status = self.status()?;
        let (process, thread) = status
            .words("NStgid")
            .last()
            .zip(status.words("NSpid").last())
            .ok_or(Errno::SRCH)?;
        let text = if name == "self" {
            process.to_owned()
        } else {
            format!("{process}/task/{thread}")
        };
        Ok(Some(text.into_bytes()))
    }
}

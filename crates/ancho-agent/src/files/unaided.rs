//! The opens that need no help from the agent, under [`Needs::READING`](crate::Needs::READING).
//!
//! There Landlock lets nothing be read that the policy refuses, so the kernel may be left any open
//! that only reads. A wrong guess here can therefore only fail an open that should have worked.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::descriptor::may_be_removed;
use super::probe::OPENS_NOTHING;
use super::{MountKind, Node, Root, Target};
use crate::Agent;
use crate::call::Call;

/// How many mounts are kept open. The agent makes the opens in the rest.
const MOST_KEPT: usize = 32;
/// How many of the view's own links, such as `/lib`, are followed.
const MOST_LINKS: usize = 4;

/// The mounts of a view in which Landlock allows all that the policy lets be read.
#[derive(Debug, Default)]
pub struct Unaided {
    /// By path, each with its top once a lookup has started there.
    mounts: BTreeMap<OsString, OnceLock<Option<OwnedFd>>>,
    kept: AtomicUsize,
}

impl FromIterator<PathBuf> for Unaided {
    fn from_iter<Paths: IntoIterator<Item = PathBuf>>(paths: Paths) -> Unaided {
        let mounts = paths.into_iter().map(|it| (it.into(), OnceLock::new()));
        Unaided {
            mounts: mounts.collect(),
            kept: AtomicUsize::new(0),
        }
    }
}

impl Call<'_> {
    /// Whether the kernel would open `target` for reading just as the agent would.
    pub(crate) fn needs_no_aid(&self, target: &Target) -> bool {
        let given = Path::new(OsStr::from_bytes(&target.path));
        let path = match target.path.first() {
            Some(b'/') => Cow::Borrowed(given),
            Some(_) if target.start == libc::AT_FDCWD => match self.name_of(target.start) {
                // A removed directory still has a parent, to which its name does not lead.
                Ok(start) if !may_be_removed(&start) => Cow::Owned(start.join(given)),
                _ => return false,
            },
            _ => return false,
        };
        self.agent.ends_unaided(&path, MOST_LINKS)
    }
}

impl Agent {
    /// Whether a lookup of the absolute `path` ends, or fails, in one of the [`Unaided`] mounts.
    fn ends_unaided(&self, path: &Path, links_left: usize) -> bool {
        let located = self.setup.namespace.locate(path);
        let rest = located.rest.as_os_str().as_bytes();
        match located.node {
            Node::Link(text) if links_left > 0 => {
                let whole = path.as_os_str().as_bytes();
                let (link, after) = whole.split_at(whole.len() - rest.len());
                let link = Path::new(OsStr::from_bytes(link));
                let mut next = link.with_file_name(text).into_os_string();
                if !after.is_empty() {
                    next.push("/");
                    next.push(OsStr::from_bytes(after));
                }
                self.ends_unaided(next.as_ref(), links_left - 1)
            }
            // Only the links beneath a process lead out of `/proc`.
            Node::Mount(mount) if mount.kind == MountKind::Proc => {
                rest != b".." && !rest.contains(&b'/')
            }
            Node::Mount(mount) => self.stays_within(&mount.source, located.rest),
            Node::Link(_) | Node::Scaffold => false,
        }
    }

    /// Whether `mount` is unaided, and no link, `..` or further mount takes `rest` out of it.
    fn stays_within(&self, mount: &Path, rest: &Path) -> bool {
        let Unaided { mounts, kept } = &self.setup.unaided;
        let Some(top) = mounts.get(mount.as_os_str()) else {
            return false;
        };
        if rest.as_os_str().is_empty() {
            return true;
        }
        let open_top = || {
            (kept.fetch_add(1, Relaxed) < MOST_KEPT).then_some(())?;
            self.open_exactly(Root::View, mount, OFlags::PATH).ok()
        };
        let flags = OPENS_NOTHING - OFlags::NOFOLLOW;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_XDEV;
        top.get_or_init(open_top).as_ref().is_some_and(|top| {
            matches!(
                rustix::fs::openat2(top, rest, flags, Mode::empty(), resolve),
                Err(Errno::NOTDIR | Errno::ISDIR | Errno::NOENT)
            )
        })
    }
}

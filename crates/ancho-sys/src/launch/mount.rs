//! The steps that build a view. Raw calls only.
//!
//! The new root is mounted on top of the old one and becomes the working directory. Until
//! [`Step::Enter`], absolute paths therefore name the host's files, and relative ones the view's.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
pub use rustix::mount::MountAttrFlags as Attributes;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountFlags, MoveMountFlags, OpenTreeFlags};

use super::cells::Slot;
use crate::landlock::{FileAccess, Ruleset};
use crate::raw::{self, input};
use crate::{Errno, Sysno};

/// One step in building a view.
#[derive(Debug, PartialEq, Eq)]
#[allow(
    missing_docs,
    reason = "the fields are named for the arguments of mount(2)"
)]
pub enum Step {
    /// Writes `content` to a file, creating it if need be.
    Write { path: CString, content: Vec<u8> },
    /// Makes an empty file system the new root.
    EmptyRoot,
    /// Makes a copy of the host's whole tree the new root.
    HostRoot { attributes: Attributes },
    /// Makes a directory.
    Directory(CString),
    /// Makes an empty file, to mount on.
    File(CString),
    /// Makes a symbolic link.
    Link { path: CString, text: CString },
    /// Shows a part of the system, whose path no sandbox can change.
    Bind { source: CString, target: CString },
    /// Shows any file, directory or link. A symbolic link within either path is an error.
    Attach {
        source: CString,
        target: CString,
        attributes: Attributes,
    },
    /// Mounts a new file system, and allows `access` beneath it.
    Create {
        kind: &'static CStr,
        options: &'static CStr,
        flags: MountFlags,
        target: CString,
        access: FileAccess,
    },
    /// Makes one mount read-only, or with `recursive` also all that is mounted beneath it.
    Seal { target: CString, recursive: bool },
    /// Allows `access` beneath a directory of the view.
    Allow { target: CString, access: FileAccess },
    /// Makes the new root the only one that can be reached. The working directory becomes that
    /// root, or the host's directory `outside`, for a program whose every lookup is delegated.
    Enter { outside: Option<CString> },
}

/// Takes `steps` in order. Without a `ruleset`, one that makes a rule is an error.
pub(super) fn take(steps: &[Step], ruleset: Option<&Ruleset>) -> Result<(), Errno> {
    steps.iter().try_for_each(|step| step.take(ruleset))
}

/// Gives the host a descriptor of the view's root, once that has been entered.
pub(super) fn open_root(slot: &Slot) -> Result<(), Errno> {
    let root = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    slot.set(root.into_raw_fd());
    Ok(())
}

impl Step {
    pub(super) fn take(&self, ruleset: Option<&Ruleset>) -> Result<(), Errno> {
        let allow = |target: &CStr, access| {
            let ruleset = ruleset.ok_or(Errno::INVAL)?;
            ruleset.allow_beneath(open(target)?.as_fd(), access)
        };
        let (file_mode, directory_mode) = (Mode::from_raw_mode(0o644), Mode::from_raw_mode(0o755));
        match self {
            Step::Write { path, content } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
                let file = rustix::fs::open(path.as_c_str(), flags, file_mode)?;
                let written = rustix::io::write(file, content)?;
                if written == content.len() {
                    Ok(())
                } else {
                    Err(Errno::NOSPC)
                }
            }
            Step::EmptyRoot => {
                let context = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
                mount::fsconfig_set_string(&context, c"mode", c"755")?;
                mount::fsconfig_create(&context)?;
                become_root(mount::fsmount(
                    &context,
                    FsMountFlags::FSMOUNT_CLOEXEC,
                    Attributes::empty(),
                )?)
            }
            Step::HostRoot { attributes } => become_root(copy_tree(c"/", *attributes)?),
            Step::Directory(path) => rustix::fs::mkdir(path.as_c_str(), directory_mode),
            Step::File(path) => {
                rustix::fs::mknodat(CWD, path.as_c_str(), FileType::RegularFile, file_mode, 0)
            }
            Step::Link { path, text } => rustix::fs::symlink(text.as_c_str(), path.as_c_str()),
            Step::Bind { source, target } => {
                mount::mount_bind_recursive(source.as_c_str(), target.as_c_str())
            }
            Step::Attach {
                source,
                target,
                attributes,
            } => attach(copy_tree(source, *attributes)?.as_fd(), target),
            Step::Create {
                kind,
                options,
                flags,
                target,
                access,
            } => {
                mount::mount(*kind, target.as_c_str(), *kind, *flags, *options)?;
                allow(target, *access)
            }
            Step::Seal { target, recursive } => {
                let attributes = Attributes::MOUNT_ATTR_RDONLY | Attributes::MOUNT_ATTR_NOSUID;
                restrict(open(target)?.as_fd(), attributes, *recursive)
            }
            Step::Allow { target, access } => allow(target, *access),
            // Unmounting the old root would cost an RCU grace period. Leaving a changed root takes
            // a capability, a namespace or a directory outside it, and the program has none
            // that the kernel would resolve a path from.
            Step::Enter { outside } => {
                let outside = outside.as_deref().map(open).transpose()?;
                rustix::process::chroot(c".")?;
                outside.map_or(Ok(()), rustix::process::fchdir)
            }
        }
    }
}

fn open(path: &CStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub(super) fn copy_tree(source: &CStr, attributes: Attributes) -> Result<OwnedFd, Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(open(source)?, c"", flags)?;
    restrict(tree.as_fd(), attributes, true)?;
    Ok(tree)
}

pub(super) fn attach(tree: BorrowedFd<'_>, target: &CStr) -> Result<(), Errno> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(tree, c"", open(target)?, c"", flags)
}

fn become_root(tree: OwnedFd) -> Result<(), Errno> {
    attach(tree.as_fd(), c"/")?;
    rustix::process::fchdir(tree)
}

/// Adds `attributes` to a mount, and keeps what the host mounts later from appearing in it.
fn restrict(mount: BorrowedFd<'_>, attributes: Attributes, recursive: bool) -> Result<(), Errno> {
    let change = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    set_attributes(mount, flags, &change)
}

fn set_attributes(
    mount: BorrowedFd<'_>,
    flags: i32,
    change: &libc::mount_attr,
) -> Result<(), Errno> {
    let args = [
        mount.as_raw_fd() as usize,
        input(c""),
        flags as usize,
        input(change),
        size_of_val(change),
    ];
    // SAFETY: the kernel reads one `mount_attr` of the size given.
    unsafe { raw::syscall(Sysno::mount_setattr, args) }.map(drop)
}

//! Building a view in the keeper's mount namespace, and keeping its guarded names read-only.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use ancho_sys::Errno;
use ancho_sys::landlock::{FileAccess, Ruleset};
use ancho_sys::mount::{restrict, signal_new_names};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::fs::{StatxAttributes, StatxFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags};
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use ancho_plan::Step;

const READ_ONLY: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_RDONLY.union(MountAttrFlags::MOUNT_ATTR_NOSUID);

/// Maps the launcher's user and group to themselves in the new user namespace, and no other.
pub(super) fn map_ids(user: u32, group: u32) -> Result<(), Errno> {
    write(c"/proc/self/setgroups", b"deny")?;
    write(c"/proc/self/uid_map", format!("{user} {user} 1").as_bytes())?;
    write(
        c"/proc/self/gid_map",
        format!("{group} {group} 1").as_bytes(),
    )
}

/// Takes one step. Rules for the view's own file systems go in the program's `ruleset`.
pub(super) fn take(step: &Step, ruleset: &Ruleset) -> Result<(), Errno> {
    let allow = |target: &CStr, access: u64| {
        let access = FileAccess::from_bits_truncate(access);
        ruleset.allow_beneath(open(target)?.as_fd(), access)
    };
    let copy = |source: &CStr, attributes: u32| {
        copy_tree(open(source)?, MountAttrFlags::from_bits_retain(attributes))
    };
    match step {
        Step::Write { path, content } => write(path, content),
        Step::EmptyRoot => {
            let context = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            mount::fsconfig_set_string(&context, c"mode", c"755")?;
            mount::fsconfig_create(&context)?;
            let flags = FsMountFlags::FSMOUNT_CLOEXEC;
            become_root(mount::fsmount(&context, flags, MountAttrFlags::empty())?)
        }
        Step::HostRoot { attributes } => become_root(copy(c"/", *attributes)?),
        Step::Directory(path) => fs::mkdir(path, Mode::from(0o755)),
        Step::File(path) => fs::mknodat(CWD, path, FileType::RegularFile, Mode::from(0o644), 0),
        Step::Link { path, text } => fs::symlink(text, path),
        Step::Bind { source, target } => retry(|| mount::mount_bind_recursive(source, target)),
        Step::Attach {
            source,
            target,
            attributes,
        } => retry(|| attach(copy(source, *attributes)?, open(target)?)),
        Step::Create {
            kind,
            options,
            flags,
            target,
            access,
        } => {
            let flags = MountFlags::from_bits_retain(*flags);
            mount::mount(kind, target, kind, flags, options.as_c_str())?;
            allow(target, *access)
        }
        Step::Seal { target, recursive } => restrict(open(target)?.as_fd(), READ_ONLY, *recursive),
        Step::Allow { target, access } => allow(target, *access),
        // Unmounting the old root would cost an RCU grace period. Leaving a changed root takes a
        // capability, a namespace or a directory outside it, and the program has none that the
        // kernel would resolve a path from.
        Step::Enter { outside } => {
            let outside = outside.as_deref().map(open).transpose()?;
            rustix::process::chroot(c".")?;
            outside.map_or(Ok(()), rustix::process::fchdir)
        }
    }
}

/// Replaces each of the `reopened` descriptors with the same device, opened at its path in the view.
pub(super) fn reopen(
    reopened: &[(RawFd, OsString)],
    descriptors: &mut [(RawFd, OwnedFd)],
) -> Result<(), Errno> {
    let mut opened: Vec<(&OsStr, OFlags, OwnedFd)> = Vec::new();
    for (number, path) in reopened {
        let found = descriptors.iter_mut().find(|(known, _)| known == number);
        let (_, fd) = found.ok_or(Errno::BADF)?;
        let flags = fs::fcntl_getfl(&*fd)?;
        // The streams of a terminal share one open file, and so its status flags.
        let known = opened.iter().position(|it| it.0 == path && it.1 == flags);
        let index = known.unwrap_or(opened.len());
        if known.is_none() {
            // Without `O_NONBLOCK`, a serial line would wait for a carrier.
            let at_once = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let device = fs::open(path, at_once, Mode::empty())?;
            fs::fcntl_setfl(&device, flags)?;
            opened.push((path, flags, device));
        }
        let device = &opened[index].2;
        let (old, new) = (fs::fstat(&*fd)?, fs::fstat(device)?);
        if (old.st_dev, old.st_ino) != (new.st_dev, new.st_ino) {
            return Err(Errno::STALE);
        }
        *fd = rustix::io::fcntl_dupfd_cloexec(device, 0)?;
    }
    Ok(())
}

/// A name that must stay read-only. Its mount vanishes, or moves with it, when a process outside the
/// view removes or renames it. A new name beside it sends the keeper `SIGIO`.
pub(super) struct Guarded {
    parent: OwnedFd,
    name: OsString,
}

impl Guarded {
    pub(super) fn watch(path: &Path) -> Result<Guarded, Errno> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let parent = fs::openat2(CWD, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        signal_new_names(parent.as_fd())?;
        let name = name.to_owned();
        Ok(Guarded { parent, name })
    }

    /// Mounts what now has the name read-only, unless it is a mount already.
    pub(super) fn restore(&self) -> Result<(), Errno> {
        let restored = open_at(self.parent.as_fd(), &self.name).and_then(|file| {
            let stat = fs::statx(&file, c"", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
            if stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
                return Ok(());
            }
            // A mount on a symbolic link would leave its target writable.
            if FileType::from_raw_mode(stat.stx_mode.into()).is_symlink() {
                return Err(Errno::LOOP);
            }
            attach(copy_tree(&file, READ_ONLY)?, &file)
        });
        match restored {
            // The name has gone, and its return will be signalled.
            Err(Errno::NOENT) => Ok(()),
            restored => restored,
        }
    }
}

/// Repeats a mount that gives `ENOENT`, as it does if a rename replaces its file after the lookup.
fn retry(mount: impl Fn() -> Result<(), Errno>) -> Result<(), Errno> {
    let outcome = (0..32).map(|_| mount()).find(|it| *it != Err(Errno::NOENT));
    outcome.unwrap_or(Err(Errno::NOENT))
}

fn write(path: &CStr, content: &[u8]) -> Result<(), Errno> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
    let written = File::from(fs::open(path, flags, Mode::from(0o644))?).write_all(content);
    written.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOSPC))
}

fn open(path: &CStr) -> Result<OwnedFd, Errno> {
    open_at(CWD, path)
}

fn open_at(start: BorrowedFd<'_>, path: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(start, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn copy_tree(source: impl AsFd, attributes: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(source, c"", flags)?;
    restrict(tree.as_fd(), attributes, true)?;
    Ok(tree)
}

fn attach(tree: impl AsFd, target: impl AsFd) -> Result<(), Errno> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(tree, c"", target, c"", flags)
}

fn become_root(tree: OwnedFd) -> Result<(), Errno> {
    attach(&tree, open(c"/")?)?;
    rustix::process::fchdir(tree)
}

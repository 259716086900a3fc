//! Calls that name a file, and their twins that take its descriptor.

use ancho_sys::Sysno::*;
use ancho_sys::seccomp::Condition;
use ancho_sys::{Errno, NEWFSTATAT};
use rustix::fs::OFlags;

use super::Operation::{File, Move};
use super::{Row, Traps as T, allow, delegate, refuse};

pub(super) const WRITING: u32 = (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) as u32;
/// Ptys are opened for both.
pub(super) const READ_WRITE: u32 = libc::O_RDWR as u32;
/// The open reaches no file that is already there.
pub(super) const EXCLUSIVE: u32 = (libc::O_CREAT | libc::O_EXCL) as u32;
/// The open ends at no link's target, and a pipe has no other name.
pub(super) const UNFOLLOWED: u32 = libc::O_NOFOLLOW as u32;
pub(super) const ANY_OPEN: T = T::OPEN.union(T::OPEN_WRITE).union(T::PTYS).union(T::REOPEN);
/// The agent knows a socket as the sandbox's by its file, which must stay put while it is bound.
/// That goes for a nested sandbox's socket too.
pub(super) const MOVE: T = T::CHANGE.union(T::SOCKETS).union(T::NESTING);
pub(super) const ATTRIBUTES: T = T::METADATA.union(T::ATTRIBUTES);

/// The flags of an open that are known to leave its lookup alone. `O_EMPTYPATH` is not one.
const ORDINARY: u32 = (libc::O_ACCMODE
    | libc::O_APPEND
    | libc::O_CLOEXEC
    | libc::O_CREAT
    | libc::O_DIRECT
    | libc::O_EXCL
    | libc::O_NOATIME
    | libc::O_NOCTTY
    | libc::O_NOFOLLOW
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_TRUNC) as u32
    | OFlags::LARGEFILE.bits();

/// Argument `index` holds all of `flags`, and only ordinary flags besides.
pub(super) const fn opens_with(index: usize, flags: u32) -> [Condition; 1] {
    [Condition::masked(index, flags | !ORDINARY, flags)]
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    delegate(&[openat], T::OPEN, File),
    delegate(&[openat], T::OPEN_WRITE, File).only(&[Condition::has_any(2, WRITING)]),
    allow(&[openat]).when(T::PTYS.union(T::REOPEN)).only(&opens_with(2, EXCLUSIVE)),
    delegate(&[openat], T::PTYS, File).only(&[Condition::has_any(2, READ_WRITE)]),
    allow(&[openat]).when(T::REOPEN).only(&opens_with(2, UNFOLLOWED)),
    delegate(&[openat], T::REOPEN, File).only(&[Condition::has_any(2, WRITING)]),
    delegate(&[openat2], ANY_OPEN, File),
    // The agent's calls would pass by a ruleset of the program's own, so it must not think that
    // it has one.
    refuse(&[landlock_create_ruleset, landlock_restrict_self], Errno::OPNOTSUPP).when(T::FILE_RULES),
    refuse(&[landlock_create_ruleset, landlock_restrict_self], Errno::OPNOTSUPP).when(ANY_OPEN.union(T::CHANGE)),

    // The C library's `fstat` may be `newfstatat`, and the filter cannot see that its path is empty.
    delegate(&[NEWFSTATAT, statx, statfs, faccessat, faccessat2, readlinkat, getcwd], T::LOOK, File),
    // A view's user namespace shows each group but the user's first as the overflow group.
    delegate(&[fstat], T::OWNERS, File),
    // git gives up if a configuration file that it was told it could read cannot be opened.
    delegate(&[faccessat, faccessat2], T::READABLE, File).only(&[Condition::is(2, libc::R_OK as u32)]),
    delegate(&[chdir, fchdir], T::LOOK.union(T::ENTER), File),
    delegate(&[execve, execveat], T::LOOK.union(T::IMAGE).union(T::DENIED_IMAGE), File),
    delegate(&[getxattr, lgetxattr, fgetxattr, listxattr, llistxattr, flistxattr], T::INSPECT, File),
    delegate(&[inotify_add_watch], T::INSPECT, File),

    delegate(&[mkdirat, mknodat, symlinkat, unlinkat, truncate], T::CHANGE, File),
    delegate(&[linkat, renameat, renameat2], MOVE, Move),
    delegate(&[fchmod, fchmodat, fchmodat2, utimensat], T::METADATA, File),
    delegate(&[fchown, fchownat], ATTRIBUTES, File),
    delegate(&[setxattr, lsetxattr, fsetxattr, removexattr, lremovexattr, fremovexattr], ATTRIBUTES, File),

    // So new that every caller falls back to the forms above.
    refuse(&[getxattrat, listxattrat, setxattrat, removexattrat, file_getattr, file_setattr], Errno::NOSYS),
];

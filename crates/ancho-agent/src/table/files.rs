//! Calls that name a file, and their twins that take its descriptor.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;
use ancho_sys::seccomp::Condition;
use rustix::fs::{AtFlags, OFlags};

use super::{Handler, Row, Traps as T, allow, delegate, refuse};
use crate::handlers::metadata::Precision;
use crate::handlers::{change, directory, exec, look, metadata, open as opening, xattr};

pub(super) const WRITING: u32 = (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) as u32;
/// Ptys are opened for both.
pub(super) const READ_WRITE: u32 = libc::O_RDWR as u32;
pub(super) const ANY_OPEN: T = T::OPEN.union(T::OPEN_WRITE).union(T::PTYS).union(T::REOPEN);
/// The agent knows a socket as the sandbox's by its file, which must stay put while it is bound.
pub(super) const MOVE: T = T::CHANGE.union(T::SOCKETS);
const EXEC: T = T::LOOK.union(T::IMAGE);
const ENTER: T = T::LOOK.union(T::ENTER);
pub(super) const ATTRIBUTES: T = T::METADATA.union(T::ATTRIBUTES);
const NO_MORE: AtFlags = AtFlags::empty();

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
/// The open reaches no file that is already there.
pub(super) const EXCLUSIVE: u32 = (libc::O_CREAT | libc::O_EXCL) as u32;
/// The open ends at no link's target, and a pipe has no other name.
pub(super) const UNFOLLOWED: u32 = libc::O_NOFOLLOW as u32;

/// Argument `index` holds all of `flags`, and only ordinary flags besides.
pub(super) const fn opens_with(index: usize, flags: u32) -> [Condition; 1] {
    [Condition::masked(index, flags | !ORDINARY, flags)]
}

const OPENAT: Handler = |c| opening::open(c, c.path_at(0, 1)?, c.flags(2), c.mode(3));
const FACCESSAT2: Handler = |c| {
    look::access(
        c,
        c.path_at(0, 1)?.with_flags(c.flags(3), AtFlags::EACCESS)?,
        c.flags(2),
    )
};

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    delegate(openat,       T::OPEN,       OPENAT),
    delegate(openat,       T::OPEN_WRITE, OPENAT).only(&[Condition::has_any(2, WRITING)]),
    allow(openat).when(T::PTYS.union(T::REOPEN)).only(&opens_with(2, EXCLUSIVE)),
    delegate(openat,       T::PTYS,       OPENAT).only(&[Condition::has_any(2, READ_WRITE)]),
    allow(openat).when(T::REOPEN).only(&opens_with(2, UNFOLLOWED)),
    delegate(openat,       T::REOPEN,     OPENAT).only(&[Condition::has_any(2, WRITING)]),
    delegate(openat2,      ANY_OPEN,      opening::openat2),
    // The agent's calls would pass by a ruleset of the program's own, so it must not think that
    // it has one.
    refuse(landlock_create_ruleset, Errno::OPNOTSUPP).when(ANY_OPEN.union(T::CHANGE)),
    refuse(landlock_restrict_self,  Errno::OPNOTSUPP).when(ANY_OPEN.union(T::CHANGE)),

    // The C library's `fstat` is this call too, and the filter cannot see that its path is empty.
    delegate(newfstatat,   T::LOOK,       look::newfstatat),
    delegate(fstat,        T::OWNERS,     |c| look::stat(c, c.fd(0)?, c.args[1])),
    delegate(statx,        T::LOOK,       look::statx),
    delegate(statfs,       T::LOOK,       look::statfs),
    delegate(faccessat,    T::LOOK,       |c| look::access(c, c.path_at(0, 1)?, c.flags(2))),
    delegate(faccessat2,   T::LOOK,       FACCESSAT2),
    // git gives up if a configuration file that it was told it could read cannot be opened.
    delegate(faccessat,    T::READABLE,   |c| look::access(c, c.path_at(0, 1)?, c.flags(2))).only(&[Condition::is(2, libc::R_OK as u32)]),
    delegate(faccessat2,   T::READABLE,   FACCESSAT2).only(&[Condition::is(2, libc::R_OK as u32)]),
    delegate(readlinkat,   T::LOOK,       |c| look::readlink(c, c.path_at(0, 1)?, c.args[2], c.int(3))),
    delegate(chdir,        ENTER,         |c| directory::chdir(c, c.path(0)?)),
    delegate(fchdir,       ENTER,         directory::fchdir),
    delegate(getcwd,       T::LOOK,       directory::getcwd),
    delegate(execve,       EXEC,          |c| exec::execve(c, c.path(0)?, c.args[1], c.args[2])),
    delegate(execveat,     EXEC,          exec::execveat),

    delegate(inotify_add_watch, T::INSPECT, look::inotify_add_watch),
    delegate(getxattr,     T::INSPECT,    |c| xattr::get(c, c.path(0)?)),
    delegate(lgetxattr,    T::INSPECT,    |c| xattr::get(c, c.path(0)?.following(false))),
    delegate(fgetxattr,    T::INSPECT,    |c| xattr::get(c, c.open_fd(0)?)),
    delegate(listxattr,    T::INSPECT,    |c| xattr::list(c, c.path(0)?)),
    delegate(llistxattr,   T::INSPECT,    |c| xattr::list(c, c.path(0)?.following(false))),
    delegate(flistxattr,   T::INSPECT,    |c| xattr::list(c, c.open_fd(0)?)),

    delegate(mkdirat,      T::CHANGE,     |c| change::mkdir(c, c.path_at(0, 1)?, c.mode(2))),
    delegate(mknodat,      T::CHANGE,     |c| change::mknod(c, c.path_at(0, 1)?, c.flags(2))),
    delegate(symlinkat,    T::CHANGE,     |c| change::symlink(c, c.path(0)?, c.path_at(1, 2)?)),
    delegate(unlinkat,     T::CHANGE,     |c| change::unlink(c, c.path_at(0, 1)?, c.flags(2))),
    delegate(truncate,     T::CHANGE,     metadata::truncate),
    delegate(linkat,       MOVE,          |c| change::link(c, c.path_at(0, 1)?, c.path_at(2, 3)?, c.flags(4))),
    delegate(renameat,     MOVE,          |c| change::rename(c, c.path_at(0, 1)?, c.path_at(2, 3)?, 0)),
    delegate(renameat2,    MOVE,          |c| change::rename(c, c.path_at(0, 1)?, c.path_at(2, 3)?, c.flags(4))),

    delegate(fchmod,       T::METADATA,   |c| metadata::chmod(c, c.open_fd(0)?, c.mode(1))),
    delegate(fchmodat,     T::METADATA,   |c| metadata::chmod(c, c.path_at(0, 1)?, c.mode(2))),
    delegate(fchmodat2,    T::METADATA,   |c| metadata::chmod(c, c.path_at(0, 1)?.with_flags(c.flags(3), NO_MORE)?, c.mode(2))),
    delegate(fchown,       ATTRIBUTES,    |c| metadata::chown(c, c.open_fd(0)?, c.flags(1), c.flags(2))),
    delegate(fchownat,     ATTRIBUTES,    |c| metadata::chown(c, c.path_at(0, 1)?.with_flags(c.flags(4), NO_MORE)?, c.flags(2), c.flags(3))),
    delegate(utimensat,    T::METADATA,   |c| metadata::utimes(c, metadata::timed_target(c, c.flags(3))?, c.args[2], Precision::Nanoseconds)),
    delegate(setxattr,     ATTRIBUTES,    |c| xattr::set(c, c.path(0)?)),
    delegate(lsetxattr,    ATTRIBUTES,    |c| xattr::set(c, c.path(0)?.following(false))),
    delegate(fsetxattr,    ATTRIBUTES,    |c| xattr::set(c, c.open_fd(0)?)),
    delegate(removexattr,  ATTRIBUTES,    |c| xattr::remove(c, c.path(0)?)),
    delegate(lremovexattr, ATTRIBUTES,    |c| xattr::remove(c, c.path(0)?.following(false))),
    delegate(fremovexattr, ATTRIBUTES,    |c| xattr::remove(c, c.open_fd(0)?)),

    // So new that every caller falls back to the forms above.
    refuse(getxattrat,     Errno::NOSYS),
    refuse(listxattrat,    Errno::NOSYS),
    refuse(setxattrat,     Errno::NOSYS),
    refuse(removexattrat,  Errno::NOSYS),
    refuse(file_getattr,   Errno::NOSYS),
    refuse(file_setattr,   Errno::NOSYS),
];

#[cfg(test)]
mod tests {
    use libc::{O_CREAT, O_EXCL, O_NOFOLLOW, O_RDWR, O_TRUNC, O_WRONLY};

    use super::*;
    use crate::Table;

    fn traps(needs: T, flags: i32) -> bool {
        let args = [0, 0, flags as u64, 0, 0, 0];
        Table::new(needs).trapped(openat.id(), &args).is_some()
    }

    #[test]
    fn a_pipe_traps_only_the_opens_that_could_reach_it() {
        const O_EMPTYPATH: i32 = 1 << 26;
        for harmless in [O_WRONLY | O_CREAT | O_EXCL, O_RDWR | O_NOFOLLOW] {
            assert!(!traps(T::REOPEN, harmless));
            assert!(traps(T::REOPEN, harmless | O_EMPTYPATH));
            assert!(traps(T::REOPEN | T::OPEN_WRITE, harmless));
        }
        assert!(traps(T::REOPEN, O_WRONLY | O_CREAT | O_TRUNC));
        assert!(traps(T::REOPEN, O_WRONLY | O_EXCL));
        assert!(traps(T::REOPEN | T::PTYS, O_RDWR | O_NOFOLLOW));
    }
}

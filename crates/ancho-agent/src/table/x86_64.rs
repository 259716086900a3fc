//! The calls that x86-64 has besides those of every architecture: mostly their older forms.

use ancho_sys::Errno;
use ancho_sys::Sysno::{self, *};
use ancho_sys::seccomp::Condition;

use super::files::{
    ANY_OPEN, ATTRIBUTES, DIRECTORY, EXCLUSIVE, LINKS, MOVE, READ_WRITE, UNFOLLOWED, WRITING,
    opens_with,
};
use super::{Needs as N, Row, allow, delegate};
use crate::handlers::metadata::Precision;
use crate::handlers::{change, look, metadata, open as opening, rename as renaming};

#[rustfmt::skip]
pub(super) const ALLOWED: &[Sysno] = &[
    // Older forms of allowed calls.
    poll, select, pipe, dup2, pause, alarm, fork, vfork, getdents, getpgrp, time, epoll_create,
    epoll_wait, inotify_init, signalfd, eventfd,
    // The caller's own registers and probes.
    arch_prctl, set_thread_area, get_thread_area, uretprobe, uprobe,
];

#[rustfmt::skip]
pub(super) const REFUSED: &[(Errno, &[Sysno])] = &[
    // Removed, never built, or of use only to very old programs.
    (Errno::NOSYS, &[
        uselib, ustat, sysfs, modify_ldt, _sysctl, create_module, get_kernel_syms, query_module,
        getpmsg, putpmsg, afs_syscall, tuxcall, security, epoll_ctl_old, epoll_wait_old, vserver,
    ]),
    // Hardware ports.
    (Errno::PERM, &[
        iopl, ioperm,
    ]),
];

const OPEN: super::Handler = |c| opening::open(c, c.path(0)?, c.flags(1), c.mode(2));
const CREAT: u32 = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u32;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    delegate(open,      N::OPEN,       OPEN),
    delegate(open,      N::OPEN_WRITE, OPEN).only(&[Condition::has_any(1, WRITING)]),
    delegate(open,      N::READING,    |c| opening::open_unless_unaided(c, c.path(0)?, c.flags(1), c.mode(2))),
    delegate(open,      N::LISTING,    OPEN).only(&[Condition::has_any(1, DIRECTORY)]),
    allow(open).when(N::PTYS.union(N::REOPEN)).only(&opens_with(1, EXCLUSIVE)),
    delegate(open,      N::PTYS,       OPEN).only(&[Condition::has_any(1, READ_WRITE)]),
    allow(open).when(N::REOPEN).only(&opens_with(1, UNFOLLOWED)),
    delegate(open,      N::REOPEN,     OPEN).only(&[Condition::has_any(1, WRITING)]),
    delegate(creat,     ANY_OPEN.difference(N::PTYS), |c| opening::open(c, c.path(0)?, CREAT, c.mode(1))),

    delegate(stat,      N::LOOK,       |c| look::stat(c, c.path(0)?, c.args[1])),
    delegate(lstat,     N::LOOK,       |c| look::stat(c, c.path(0)?.following(false), c.args[1])),
    delegate(access,    N::LOOK,       |c| look::access(c, c.path(0)?, c.flags(1))),
    delegate(access,    N::READABLE,   |c| look::access(c, c.path(0)?, c.flags(1))).only(&[Condition::is(1, libc::R_OK as u32)]),
    delegate(access,    N::PERMISSIONS, |c| look::access(c, c.path(0)?, c.flags(1))).only(&[Condition::has_any(1, u32::MAX)]),
    delegate(readlink,  LINKS,         |c| look::readlink(c, c.path(0)?, c.args[1], c.int(2))),

    delegate(mkdir,     N::CHANGE,     |c| change::mkdir(c, c.path(0)?, c.mode(1))),
    delegate(mknod,     N::CHANGE,     |c| change::mknod(c, c.path(0)?, c.flags(1))),
    delegate(symlink,   N::CHANGE,     |c| change::symlink(c, c.path(0)?, c.path(1)?)),
    delegate(unlink,    N::CHANGE,     |c| change::unlink(c, c.path(0)?, 0)),
    delegate(rmdir,     N::CHANGE,     |c| change::unlink(c, c.path(0)?, libc::AT_REMOVEDIR as u32)),
    delegate(link,      MOVE,          |c| renaming::link(c, c.path(0)?, c.path(1)?, 0)),
    delegate(rename,    MOVE,          |c| renaming::rename(c, c.path(0)?, c.path(1)?, 0)),

    delegate(chmod,     N::METADATA,   |c| metadata::chmod(c, c.path(0)?, c.mode(1))),
    delegate(chown,     ATTRIBUTES,    |c| metadata::chown(c, c.path(0)?, c.flags(1), c.flags(2))),
    delegate(lchown,    ATTRIBUTES,    |c| metadata::chown(c, c.path(0)?.following(false), c.flags(1), c.flags(2))),
    delegate(utime,     N::METADATA,   |c| metadata::utimes(c, c.path(0)?, c.args[1], Precision::Seconds)),
    delegate(utimes,    N::METADATA,   |c| metadata::utimes(c, c.path(0)?, c.args[1], Precision::Microseconds)),
    delegate(futimesat, N::METADATA,   |c| metadata::utimes(c, metadata::timed_target(c, 0)?, c.args[2], Precision::Microseconds)),
];

//! The calls that x86-64 has besides those of every architecture: mostly their older forms.

use ancho_sys::Errno;
use ancho_sys::Sysno::{self, *};
use ancho_sys::seccomp::Condition;

use super::files::{
    ANY_OPEN, ATTRIBUTES, EXCLUSIVE, MOVE, READ_WRITE, UNFOLLOWED, WRITING, opens_with,
};
use super::{Row, Traps as T, allow, delegate};
use crate::handlers::metadata::Precision;
use crate::handlers::{change, look, metadata, open as opening};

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
    delegate(open,      T::OPEN,       OPEN),
    delegate(open,      T::OPEN_WRITE, OPEN).only(&[Condition::has_any(1, WRITING)]),
    allow(open).when(T::PTYS.union(T::REOPEN)).only(&opens_with(1, EXCLUSIVE)),
    delegate(open,      T::PTYS,       OPEN).only(&[Condition::has_any(1, READ_WRITE)]),
    allow(open).when(T::REOPEN).only(&opens_with(1, UNFOLLOWED)),
    delegate(open,      T::REOPEN,     OPEN).only(&[Condition::has_any(1, WRITING)]),
    delegate(creat,     ANY_OPEN.difference(T::PTYS), |c| opening::open(c, c.path(0)?, CREAT, c.mode(1))),

    delegate(stat,      T::LOOK,       |c| look::stat(c, c.path(0)?, c.args[1])),
    delegate(lstat,     T::LOOK,       |c| look::stat(c, c.path(0)?.following(false), c.args[1])),
    delegate(access,    T::LOOK,       |c| look::access(c, c.path(0)?, c.flags(1))),
    delegate(access,    T::READABLE,   |c| look::access(c, c.path(0)?, c.flags(1))).only(&[Condition::is(1, libc::R_OK as u32)]),
    delegate(readlink,  T::LOOK,       |c| look::readlink(c, c.path(0)?, c.args[1], c.int(2))),

    delegate(mkdir,     T::CHANGE,     |c| change::mkdir(c, c.path(0)?, c.mode(1))),
    delegate(mknod,     T::CHANGE,     |c| change::mknod(c, c.path(0)?, c.flags(1))),
    delegate(symlink,   T::CHANGE,     |c| change::symlink(c, c.path(0)?, c.path(1)?)),
    delegate(unlink,    T::CHANGE,     |c| change::unlink(c, c.path(0)?, 0)),
    delegate(rmdir,     T::CHANGE,     |c| change::unlink(c, c.path(0)?, libc::AT_REMOVEDIR as u32)),
    delegate(link,      MOVE,          |c| change::link(c, c.path(0)?, c.path(1)?, 0)),
    delegate(rename,    MOVE,          |c| change::rename(c, c.path(0)?, c.path(1)?, 0)),

    delegate(chmod,     T::METADATA,   |c| metadata::chmod(c, c.path(0)?, c.mode(1))),
    delegate(chown,     ATTRIBUTES,    |c| metadata::chown(c, c.path(0)?, c.flags(1), c.flags(2))),
    delegate(lchown,    ATTRIBUTES,    |c| metadata::chown(c, c.path(0)?.following(false), c.flags(1), c.flags(2))),
    delegate(utime,     T::METADATA,   |c| metadata::utimes(c, c.path(0)?, c.args[1], Precision::Seconds)),
    delegate(utimes,    T::METADATA,   |c| metadata::utimes(c, c.path(0)?, c.args[1], Precision::Microseconds)),
    delegate(futimesat, T::METADATA,   |c| metadata::utimes(c, metadata::timed_target(c, 0)?, c.args[2], Precision::Microseconds)),
];

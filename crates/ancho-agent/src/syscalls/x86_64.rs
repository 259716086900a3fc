//! The calls that x86-64 has besides those of every architecture: mostly their older forms.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;
use ancho_sys::seccomp::Condition;

use super::Operation::{File, Move};
use super::files::{
    ANY_OPEN, ATTRIBUTES, EXCLUSIVE, MOVE, READ_WRITE, UNFOLLOWED, WRITING, opens_with,
};
use super::{Row, Traps as T, allow, delegate, refuse};

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    delegate(&[open], T::OPEN, File),
    delegate(&[open], T::OPEN_WRITE, File).only(&[Condition::has_any(1, WRITING)]),
    allow(&[open]).when(T::PTYS.union(T::REOPEN)).only(&opens_with(1, EXCLUSIVE)),
    delegate(&[open], T::PTYS, File).only(&[Condition::has_any(1, READ_WRITE)]),
    allow(&[open]).when(T::REOPEN).only(&opens_with(1, UNFOLLOWED)),
    delegate(&[open], T::REOPEN, File).only(&[Condition::has_any(1, WRITING)]),
    delegate(&[creat], ANY_OPEN.difference(T::PTYS), File),
    delegate(&[stat, lstat, access, readlink], T::LOOK, File),
    delegate(&[access], T::READABLE, File).only(&[Condition::is(1, libc::R_OK as u32)]),
    delegate(&[mkdir, mknod, symlink, unlink, rmdir], T::CHANGE, File),
    delegate(&[link, rename], MOVE, Move),
    delegate(&[chmod, utime, utimes, futimesat], T::METADATA, File),
    delegate(&[chown, lchown], ATTRIBUTES, File),

    allow(&[
        // Older forms of allowed calls.
        poll, select, pipe, dup2, pause, alarm, fork, vfork, getdents, getpgrp, time, epoll_create,
        epoll_wait, inotify_init, signalfd, eventfd,
        // The caller's own registers and probes.
        arch_prctl, set_thread_area, get_thread_area, uretprobe, uprobe,
    ]),
    // Removed, never built, or of use only to very old programs.
    refuse(&[
        uselib, ustat, sysfs, modify_ldt, _sysctl, create_module, get_kernel_syms, query_module,
        getpmsg, putpmsg, afs_syscall, tuxcall, security, epoll_ctl_old, epoll_wait_old, vserver,
    ], Errno::NOSYS),
    // Hardware ports.
    refuse(&[iopl, ioperm], Errno::PERM),
];

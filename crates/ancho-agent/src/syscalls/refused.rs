//! Calls that no sandbox may make.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;

use super::{Row, refuse};

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    // Queued operations never pass through the filter. libuv falls back when it sees ENOSYS.
    refuse(&[
        io_uring_setup, io_uring_enter, io_uring_register,
    ], Errno::NOSYS),
    // Its flags are in memory, where the filter cannot see them. C libraries fall back to `clone`.
    refuse(&[clone3], Errno::NOSYS),
    // Keys are shared with the user's whole session.
    refuse(&[add_key, request_key, keyctl], Errno::NOSYS),
    // Ways to name or watch files and mounts that the agent does not follow.
    refuse(&[
        name_to_handle_at, open_by_handle_at, fanotify_init, fanotify_mark, statmount, listmount,
        open_tree, open_tree_attr, quotactl, quotactl_fd, lookup_dcookie,
    ], Errno::NOSYS),
    // Wide doors into the kernel that ordinary programs do without.
    refuse(&[
        bpf, perf_event_open, userfaultfd, memfd_secret, lsm_get_self_attr, lsm_set_self_attr,
        lsm_list_modules, nfsservctl,
    ], Errno::NOSYS),
    // Administering the machine, or reading its log.
    refuse(&[
        mount, umount2, pivot_root, chroot, move_mount, fsopen, fsconfig, fsmount, fspick,
        mount_setattr, setns, swapon, swapoff, reboot, kexec_load, kexec_file_load, init_module,
        finit_module, delete_module, acct, vhangup, sethostname, setdomainname, settimeofday,
        clock_settime, clock_adjtime, adjtimex, syslog,
    ], Errno::PERM),
];

/// Calls that are newer than [`ancho_sys::Sysno`], and so get the filter's `ENOSYS` without a row.
#[rustfmt::skip]
pub const UNNUMBERED: &[&str] = &[
    // These list the machine's namespaces, and change the root.
    "listns", "fchroot",
    // Any other call gives up a time slice's extension just as well.
    "rseq_slice_yield",
];

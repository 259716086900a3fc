//! Calls that no sandbox may make.

use ancho_sys::Errno;
use ancho_sys::Sysno::{self, *};

#[rustfmt::skip]
pub(super) const CALLS: &[(Errno, &[Sysno])] = &[
    // Queued operations never pass through the filter. libuv falls back when it sees ENOSYS.
    (Errno::NOSYS, &[
        io_uring_setup, io_uring_enter, io_uring_register,
    ]),
    // Its flags are in memory, where the filter cannot see them. C libraries fall back to `clone`.
    (Errno::NOSYS, &[
        clone3,
    ]),
    // Objects that the whole machine shares by name.
    (Errno::NOSYS, &[
        shmget, shmat, shmctl, shmdt, semget, semop, semctl, semtimedop, msgget, msgsnd, msgrcv,
        msgctl, mq_open, mq_unlink, mq_timedsend, mq_timedreceive, mq_notify, mq_getsetattr,
        add_key, request_key, keyctl,
    ]),
    // Ways to name or watch files and mounts that the agent does not follow.
    (Errno::NOSYS, &[
        name_to_handle_at, open_by_handle_at, fanotify_init, fanotify_mark, statmount, listmount,
        open_tree, open_tree_attr, quotactl, quotactl_fd, lookup_dcookie,
    ]),
    // Wide doors into the kernel that ordinary programs do without.
    (Errno::NOSYS, &[
        bpf, perf_event_open, userfaultfd, memfd_secret, lsm_get_self_attr, lsm_set_self_attr,
        lsm_list_modules, nfsservctl,
    ]),
    // Administering the machine, or reading its log.
    (Errno::PERM, &[
        mount, umount2, pivot_root, chroot, move_mount, fsopen, fsconfig, fsmount, fspick,
        mount_setattr, setns, swapon, swapoff, reboot, kexec_load, kexec_file_load, init_module,
        finit_module, delete_module, acct, vhangup, sethostname, setdomainname, settimeofday,
        clock_settime, clock_adjtime, adjtimex, syslog,
    ]),
];

/// Calls that are newer than [`Sysno`], and so get the filter's `ENOSYS` without a row.
#[rustfmt::skip]
pub(super) const UNNUMBERED: &[&str] = &[
    // These list the machine's namespaces, and change the root.
    "listns", "fchroot",
    // Any other call gives up a time slice's extension just as well.
    "rseq_slice_yield",
];

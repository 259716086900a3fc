//! The one table of system calls. The filters and the monitor's checks both come from it.

use ancho_sys::{NEWFSTATAT, Sysno};

use crate::{Fcntls, Rights};

/// The rights that a call needs on the descriptor in each of these arguments.
pub(crate) type Needs = &'static [(usize, Rights)];

/// How one call is treated.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// Touches no descriptor's object and no global name.
    Free,
    /// Needs these rights. The kernel alone makes it, unless a guard covers the descriptor.
    Uses(Needs),
    /// Needs some of these rights, depending on its other arguments. The kernel alone makes it,
    /// unless a guard covers the descriptor: then a handler decides.
    UsesSome(Needs),
    /// Needs [`Rights::EVENT`] on descriptors that it names in memory. The kernel alone makes it,
    /// unless that right is guarded on every number.
    Polls,
    /// Always decided by a handler in the monitor. The rights are the most that any case needs, and are
    /// what a process with no monitor must have.
    Handled(Needs),
    /// A handled call that names a path beneath a directory, passes descriptors or starts a
    /// program. With no monitor, capability mode refuses it.
    Mediated(Needs),
    /// Names a process. In capability mode that must be the caller.
    Personal,
    /// Reaches a global namespace, so capability mode refuses it.
    Global,
    /// A global call that needs these rights outside capability mode.
    GlobalUsing(Needs),
    /// A global call that a handler decides outside capability mode.
    GlobalHandled,
    /// Fails with `ENOSYS`, which its users take as a sign to use an older call.
    Absent,
}

macro_rules! on {
    ($($index:literal: $($right:ident)|+),+) => {
        const { &[$(($index, Rights::empty()$(.union(Rights::$right))+)),+] }
    };
}

/// For a use of a descriptor that no right names.
const ANY: Rights = Rights::all();
/// More than any limit allows. It stands for a call that copies a descriptor, derives another from
/// it or looks beneath it, where only a monitor can carry the limit along.
const UNLIMITED: Rights = Rights::from_bits_retain(u128::MAX);
const FIRST: Needs = &[(0, UNLIMITED)];

#[rustfmt::skip]
pub(crate) fn kind(call: Sysno) -> Kind {
    use Kind::*;
    use Sysno::*;
    match call {
        // Memory.
        brk | munmap | mremap | msync | mincore | madvise | mlock | mlock2 | munlock
        | mlockall | munlockall | mbind | get_mempolicy | set_mempolicy | membarrier | mseal
        | pkey_alloc | pkey_free | map_shadow_stack
        // Signals and threads.
        | rt_sigaction | rt_sigprocmask | rt_sigreturn | rt_sigpending | rt_sigtimedwait
        | rt_sigsuspend | sigaltstack | futex | futex_waitv | futex_wait | futex_wake
        | futex_requeue | set_robust_list | set_tid_address | rseq | sched_yield
        | exit | exit_group | wait4 | waitid | setsid
        // Time.
        | gettimeofday | clock_gettime | clock_getres | clock_nanosleep | nanosleep | times
        | getitimer | setitimer | timer_create | timer_settime | timer_gettime
        | timer_getoverrun | timer_delete
        // The caller's own state, and what FreeBSD lets `sysctl` read.
        | getpid | getppid | gettid | getuid | geteuid | getgid | getegid | getresuid
        | getresgid | getgroups | getrlimit | setrlimit | getrusage | getcpu | getrandom | uname
        | sysinfo | sched_get_priority_max | sched_get_priority_min
        // New anonymous objects.
        | pipe2 | socketpair | memfd_create | eventfd2 | epoll_create1 | timerfd_create | inotify_init1
        | landlock_create_ruleset | landlock_add_rule | landlock_restrict_self => Free,

        read | readv | recvfrom | mq_timedreceive => Uses(on!(0: READ)),
        write | writev | mq_timedsend => Uses(on!(0: WRITE)),
        epoll_pwait | epoll_pwait2 => Uses(on!(0: KQUEUE_EVENT)),

        pread64 | preadv => Uses(on!(0: PREAD)),
        pwrite64 | pwritev => Uses(on!(0: PWRITE)),
        getdents64 | readahead | timerfd_gettime => Uses(on!(0: READ)),
        signalfd4 => Uses(on!(0: WRITE)),
        tee => Uses(on!(0: READ, 1: WRITE)),
        vmsplice => Uses(on!(0: READ | WRITE)),
        fstat | cachestat => Uses(on!(0: FSTAT)),
        fstatfs => Uses(on!(0: FSTATFS)),
        fsync | fdatasync | sync_file_range | syncfs => Uses(on!(0: FSYNC)),
        ftruncate => Uses(on!(0: FTRUNCATE)),
        fchmod => Uses(on!(0: FCHMOD)),
        fchown => Uses(on!(0: FCHOWN)),
        flock => Uses(on!(0: FLOCK)),
        flistxattr => Uses(on!(0: EXTATTR_LIST)),
        getpeername => Uses(on!(0: GETPEERNAME)),
        getsockname => Uses(on!(0: GETSOCKNAME)),
        setsockopt => Uses(on!(0: SETSOCKOPT)),
        shutdown => Uses(on!(0: SHUTDOWN)),
        epoll_ctl => Uses(on!(0: KQUEUE_CHANGE, 2: EVENT)),
        inotify_rm_watch => Uses(on!(0: INOTIFY_RM)),
        mq_notify | mq_getsetattr => Uses(on!(0: EVENT)),
        // Advice needs no right on FreeBSD either, and capability mode allows `sync` there.
        fadvise64 | sync => Free,

        lseek => UsesSome(on!(0: SEEK)),
        preadv2 => UsesSome(on!(0: PREAD)),
        pwritev2 => UsesSome(on!(0: PWRITE)),
        sendfile => UsesSome(on!(0: WRITE, 1: PREAD)),
        splice | copy_file_range => UsesSome(on!(0: PREAD, 2: PWRITE)),
        fallocate => UsesSome(on!(0: PWRITE | FTRUNCATE)),
        fgetxattr => UsesSome(on!(0: EXTATTR_GET | ACL_GET | MAC_GET)),
        fsetxattr => UsesSome(on!(0: EXTATTR_SET | ACL_SET | MAC_SET)),
        fremovexattr => UsesSome(on!(0: EXTATTR_DELETE | ACL_DELETE | MAC_SET)),
        getsockopt => UsesSome(on!(0: GETSOCKOPT)),
        sendto => UsesSome(on!(0: SEND)),
        timerfd_settime => UsesSome(on!(0: READ | WRITE)),
        ppoll | pselect6 => Polls,

        close | close_range | mprotect | pkey_mprotect | socket | prctl | restart_syscall
        | clone | seccomp
        | umask | setuid | setgid | setreuid | setregid | setresuid | setresgid | setfsuid | setfsgid
        | setgroups | capset => Handled(&[]),
        dup | dup3 | fcntl | accept | accept4 => Handled(FIRST),
        ioctl => Handled(on!(0: IOCTL)),
        mmap => Handled(on!(4: MMAP_R)),

        openat | openat2 | NEWFSTATAT | statx | faccessat | faccessat2 | readlinkat | fchmodat
        | fchmodat2 | fchownat | utimensat | mkdirat | mknodat | unlinkat
        | execveat => Mediated(FIRST),
        symlinkat => Mediated(&[(1, UNLIMITED)]),
        renameat | renameat2 | linkat => Mediated(&[(0, UNLIMITED), (2, UNLIMITED)]),
        sendmsg | sendmmsg => Mediated(on!(0: SEND)),
        recvmsg | recvmmsg => Mediated(on!(0: RECV)),
        // On a socket with no address it would pick one.
        listen => Mediated(on!(0: LISTEN)),

        kill | tkill | tgkill | rt_sigqueueinfo | rt_tgsigqueueinfo | prlimit64 | getpgid | getsid
        | getpriority | setpriority | ioprio_get | ioprio_set | sched_getaffinity
        | sched_setaffinity | sched_getparam | sched_setparam | sched_getscheduler
        | sched_setscheduler | sched_getattr | sched_setattr | sched_rr_get_interval => Personal,

        truncate | execve => GlobalHandled,
        bind => GlobalUsing(on!(0: BIND)),
        connect => GlobalUsing(on!(0: CONNECT)),
        fchdir => GlobalUsing(on!(0: FCHDIR)),
        inotify_add_watch => GlobalUsing(on!(0: INOTIFY_ADD)),
        pidfd_send_signal => GlobalUsing(on!(0: PDKILL)),
        setns | name_to_handle_at | open_by_handle_at | finit_module
        | quotactl_fd | process_madvise | process_mrelease | open_tree | open_tree_attr | fspick
        | fsmount | mount_setattr | setxattrat | getxattrat | listxattrat | removexattrat
        | file_getattr | file_setattr => GlobalUsing(&[(0, ANY)]),
        move_mount => GlobalUsing(&[(0, ANY), (2, ANY)]),
        fanotify_mark => GlobalUsing(&[(0, ANY), (3, ANY)]),
        kexec_file_load => GlobalUsing(&[(0, ANY), (1, ANY)]),

        // These name descriptors in memory, or take them from another process.
        io_setup | io_submit | io_uring_setup | io_uring_enter | io_uring_register | pidfd_getfd
        // Its flags are in memory.
        | clone3 => Absent,

        _ => older_kind(call),
    }
}

/// The calls that only x86-64 has, which are mostly older forms of others.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
fn older_kind(call: Sysno) -> Kind {
    use Kind::*;
    use Sysno::*;
    match call {
        pause | arch_prctl | uretprobe | uprobe | time | alarm | getpgrp | pipe | eventfd
        | epoll_create | inotify_init => Free,
        epoll_wait => kind(epoll_pwait),
        getdents => kind(getdents64),
        signalfd => kind(signalfd4),
        poll | select => Polls,
        fork | vfork => kind(clone),
        dup2 => kind(dup3),
        futimesat => kind(utimensat),
        open | creat | chmod | chown | lchown | utime | utimes | link => GlobalHandled,
        _ => Global,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn older_kind(_: Sysno) -> Kind {
    Kind::Global
}

/// Whether the monitor sees the call only through a guard.
pub(crate) fn is_guardable(call: Sysno) -> bool {
    matches!(kind(call), Kind::Uses(_) | Kind::UsesSome(_) | Kind::Polls)
}

/// The arguments of a call that are directories, each with a path in the next argument.
pub(crate) fn directories(call: Sysno) -> impl Iterator<Item = usize> {
    let needs = match kind(call) {
        Kind::Mediated(needs) => needs,
        _ => &[],
    };
    let beneath = needs.iter().filter(|(_, rights)| *rights == UNLIMITED);
    beneath.map(|(index, _)| *index)
}

/// Every call that this build knows. Any other gets `ENOSYS`.
pub(crate) fn known() -> impl Iterator<Item = Sysno> {
    (0..=Sysno::last().id() as usize).filter_map(Sysno::new)
}

pub(crate) const F_SETOWN_EX: i32 = 15;
const F_GETOWN_EX: i32 = 16;

/// The `fcntl` commands that `cap_fcntls_limit` can take away.
pub(crate) const FCNTLS: [(i32, Fcntls); 6] = [
    (libc::F_GETFL, Fcntls::GETFL),
    (libc::F_SETFL, Fcntls::SETFL),
    (libc::F_GETOWN, Fcntls::GETOWN),
    (F_GETOWN_EX, Fcntls::GETOWN),
    (libc::F_SETOWN, Fcntls::SETOWN),
    (F_SETOWN_EX, Fcntls::SETOWN),
];

/// The `fcntl` commands that need [`Rights::FLOCK`].
pub(crate) const LOCKS: [i32; 8] = [
    libc::F_GETLK,
    libc::F_SETLK,
    libc::F_SETLKW,
    libc::F_OFD_GETLK,
    libc::F_OFD_SETLK,
    libc::F_OFD_SETLKW,
    libc::F_SETLEASE,
    libc::F_GETLEASE,
];

/// `FS_IOC_SETFLAGS` in both its sizes, and `FS_IOC_FSSETXATTR`.
pub(crate) const FLAG_IOCTLS: [u32; 3] = [0x4008_6602, 0x4004_6602, 0x401c_5820];

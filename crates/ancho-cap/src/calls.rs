//! The one table of system calls. The filters and the monitor's dispatch both come from it.

use ancho_sys::Sysno;

use crate::Rights;
use crate::monitor::{
    Handler, descriptors, execution, mappings, messages, named, opening, paths, readiness,
    requests, sockets,
};

/// How one call is treated.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// Touches no descriptor's object and no global name.
    Free,
    /// Needs this right on its first argument, and is too frequent to show to the monitor: only a
    /// guard on the descriptor's number does that.
    Guarded(Rights),
    /// Needs these rights on the descriptors in these arguments.
    Uses(&'static [(usize, Rights)]),
    /// Decided by the monitor, from its arguments.
    Handled(Handler),
    /// Names a path beneath a directory, or sends or receives descriptors, or starts a program.
    /// Only the monitor can make it safe in capability mode.
    Mediated(Handler),
    /// Names a process. In capability mode that must be the caller.
    Personal,
    /// Reaches a global namespace.
    Global,
    /// The same, and needs these rights outside capability mode.
    GlobalUsing(&'static [(usize, Rights)]),
    /// The same, and is decided by the monitor outside capability mode.
    GlobalHandled(Handler),
    /// Fails with `ENOSYS`, which its users take as a sign to use an older call.
    Absent,
}

/// The rights that [`Kind::Guarded`] calls need.
pub(crate) const GUARDABLE: Rights = Rights::READ
    .union(Rights::WRITE)
    .union(Rights::KQUEUE_EVENT);

macro_rules! on {
    ($($index:literal: $($right:ident)|+),+) => {
        const { &[$(($index, Rights::empty()$(.union(Rights::$right))+)),+] }
    };
}

/// For a use of a descriptor that no right names.
const ANY: Rights = Rights::all();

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
        | rt_sigsuspend | sigaltstack | pause | futex | futex_waitv | futex_wait | futex_wake
        | futex_requeue | set_robust_list | set_tid_address | rseq | arch_prctl | sched_yield
        | exit | exit_group | wait4 | waitid | setsid | uretprobe | uprobe
        // Time.
        | time | gettimeofday | clock_gettime | clock_getres | clock_nanosleep | nanosleep | times
        | alarm | getitimer | setitimer | timer_create | timer_settime | timer_gettime
        | timer_getoverrun | timer_delete
        // The caller's own state, and what FreeBSD lets `sysctl` read.
        | getpid | getppid | gettid | getpgrp | getuid | geteuid | getgid | getegid | getresuid
        | getresgid | getgroups | getrlimit | setrlimit | getrusage | getcpu | getrandom | uname
        | sysinfo | sched_get_priority_max | sched_get_priority_min
        // New anonymous objects.
        | pipe | pipe2 | socketpair | memfd_create | eventfd | eventfd2 | epoll_create
        | epoll_create1 | timerfd_create | inotify_init | inotify_init1
        | landlock_create_ruleset | landlock_add_rule | landlock_restrict_self => Free,

        read | readv | recvfrom => Guarded(Rights::READ),
        write | writev => Guarded(Rights::WRITE),
        epoll_wait | epoll_pwait | epoll_pwait2 => Guarded(Rights::KQUEUE_EVENT),

        pread64 | preadv => Uses(on!(0: PREAD)),
        pwrite64 | pwritev => Uses(on!(0: PWRITE)),
        getdents | getdents64 | readahead | timerfd_gettime => Uses(on!(0: READ)),
        timerfd_settime | signalfd | signalfd4 => Uses(on!(0: WRITE)),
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
        // Advice needs no right on FreeBSD either.
        fadvise64 => Free,

        close => Handled(descriptors::close),
        close_range => Handled(descriptors::close_range),
        dup | dup2 | dup3 => Handled(descriptors::duplicate),
        fcntl => Handled(descriptors::fcntl),
        ioctl => Handled(descriptors::ioctl),
        mmap => Handled(mappings::map),
        mprotect | pkey_mprotect => Handled(mappings::protect),
        lseek => Handled(descriptors::seek),
        preadv2 | pwritev2 => Handled(descriptors::transfer_at),
        sendfile | splice | copy_file_range => Handled(descriptors::copy),
        fallocate => Handled(descriptors::allocate),
        fgetxattr | fsetxattr | fremovexattr => Handled(descriptors::attribute),
        poll | ppoll | select | pselect6 => Handled(readiness::poll),
        restart_syscall => Handled(readiness::restart),
        socket => Handled(sockets::create),
        accept | accept4 => Handled(sockets::accept),
        getsockopt => Handled(sockets::option),
        sendto => Handled(sockets::send_to),
        prctl => Handled(requests::answer),
        clone | fork | vfork | seccomp => Handled(execution::alone),
        umask | setuid | setgid | setreuid | setregid | setresuid | setresgid | setfsuid | setfsgid
        | setgroups | capset => Handled(execution::change_identity),

        openat | openat2 => Mediated(opening::open),
        newfstatat | statx => Mediated(paths::stat),
        faccessat | faccessat2 => Mediated(paths::access),
        readlinkat => Mediated(paths::read_link),
        fchmodat | fchmodat2 => Mediated(paths::change_mode),
        fchownat => Mediated(paths::change_owner),
        utimensat | futimesat => Mediated(paths::change_times),
        mkdirat | mknodat | unlinkat | symlinkat => Mediated(paths::change_entry),
        renameat | renameat2 => Mediated(paths::rename),
        linkat => Mediated(paths::link),
        sendmsg | sendmmsg => Mediated(messages::send),
        recvmsg | recvmmsg => Mediated(messages::receive),
        // On a socket with no address it would pick one.
        listen => Mediated(sockets::listen),
        execveat => Mediated(execution::execute),

        kill | tkill | tgkill | rt_sigqueueinfo | rt_tgsigqueueinfo | prlimit64 | getpgid | getsid
        | getpriority | setpriority | ioprio_get | ioprio_set | sched_getaffinity
        | sched_setaffinity | sched_getparam | sched_setparam | sched_getscheduler
        | sched_setscheduler | sched_getattr | sched_setattr | sched_rr_get_interval => Personal,

        open | creat => GlobalHandled(opening::open_by_name),
        truncate | chmod | chown | lchown | utime | utimes | link => GlobalHandled(named::change),
        execve => GlobalHandled(execution::execute),
        bind => GlobalUsing(on!(0: BIND)),
        connect => GlobalUsing(on!(0: CONNECT)),
        fchdir => GlobalUsing(on!(0: FCHDIR)),
        inotify_add_watch => GlobalUsing(on!(0: INOTIFY_ADD)),
        pidfd_send_signal => GlobalUsing(on!(0: PDKILL)),
        mq_timedsend => GlobalUsing(on!(0: WRITE)),
        mq_timedreceive => GlobalUsing(on!(0: READ)),
        mq_notify | mq_getsetattr | setns | name_to_handle_at | open_by_handle_at | finit_module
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

        _ => Global,
    }
}

/// Every call that this build knows. Any other gets `ENOSYS`.
pub(crate) fn known() -> impl Iterator<Item = Sysno> {
    (0..=Sysno::last().id() as usize).filter_map(Sysno::new)
}

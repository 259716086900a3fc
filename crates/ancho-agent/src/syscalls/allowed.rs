//! Calls that reach nothing outside the sandbox, whatever their arguments.

use ancho_sys::Sysno::*;

use super::{Row, allow};

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[allow(&[
    // Descriptors that are already held.
    read, write, readv, writev, pread64, pwrite64, preadv, pwritev, preadv2, lseek, close,
    close_range, dup, dup3, pipe2, fstat, fstatfs, getdents64, fsync, fdatasync, sync, syncfs,
    sync_file_range, readahead, fadvise64, cachestat, sendfile, splice, tee, vmsplice,
    copy_file_range, umask, mq_timedsend, mq_timedreceive, mq_notify, mq_getsetattr,
    // Waiting.
    ppoll, pselect6, epoll_create1, epoll_ctl, epoll_pwait, epoll_pwait2, eventfd2, signalfd4,
    timerfd_create, timerfd_settime, timerfd_gettime, inotify_init1, inotify_rm_watch, io_destroy,
    io_submit, io_cancel, io_getevents, io_pgetevents, futex, futex_waitv, futex_wake, futex_wait,
    futex_requeue, nanosleep, sched_yield, restart_syscall,
    // Memory.
    brk, mmap, munmap, mremap, mprotect, msync, mincore, madvise, mlock, mlock2, munlock, mlockall,
    munlockall, mseal, membarrier, remap_file_pages, pkey_mprotect, pkey_alloc, pkey_free, mbind,
    get_mempolicy, set_mempolicy, set_mempolicy_home_node, map_shadow_stack, shmdt,
    // The caller's own signals, threads and children.
    rt_sigaction, rt_sigprocmask, rt_sigreturn, rt_sigpending, rt_sigtimedwait, rt_sigsuspend,
    sigaltstack, exit, exit_group, wait4, waitid, set_tid_address, set_robust_list, rseq, setpgid,
    setsid, personality, getrlimit, setrlimit, getrusage, times,
    // Identity, which without a capability can only stay as it is.
    getpid, getppid, gettid, getuid, geteuid, getgid, getegid, getresuid, getresgid, getgroups,
    setuid, setgid, setreuid, setregid, setresuid, setresgid, setfsuid, setfsgid, setgroups,
    capset,
    // Time, and facts about the machine.
    gettimeofday, getitimer, setitimer, timer_settime, timer_gettime, timer_getoverrun,
    timer_delete, uname, getcpu, getrandom, sched_get_priority_max, sched_get_priority_min,
    // The kernel treats each of these as tracing, which Landlock keeps inside the sandbox.
    ptrace, process_vm_readv, process_vm_writev, process_madvise, process_mrelease, pidfd_getfd,
    kcmp, get_robust_list, move_pages, migrate_pages,
    // These act on a ruleset, and whether one can be made is decided elsewhere.
    landlock_add_rule,
])];

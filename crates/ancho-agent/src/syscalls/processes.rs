//! Calls that make processes, confine or trace them, or name another.

use ancho_sys::Errno;
use ancho_sys::Sysno::{self, *};
use ancho_sys::seccomp::Condition;

use super::Operation::*;
use super::{ALWAYS, Row, Traps as T, Treatment, delegate, refuse, row};

const NAMESPACES: u32 = (libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP) as u32;
const NEW_LISTENER: u32 = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
const IOPRIO_WHO_PROCESS: u32 = 1;

const FIRST_IS_OTHER: &[Condition] = &[Condition::is(0, 0).negated()];

/// A call whose first argument is a process, or zero for the caller.
const fn on_first(calls: &'static [Sysno], traps: T) -> Row {
    delegate(calls, traps, OnProcess(0)).only(FIRST_IS_OTHER)
}

/// A call whose second argument is a process, or zero for the caller.
const fn on_second(calls: &'static [Sysno]) -> Row {
    const OTHER: &[Condition] = &[Condition::is(1, 0).negated()];
    delegate(calls, T::PROCESSES, OnProcess(1)).only(OTHER)
}

/// A call whose first argument is a clock, which may count another process's processor time.
const fn on_clock(calls: &'static [Sysno]) -> Row {
    // Such a clock is negative. It is not a thread's, a descriptor's, or that of process zero.
    const OTHER: &[Condition] = &[
        Condition::masked(0, 1 << 31 | 4, 1 << 31),
        Condition::masked(0, 3, 3).negated(),
        Condition::masked(0, !7, !7).negated(),
    ];
    delegate(calls, T::PROCESSES, OnClock).only(OTHER)
}

/// The first argument means neither a `process`, nor a group or a user, whose numbers come next.
const fn unknown_kind(process: u32) -> [Condition; 3] {
    [
        Condition::is(0, process).negated(),
        Condition::is(0, process + 1).negated(),
        Condition::is(0, process + 2).negated(),
    ]
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    // Without a listener, a thread's tracer decides its trapped calls, and that must be the agent.
    refuse(&[ptrace], Errno::PERM).when(T::TRACED),
    refuse(&[clone], Errno::PERM).when(T::TRACED).only(&[Condition::has_any(0, libc::CLONE_UNTRACED as u32)]),
    // A thread has one tracer, so the agent must let go of it first.
    delegate(&[ptrace], ALWAYS, Debug).only(&[Condition::is(0, libc::PTRACE_TRACEME)]),
    delegate(&[ptrace], ALWAYS, Debug).only(&[Condition::is(0, libc::PTRACE_ATTACH)]),
    delegate(&[ptrace], ALWAYS, Debug).only(&[Condition::is(0, libc::PTRACE_SEIZE)]),

    refuse(&[clone], Errno::PERM).only(&[Condition::has_any(0, NAMESPACES)]),
    refuse(&[unshare], Errno::PERM).only(&[Condition::has_any(0, NAMESPACES | libc::CLONE_NEWTIME as u32)]),
    // If the agent died, a listener of the sandbox's own could let trapped calls through.
    refuse(&[seccomp], Errno::BUSY).only(&[Condition::has_any(1, NEW_LISTENER)]),
    // Programs such as ssh-agent give up if this fails.
    row(&[prctl], Treatment::Skip).when(T::DUMPABLE)
        .only(&[Condition::is(0, libc::PR_SET_DUMPABLE as u32), Condition::is(1, 0)]),

    // A process group or a user reaches outside even from a PID namespace.
    refuse(&[setpriority, getpriority], Errno::INVAL).only(&unknown_kind(libc::PRIO_PROCESS)),
    refuse(&[ioprio_set, ioprio_get], Errno::INVAL).only(&unknown_kind(IOPRIO_WHO_PROCESS)),
    refuse(&[setpriority, getpriority], Errno::PERM).only(&[Condition::is(0, libc::PRIO_PROCESS).negated()]),
    refuse(&[ioprio_set, ioprio_get], Errno::PERM).only(&[Condition::is(0, IOPRIO_WHO_PROCESS).negated()]),
    on_second(&[setpriority, getpriority, ioprio_set, ioprio_get]),
    // In a view that is the keeper, and this call asks only for the same user.
    refuse(&[prlimit64], Errno::SRCH).only(&[Condition::is(0, 1)]),
    on_first(&[prlimit64, sched_setscheduler, sched_getscheduler, sched_setparam, sched_getparam], T::PROCESSES),
    on_first(&[sched_setattr, sched_getattr, sched_rr_get_interval, sched_setaffinity], T::PROCESSES),
    on_first(&[sched_getaffinity, getpgid, getsid, pidfd_open], T::PROCESSES),
    on_clock(&[clock_gettime, clock_getres, clock_nanosleep, timer_create]),
    delegate(&[capget], T::PROCESSES, GetCapabilities),
    delegate(&[sysinfo], T::MEMORY, SystemInfo),

    // Objects that the whole machine shares, by number or by name.
    delegate(&[shmget, shmat, shmctl, semget, semop, semtimedop, semctl], ALWAYS, Ipc),
    delegate(&[msgget, msgsnd, msgrcv, msgctl, mq_open, mq_unlink], ALWAYS, Ipc),

    delegate(&[kill], T::SIGNALS, Kill),
    delegate(&[kill], T::GROUP_SIGNALS, Kill).only(&[Condition::is(0, 0)]),
    on_first(&[tkill, tgkill, rt_sigqueueinfo, rt_tgsigqueueinfo], T::SIGNALS),
    // A directory of `/proc` serves as a pidfd. Callers fall back to `kill`.
    refuse(&[pidfd_send_signal], Errno::NOSYS).when(T::SIGNALS),
];

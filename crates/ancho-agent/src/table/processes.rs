//! Calls that make processes, confine them, or name another.

use ancho_sys::Errno;
use ancho_sys::Sysno::{self, *};
use ancho_sys::seccomp::Condition;

use super::{Row, Traps as T, Treatment, delegate, refuse, row};
use crate::handlers::process;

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
const fn on_first(call: Sysno, needs: T) -> Row {
    delegate(call, needs, |c| process::on_member(c, 0)).only(FIRST_IS_OTHER)
}

/// A call whose second argument is a process, or zero for the caller.
const fn on_second(call: Sysno) -> Row {
    const OTHER: &[Condition] = &[Condition::is(1, 0).negated()];
    delegate(call, T::PROCESSES, |c| process::on_member(c, 1)).only(OTHER)
}

/// A call whose first argument is a clock, which may count another process's processor time.
const fn on_clock(call: Sysno) -> Row {
    // Such a clock is negative. It is not a thread's, a descriptor's, or that of process zero.
    const OTHER: &[Condition] = &[
        Condition::masked(0, 1 << 31 | 4, 1 << 31),
        Condition::masked(0, 3, 3).negated(),
        Condition::masked(0, !7, !7).negated(),
    ];
    delegate(call, T::PROCESSES, process::on_clock).only(OTHER)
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
    refuse(clone,   Errno::PERM).only(&[Condition::has_any(0, NAMESPACES)]),
    refuse(unshare, Errno::PERM).only(&[Condition::has_any(0, NAMESPACES | libc::CLONE_NEWTIME as u32)]),
    // If the agent died, a listener of the sandbox's own could let trapped calls through.
    refuse(seccomp, Errno::BUSY).only(&[Condition::has_any(1, NEW_LISTENER)]),
    // Programs such as ssh-agent give up if this fails.
    row(prctl, Treatment::Skip).when(T::DUMPABLE)
        .only(&[Condition::is(0, libc::PR_SET_DUMPABLE as u32), Condition::is(1, 0)]),

    // A process group or a user reaches outside even from a PID namespace.
    refuse(setpriority, Errno::INVAL).only(&unknown_kind(libc::PRIO_PROCESS)),
    refuse(getpriority, Errno::INVAL).only(&unknown_kind(libc::PRIO_PROCESS)),
    refuse(ioprio_set,  Errno::INVAL).only(&unknown_kind(IOPRIO_WHO_PROCESS)),
    refuse(ioprio_get,  Errno::INVAL).only(&unknown_kind(IOPRIO_WHO_PROCESS)),
    refuse(setpriority, Errno::PERM).only(&[Condition::is(0, libc::PRIO_PROCESS).negated()]),
    refuse(getpriority, Errno::PERM).only(&[Condition::is(0, libc::PRIO_PROCESS).negated()]),
    refuse(ioprio_set,  Errno::PERM).only(&[Condition::is(0, IOPRIO_WHO_PROCESS).negated()]),
    refuse(ioprio_get,  Errno::PERM).only(&[Condition::is(0, IOPRIO_WHO_PROCESS).negated()]),
    on_second(setpriority),
    on_second(getpriority),
    on_second(ioprio_set),
    on_second(ioprio_get),
    // In a view that is the keeper, and this call asks only for the same user.
    refuse(prlimit64, Errno::SRCH).only(&[Condition::is(0, 1)]),
    on_first(prlimit64,             T::PROCESSES),
    on_first(sched_setscheduler,    T::PROCESSES),
    on_first(sched_getscheduler,    T::PROCESSES),
    on_first(sched_setparam,        T::PROCESSES),
    on_first(sched_getparam,        T::PROCESSES),
    on_first(sched_setattr,         T::PROCESSES),
    on_first(sched_getattr,         T::PROCESSES),
    on_first(sched_rr_get_interval, T::PROCESSES),
    on_first(sched_setaffinity,     T::PROCESSES),
    on_first(sched_getaffinity,     T::PROCESSES),
    on_first(getpgid,               T::PROCESSES),
    on_first(getsid,                T::PROCESSES),
    on_first(pidfd_open,            T::PROCESSES),
    on_clock(clock_gettime),
    on_clock(clock_getres),
    on_clock(clock_nanosleep),
    on_clock(timer_create),
    delegate(capget, T::PROCESSES, process::capget),

    delegate(kill, T::SIGNALS,       process::kill),
    delegate(kill, T::GROUP_SIGNALS, process::kill).only(&[Condition::is(0, 0)]),
    on_first(tkill,             T::SIGNALS),
    on_first(tgkill,            T::SIGNALS),
    on_first(rt_sigqueueinfo,   T::SIGNALS),
    on_first(rt_tgsigqueueinfo, T::SIGNALS),
    // A directory of `/proc` serves as a pidfd. Callers fall back to `kill`.
    refuse(pidfd_send_signal, Errno::NOSYS).when(T::SIGNALS),
];

//! The proxy's own sandbox: no file, no other process, and no socket but TCP.

use std::os::fd::OwnedFd;

use ancho_sys::landlock::{BitFlags, Features, Ruleset};
use ancho_sys::seccomp::{Action, Condition, Filter, Rule, Threads};
use ancho_sys::{Errno, Sysno};
use rustix::process::{DumpableBehavior, Resource};

use crate::BoxError;

/// By name, since not every processor has each.
#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    "read", "readv", "write", "writev", "recvfrom", "recvmsg", "sendto", "sendmsg",
    "splice", "pipe2", "close", "fcntl",
    "connect", "shutdown", "getsockopt", "setsockopt", "getsockname", "getpeername",
    "epoll_ctl", "epoll_wait", "epoll_pwait", "epoll_pwait2", "ppoll", "futex",
    "brk", "munmap", "mremap", "madvise",
    "clock_gettime", "gettimeofday", "getrandom", "sched_yield",
    "rt_sigreturn", "rt_sigprocmask", "restart_syscall", "exit", "exit_group",
];

/// Comes before a secret is read. Returns the socket to ancho, which is the only descriptor left.
#[allow(unsafe_code)]
pub(crate) fn isolate() -> Result<OwnedFd, BoxError> {
    // No other process of the user's can then read its memory, and no core dump holds it.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::thread::set_name(c"ancho-proxy")?;
    // SAFETY: this is the start of `main`, so nothing owns a descriptor, and it never returns.
    unsafe { ancho_sys::process::close_all_but(rustix::stdio::stdin()) }?;
    // What a panic prints must reach no connection that has taken the number of standard error.
    std::panic::set_hook(Box::new(|_| ()));
    let mut files = rustix::process::getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, files);
    Ok(rustix::stdio::stdin().try_clone_to_owned()?)
}

/// Comes before the first byte of the sandbox's or a server's is read.
pub(crate) fn enter() -> Result<(), BoxError> {
    ancho_sys::privilege::drop_capabilities()?;
    let handled = Features {
        network: BitFlags::EMPTY,
        ..Features::probe()?
    };
    Ruleset::new(&handled)?.enforce()?;

    let tcp = |family: i32| {
        let is_stream = Condition::masked(1, 0xf, libc::SOCK_STREAM as u32);
        [
            Condition::is(0, family as u32),
            is_stream,
            Condition::is(2, 0),
        ]
    };
    let (ipv4, ipv6) = (tcp(libc::AF_INET), tcp(libc::AF_INET6));
    let is_data = [Condition::masked(2, libc::PROT_EXEC as u32, 0)];
    let sets_blocking = [Condition::is(1, libc::FIONBIO as u32)];
    let mut cases: Vec<(Sysno, &[Condition])> = vec![
        (Sysno::socket, &ipv4),
        (Sysno::socket, &ipv6),
        (Sysno::mmap, &is_data),
        (Sysno::mprotect, &is_data),
        (Sysno::ioctl, &sets_blocking),
    ];
    let calls = ALLOWED.iter().filter_map(|name| name.parse().ok());
    cases.extend(calls.map(|call| (call, &[][..])));
    let allow = |(call, conditions)| Rule {
        call,
        conditions,
        action: Action::Allow,
    };
    let rules: Vec<Rule<'_>> = cases.into_iter().map(allow).collect();
    Ok(Filter::compile(&rules, Action::Refuse(Errno::PERM)).install(Threads::All)?)
}

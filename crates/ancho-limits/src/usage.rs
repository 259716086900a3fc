//! Asking the kernel what processes have used.

#![allow(unsafe_code)]

use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use rustix::process::Pid;

/// The processor time of all the threads that `process` has had.
pub fn cpu_time_of(process: Pid) -> Option<Duration> {
    const CPUCLOCK_SCHED: i32 = 2;
    let clock = !process.as_raw_pid() << 3 | CPUCLOCK_SCHED;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the function writes one `timespec`.
    if unsafe { libc::clock_gettime(clock, &raw mut time) } != 0 {
        return None;
    }
    Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The processor time of the children that this process has waited for, and the largest resident
/// size of one of them, in bytes.
pub fn of_reaped_children() -> (Duration, u64) {
    // SAFETY: the structure holds only integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the function writes one `rusage`.
    unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage) };
    let duration = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    let time = duration(usage.ru_utime) + duration(usage.ru_stime);
    (time, usage.ru_maxrss as u64 * 1024)
}

/// Whether two tasks have one address space. Containers refuse the question.
pub fn share_memory(one: Pid, other: Pid) -> Option<bool> {
    const KCMP_VM: i32 = 1;
    let (one, other) = (one.as_raw_pid(), other.as_raw_pid());
    // SAFETY: the call passes no memory.
    match unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM) } {
        ..0 => None,
        order => Some(order == 0),
    }
}

/// A perf event that counts the processor time, in nanoseconds, of every program that `parent`
/// starts from now on, even one that nobody waits for. Containers refuse this, and so do Debian and
/// Ubuntu to ordinary users.
pub fn open_cpu_counter(parent: Pid) -> Option<OwnedFd> {
    /// The first version of `perf_event_attr`.
    #[repr(C)]
    struct Attributes {
        kind: u32,
        size: u32,
        event: u64,
        sampling: [u64; 3],
        flags: u64,
        rest: [u64; 2],
    }
    const SOFTWARE: u32 = 1;
    const TASK_CLOCK: u64 = 1;
    const DISABLED: u64 = 1;
    const INHERIT: u64 = 1 << 1;
    // An ordinary user must ask for this. The task clock runs in the kernel all the same.
    const EXCLUDE_KERNEL: u64 = 1 << 5;
    const ENABLE_ON_EXEC: u64 = 1 << 12;
    const CLOSE_ON_EXEC: usize = 8;
    const ANY: usize = usize::MAX;

    let attributes = Attributes {
        kind: SOFTWARE,
        size: size_of::<Attributes>() as u32,
        event: TASK_CLOCK,
        sampling: [0; 3],
        flags: DISABLED | INHERIT | EXCLUDE_KERNEL | ENABLE_ON_EXEC,
        rest: [0; 2],
    };
    let (call, parent) = (libc::SYS_perf_event_open, parent.as_raw_pid());
    // SAFETY: the kernel reads the structure, which has the size that it states.
    match unsafe { libc::syscall(call, &raw const attributes, parent, ANY, ANY, CLOSE_ON_EXEC) } {
        ..0 => None,
        // SAFETY: the kernel returned `fd` just now and nothing else owns it.
        fd => Some(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
    }
}

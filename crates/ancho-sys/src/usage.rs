//! Asking the kernel what processes have used.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::process::Pid;

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

/// The processor time of all the threads that `process` has had.
pub fn cpu_time_of(process: Pid) -> Result<Duration, Errno> {
    const CPUCLOCK_SCHED: i32 = 2;
    let clock = !process.as_raw_pid() << 3 | CPUCLOCK_SCHED;
    let mut time = [0u64; 2];
    // SAFETY: the kernel writes one `timespec`, which is as large as the array.
    unsafe { raw::syscall(Sysno::clock_gettime, [clock as usize, output(&mut time)]) }?;
    Ok(Duration::new(time[0], time[1] as u32))
}

/// The processor time of the children that this process has waited for, and the largest resident
/// size of one of them, in bytes.
pub fn of_reaped_children() -> (Duration, u64) {
    let mut usage = [0u64; size_of::<libc::rusage>() / 8];
    let args = [libc::RUSAGE_CHILDREN as usize, output(&mut usage)];
    // SAFETY: the kernel writes one `rusage`, which is as large as the array.
    let _ = unsafe { raw::syscall(Sysno::getrusage, args) };
    let [user, user_micros, system, system_micros, resident, ..] = usage;
    let micros = Duration::from_micros(user_micros + system_micros);
    (Duration::from_secs(user + system) + micros, resident * 1024)
}

/// Whether two tasks have one address space. Containers refuse the question.
pub fn share_memory(one: Pid, other: Pid) -> Result<bool, Errno> {
    const KCMP_VM: i32 = 1;
    let args = [one.as_raw_pid(), other.as_raw_pid(), KCMP_VM].map(|it| it as usize);
    // SAFETY: the call passes no memory.
    unsafe { raw::syscall(Sysno::kcmp, args) }.map(|order| order == 0)
}

/// A perf event that counts the processor time, in nanoseconds, of every program that `parent`
/// starts from now on, even one that nobody waits for. Containers refuse this, and so do Debian and
/// Ubuntu to ordinary users.
pub fn open_cpu_counter(parent: Pid) -> Result<OwnedFd, Errno> {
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
    let parent = parent.as_raw_pid() as usize;
    let args = [input(&attributes), parent, ANY, ANY, CLOSE_ON_EXEC];
    // SAFETY: the structure has the size that it states, and the result is a new descriptor.
    unsafe { raw::descriptor(Sysno::perf_event_open, args) }
}

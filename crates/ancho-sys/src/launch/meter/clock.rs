//! Clocks and counters of processor time. Raw calls only.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::process::Pid;

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

fn read(clock: i32) -> Option<Duration> {
    let mut time = [0u64; 2];
    // SAFETY: the kernel writes one `timespec`, which is as large as the array.
    unsafe { raw::syscall(Sysno::clock_gettime, [clock as usize, output(&mut time)]) }.ok()?;
    Some(Duration::new(time[0], time[1] as u32))
}

pub(super) fn now() -> Duration {
    read(libc::CLOCK_MONOTONIC).unwrap_or_default()
}

pub(super) fn own_time() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}

/// The processor time of all the threads that `process` has had.
pub(super) fn time_of(process: Pid) -> Option<Duration> {
    const SCHEDULED: i32 = 2;
    read(!process.as_raw_pid() << 3 | SCHEDULED)
}

/// The processor time and the largest resident size in bytes, as `getrusage` gives them.
pub(super) fn used_by(who: i32) -> (Duration, u64) {
    let mut usage = [0u64; size_of::<libc::rusage>() / 8];
    // SAFETY: the kernel writes one `rusage`, which is as large as the array.
    let _ = unsafe { raw::syscall(Sysno::getrusage, [who as usize, output(&mut usage)]) };
    let [user, user_micros, system, system_micros, resident, ..] = usage;
    let time = Duration::from_secs(user + system);
    (
        time + Duration::from_micros(user_micros + system_micros),
        resident * 1024,
    )
}

/// The processor time of every program that descends from one thread. Unlike
/// `getrusage`, it keeps the time of children that nobody waited for.
#[derive(Debug)]
pub(in crate::launch) struct Counter(pub(super) OwnedFd);

impl Counter {
    /// Counts what `parent`, or else the calling thread, starts from now on. Containers refuse
    /// this, and so do Debian and Ubuntu to ordinary users.
    pub(in crate::launch) fn open(parent: Option<Pid>) -> Result<Counter, Errno> {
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
        let parent = Pid::as_raw(parent) as usize;
        let args = [input(&attributes), parent, ANY, ANY, CLOSE_ON_EXEC];
        // SAFETY: the structure has the size that it states, and the result is a new descriptor.
        unsafe { raw::descriptor(Sysno::perf_event_open, args) }.map(Counter)
    }

    pub(super) fn read(&self) -> Option<Duration> {
        let mut nanoseconds = [0; 8];
        rustix::io::read(&self.0, &mut nanoseconds).ok()?;
        Some(Duration::from_nanos(u64::from_ne_bytes(nanoseconds)))
    }
}

//! A program entry that leaves out what a launcher has no time for.
//!
//! Rust's own entry reads `/proc/self/maps`, and maps a signal stack for every thread, only to put
//! a name to a stack overflow. That is a tenth of a short run.

use std::os::fd::IntoRawFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};

use crate::signal::{self, Signal};

/// About what planning a run uses, and less than the allocator would map apart.
const WARM_HEAP: usize = 120 * 1024;
const PAGE: usize = 4096;

/// Makes `$main`, a `fn() -> u8`, the entry of a `#![no_main]` program.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        // SAFETY: the program is `no_main`, so nothing else has this name.
        #[unsafe(export_name = "main")]
        extern "C" fn c_main() -> ::std::ffi::c_int {
            $crate::start::prepare();
            // Unlike a return, this flushes standard output.
            ::std::process::exit($main().into())
        }
    };
}

/// Does what Rust's entry would, and programs rely on.
#[doc(hidden)]
pub fn prepare() {
    let streams = [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ];
    let mut streams = streams.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::empty()));
    let _ = rustix::event::poll(&mut streams, Some(&Timespec::default()));
    // A closed stream's number must not pass to the next file that is opened. What takes its place
    // is open in the wrong direction, so that using it gives `EBADF`, and no program inherits it.
    let directions = [OFlags::WRONLY, OFlags::RDONLY, OFlags::RDONLY];
    for (stream, direction) in streams.iter().zip(directions) {
        if !stream.revents().contains(PollFlags::NVAL) {
            continue;
        }
        let null = rustix::fs::open(c"/dev/null", direction | OFlags::CLOEXEC, Mode::empty());
        let _ = null
            .map(IntoRawFd::into_raw_fd)
            .map_err(|_| std::process::abort());
    }
    let _ = signal::set_ignored(Signal::PIPE, true);
    warm_heap(WARM_HEAP);
    // An arena for each thread costs four calls and a dozen page faults.
    // SAFETY: there is no other thread yet.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Readies about `bytes` of the calling thread's heap. Each first touch of a page is a fault, and
/// one call for many pages costs far less.
pub fn warm_heap(bytes: usize) {
    let heap = std::hint::black_box(Vec::<u8>::with_capacity(bytes));
    let start = heap
        .as_ptr()
        .map_addr(|address| address.next_multiple_of(PAGE));
    // SAFETY: the range lies within `heap`, and populating it changes no content.
    let _ = unsafe {
        rustix::mm::madvise(
            start.cast_mut().cast(),
            bytes.saturating_sub(PAGE),
            rustix::mm::Advice::LinuxPopulateWrite,
        )
    };
}

/// Lets two threads allocate without waiting for each other. Call it while there is only one.
pub fn allow_second_heap() {
    // SAFETY: the calls pass no memory, and the allocator locks its own settings.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        // The second heap would otherwise grow by one call for each page.
        libc::mallopt(libc::M_TOP_PAD, 1 << 20);
        // That ends the allocator's own raising of these two.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

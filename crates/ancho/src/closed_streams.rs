//! Keeping a standard stream that was closed, as by `>&-`, closed for the program.
//!
//! Rust's runtime would open `/dev/null` in its place before `main`, and the program would inherit
//! that. This fills the place first, with a descriptor that no program inherits.

#![allow(unsafe_code)]

use std::os::fd::IntoRawFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::stdio::{stderr, stdin, stdout};

// SAFETY: the loader calls each entry of this section once, before Rust's runtime starts, and the
// function needs nothing of that runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = fill_closed_streams;

extern "C" fn fill_closed_streams() {
    let mut streams =
        [stdin(), stdout(), stderr()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::empty()));
    let _ = rustix::event::poll(&mut streams, Some(&Timespec::default()));
    // Each is opened in the wrong direction, so that using it gives `EBADF`.
    let directions = [OFlags::WRONLY, OFlags::RDONLY, OFlags::RDONLY];
    for (stream, direction) in streams.iter().zip(directions) {
        if stream.revents().contains(PollFlags::NVAL) {
            match rustix::fs::open(c"/dev/null", direction | OFlags::CLOEXEC, Mode::empty()) {
                Ok(null) => _ = null.into_raw_fd(),
                Err(_) => std::process::abort(),
            }
        }
    }
}

//! The server, which runs inside the sandbox and is trusted with nothing.

#![allow(unsafe_code)]

mod spawn;
mod transfer;
mod worker;

use std::os::fd::{AsFd, OwnedFd};

use ancho_agent::Family;
use ancho_sys::signal::{self, Signal, SignalQueue, SignalSet};
use ancho_sys::{Errno, process};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions};

use crate::wire::{self, Hello, Ready, Wire};

/// The zeroth argument with which ancho's binary is the server. Its socket is its standard input.
pub const SERVER: &str = "sandbox-server";

/// The signals that stop the sandbox.
const ENDING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

/// Forks a worker for each socket that arrives, until ancho hangs up. Then asks every process to
/// end, and exits: the keeper kills what has not gone a second later.
///
/// Call it from the only thread.
pub fn serve() -> Result<(), Errno> {
    SignalSet::ALL.set_mask();
    signal::reset_dispositions(SignalSet::default())?;
    rustix::thread::set_name(c"sandbox-server")?;
    // No command gets the terminal from which the sandbox was started.
    rustix::process::setsid()?;
    let own = rustix::process::getpid();
    rustix::process::set_child_subreaper(Some(own))?;
    let socket = rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?;
    rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
    let signals = SignalQueue::open(SignalSet::of(&[&ENDING[..], &[Signal::CHILD]].concat()))?;
    let environment = std::env::vars_os().collect();
    Wire::new(&socket, None).send(&Ready { environment }, &[])?;
    loop {
        let mut ready =
            [socket.as_fd(), signals.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        wire::poll_until(&mut ready, None)?;
        let has_request = !ready[0].revents().is_empty();
        if signals
            .take_all()
            .iter()
            .any(|it| it.signal != Signal::CHILD)
        {
            break;
        }
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        if !has_request {
            continue;
        }
        let Ok(((), mut fds)) = Wire::new(&socket, None).receive() else {
            break;
        };
        let theirs: OwnedFd = fds.pop().ok_or(Errno::BADMSG)?;
        // SAFETY: this process has one thread.
        match unsafe { fork() } {
            Ok(Some(_)) => {}
            Ok(None) => {
                drop((socket, signals));
                process::exit(worker::work(&theirs).is_err().into())
            }
            Err(errno) => {
                let _ = Wire::new(&theirs, None).send(&Hello::Err(errno.raw_os_error()), &[]);
            }
        }
    }
    let members = Family::of(own).members();
    for member in members.into_iter().filter_map(Pid::from_raw) {
        let _ = rustix::process::kill_process(member, Signal::TERM);
    }
    Ok(())
}

/// The C library's `fork`. Returns the child's number in the parent, and `None` in the child.
///
/// # Safety
///
/// The process must have one thread.
pub unsafe fn fork() -> Result<Option<Pid>, Errno> {
    // SAFETY: no other thread can hold a lock that the child would need.
    match unsafe { libc::fork() } {
        -1 => Err(last_errno()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn last_errno() -> Errno {
    errno_of(&std::io::Error::last_os_error())
}

fn errno_of(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

//! Telling a signal for the whole process group from one for the host alone.

use std::ffi::c_int;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal};

use super::clone::Process;
use crate::raw::{self, input};
use crate::signal::{self, SignalSet};
use crate::{Errno, Sysno};

/// A process in the host's group that blocks every signal. What is pending in it was sent to the
/// group. The kernel signals a group's newest member first, so by the time that the host has such
/// a signal, the witness has it too.
#[derive(Debug)]
pub struct Witness {
    // Dropped first, and that waits until nothing else uses `_post`.
    process: Process,
    socket: OwnedFd,
    _post: Box<Post>,
}

/// What the witness knows: its parent, and the socket on which it is asked.
#[derive(Debug)]
struct Post(Pid, OwnedFd);

impl Witness {
    /// Starts a witness, which ends with the calling thread.
    pub fn start() -> Result<Witness, Errno> {
        let (socket, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let post = Box::new(Post(rustix::process::getpid(), theirs));
        // SAFETY: `main` makes raw calls only, and `post` is kept until the process has ended.
        let process = unsafe { Process::start(0, main, &*post) }?;
        Ok(Witness {
            process,
            socket,
            _post: post,
        })
    }

    /// Whether the witness has had `signal` since it was last asked about it.
    pub fn saw(&self, signal: Signal) -> bool {
        let mut answer = [0];
        let mut ready = [self.socket.as_fd(), self.process.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // It does not answer while it is stopped, as it may be with the group and without the host.
        let patience = rustix::event::Timespec {
            tv_sec: 2,
            tv_nsec: 0,
        };
        while rustix::net::recv(&self.socket, &mut answer, rustix::net::RecvFlags::DONTWAIT).is_ok()
        {
        }
        rustix::io::write(&self.socket, &[signal.as_raw() as u8]).is_ok()
            && rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, Some(&patience)))
                .is_ok()
            && !ready[0].revents().is_empty()
            && rustix::io::read(&self.socket, &mut answer).is_ok_and(|_| answer == [1])
    }
}

extern "C" fn main(Post(host, socket): &Post) -> c_int {
    let _ = rustix::thread::set_name(c"signal-witness");
    let bound = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    let mut asked = [0];
    while bound.is_ok()
        && rustix::process::getppid() == Some(*host)
        && rustix::io::read(socket, &mut asked) == Ok(1)
    {
        let (set, at_once) = (
            SignalSet::of(signal::numbered(asked[0].into()).as_slice()),
            [0u64; 2],
        );
        // SAFETY: the call reads one signal set of the size given, and one `timespec`.
        let taken = unsafe {
            raw::syscall(
                Sysno::rt_sigtimedwait,
                [input(&set.0), 0, input(&at_once), size_of::<u64>()],
            )
        };
        let _ = rustix::io::write(socket, &[taken.is_ok().into()]);
    }
    0
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.process.signal(Signal::KILL);
    }
}

//! Telling a signal for this process's whole group from one for this process alone.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use ancho_sys::signal::{Received, Signal, SignalQueue, SignalSet};
use ancho_sys::{Errno, process};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::{PidfdFlags, WaitId, WaitIdOptions};

/// The sender of each standard signal, by the signal's number.
type Senders = [[u8; 4]; 32];
const NOBODY: [u8; 4] = [0xff; 4];
/// The witness does not answer while it is stopped, as it may be with the group and without us.
const PATIENCE: Duration = Duration::from_secs(2);

/// A process in this one's group that blocks every signal, and so shows which were sent to the
/// whole group. The kernel signals a group's newest member first, so by the time that this process
/// has such a signal, the witness has it too.
#[derive(Debug)]
pub struct Witness {
    pidfd: OwnedFd,
    socket: OwnedFd,
    /// The signals that it has told of, and this process has not yet taken.
    seen: Senders,
    unanswered: usize,
}

impl Witness {
    /// Starts a witness of `signals`, none of which is a real-time one.
    pub fn start(signals: SignalSet) -> Result<Witness, Errno> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (socket, theirs) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
        let mask = SignalSet::ALL.set_mask();
        // SAFETY: the child neither allocates nor locks, and ends with `exit`.
        let forked = unsafe { process::fork(0) };
        let Some(child) = forked.transpose() else {
            // SAFETY: the child uses no other descriptor that it was born with.
            let closed = unsafe { process::close_all_but(theirs.as_fd()) };
            let _ = closed.and_then(|()| answer(&theirs, signals));
            process::exit(0)
        };
        mask.set_mask();
        Ok(Witness {
            pidfd: rustix::process::pidfd_open(child?, PidfdFlags::empty())?,
            socket,
            seen: [NOBODY; 32],
            unanswered: 0,
        })
    }

    /// Learns what the witness has had since it was last asked.
    pub fn ask(&mut self) {
        if net::send(
            &self.socket,
            &[0],
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        )
        .is_ok()
        {
            self.unanswered += 1;
        }
        while self.unanswered > 0 {
            let mut senders: Senders = [NOBODY; 32];
            let read = retry_on_intr(|| rustix::io::read(&self.socket, senders.as_flattened_mut()));
            if read != Ok(size_of::<Senders>()) {
                return;
            }
            self.unanswered -= 1;
            for (seen, sender) in self.seen.iter_mut().zip(senders) {
                if sender != NOBODY {
                    *seen = sender;
                }
            }
        }
    }

    /// Whether the witness had `received` too, from the same sender.
    pub fn saw(&mut self, received: Received) -> bool {
        let seen = self.seen.get_mut(received.signal.as_raw() as usize);
        seen.is_some_and(|seen| std::mem::replace(seen, NOBODY) == received.sender.to_ne_bytes())
    }
}

/// The witness's life: it answers each byte on `socket`, until the other end is closed.
fn answer(socket: &OwnedFd, signals: SignalSet) -> Result<(), Errno> {
    rustix::thread::set_name(c"signal-witness")?;
    let queue = SignalQueue::open(signals)?;
    while retry_on_intr(|| rustix::io::read(socket, &mut [0]))? > 0 {
        let mut senders: Senders = [NOBODY; 32];
        // No more are taken than there are kinds, so a flood cannot hold the answer up.
        for received in std::iter::from_fn(|| queue.take()).take(senders.len()) {
            if let Some(sender) = senders.get_mut(received.signal.as_raw() as usize) {
                *sender = received.sender.to_ne_bytes();
            }
        }
        net::send(socket, senders.as_flattened(), SendFlags::NOSIGNAL)?;
    }
    Ok(())
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        let options = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        // Any other error means that it has been waited for already.
        let _ =
            retry_on_intr(|| rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), options));
    }
}

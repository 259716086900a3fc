//! A process that removes a sandbox's System V objects if ancho is killed. The kernel keeps them
//! until the machine restarts.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};

use ancho_sys::process;
use ancho_sys::signal::{Signal, SignalSet};
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::{PidfdFlags, WaitId, WaitIdOptions};

use crate::objects::MOST_OBJECTS;
use crate::{Kind, Result};

/// Whether an object exists, its kind, and its identifier.
type Message = [u8; 6];

/// Dropping this ends the process, which then removes nothing.
#[derive(Debug)]
pub(crate) struct Janitor {
    pidfd: OwnedFd,
    socket: OwnedFd,
}

impl Janitor {
    pub(crate) fn start() -> Result<Janitor> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (socket, theirs) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        let mask = SignalSet::ALL.set_mask();
        // SAFETY: the child neither allocates nor locks, and ends with `exit`.
        let forked = unsafe { process::fork(0) };
        let Some(child) = forked.transpose() else {
            // SAFETY: the child uses no other descriptor that it was born with.
            let closed = unsafe { process::close_all_but(theirs.as_fd()) };
            let _ = closed.and_then(|()| serve(&theirs));
            process::exit(0)
        };
        mask.set_mask();
        let child = child?;
        // A `SIGKILL` for ancho's whole process group must pass the janitor by.
        rustix::process::setpgid(Some(child), Some(child))?;
        let pidfd = rustix::process::pidfd_open(child, PidfdFlags::empty())?;
        Ok(Janitor { pidfd, socket })
    }

    pub(crate) fn remember(&self, kind: Kind, id: i32) -> Result<()> {
        self.tell(true, kind, id)
    }

    pub(crate) fn forget(&self, kind: Kind, id: i32) -> Result<()> {
        self.tell(false, kind, id)
    }

    fn tell(&self, exists: bool, kind: Kind, id: i32) -> Result<()> {
        let [a, b, c, d] = id.to_ne_bytes();
        let message: Message = [exists.into(), kind as u8, a, b, c, d];
        retry_on_intr(|| net::send(&self.socket, &message, SendFlags::NOSIGNAL)).map(drop)
    }
}

/// The janitor's life. The socket's other end is closed when ancho dies.
fn serve(socket: &OwnedFd) -> Result<()> {
    rustix::thread::set_name(c"ipc-janitor")?;
    let mut objects = [None; MOST_OBJECTS];
    let mut message = Message::default();
    while retry_on_intr(|| rustix::io::read(socket, &mut message))? > 0 {
        let [exists, kind, id @ ..] = message;
        let object = Some((Kind::ALL[usize::from(kind)], i32::from_ne_bytes(id)));
        let (old, new) = if exists == 1 {
            (None, object)
        } else {
            (object, None)
        };
        if let Some(slot) = objects.iter_mut().find(|slot| **slot == old) {
            *slot = new;
        }
    }
    for (kind, id) in objects.into_iter().flatten() {
        let _ = kind.remove(id);
    }
    Ok(())
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        let options = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        // Any other error means that it has been waited for already.
        let _ =
            retry_on_intr(|| rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), options));
    }
}

//! Capability mode and rights, as the confined process asks for them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::DupFlags;

use crate::installed::{self, Installed};
use crate::limit::{MOST_IOCTLS, Narrowing};
use crate::request::Request;
use crate::sys::{file, names};
use crate::{Errno, Fcntls, Limit, Rights, envelope};

/// Starts the monitor now, for a program that is about to give up making processes or descriptors.
/// The other functions start it when they first need it.
pub fn prepare() -> Result<(), Errno> {
    let mut installed = Installed::get();
    installed.prepare();
    // A monitor that may not look into the process asks it over a socket. Without one, only the
    // calls that need that fail.
    if Request::KeepSocket.ask([]).is_ok() {
        // Linux lets a user have no more descriptors in flight than the sender's `RLIMIT_NOFILE`.
        for number in (0..libc::FD_SETSIZE as i32).filter(|number| file::flags_of(*number).is_ok())
        {
            let _ = Request::KeepCopy.ask([number as u64]);
        }
    }
    Ok(())
}

/// Enters capability mode, with every thread and for good. This is `cap_enter`.
pub fn enter() -> Result<(), Errno> {
    Installed::get().enter()
}

/// Whether the process is in capability mode. This is `cap_sandboxed`.
pub fn is_sandboxed() -> bool {
    installed::is_sandboxed()
}

/// Reduces the descriptor's rights to `rights`. This is `cap_rights_limit`.
pub fn limit_rights(fd: impl AsFd, rights: Rights) -> Result<(), Errno> {
    narrow(fd.as_fd(), Narrowing::Rights(rights))
}

/// Reduces the descriptor's `fcntl` commands. This is `cap_fcntls_limit`.
pub fn limit_fcntls(fd: impl AsFd, fcntls: Fcntls) -> Result<(), Errno> {
    narrow(fd.as_fd(), Narrowing::Fcntls(fcntls))
}

/// Reduces the descriptor's `ioctl` commands to at most 256. This is `cap_ioctls_limit`.
pub fn limit_ioctls(fd: impl AsFd, commands: &[u32]) -> Result<(), Errno> {
    if commands.len() > MOST_IOCTLS {
        return Err(Errno::INVAL);
    }
    narrow(fd.as_fd(), Narrowing::Ioctls(commands.to_vec()))
}

/// A close-on-exec copy of the descriptor with only `rights`. This is the paper's `cap_new`.
pub fn limited_copy(fd: impl AsFd, rights: Rights) -> Result<OwnedFd, Errno> {
    let copy = rustix::io::fcntl_dupfd_cloexec(fd, 0)?;
    limit_rights(&copy, rights)?;
    Ok(copy)
}

fn narrow(fd: BorrowedFd<'_>, narrowing: Narrowing) -> Result<(), Errno> {
    Installed::get().narrow(fd, narrowing)
}

/// The descriptor's rights and commands. This is `cap_rights_get`, `cap_fcntls_get` and
/// `cap_ioctls_get`.
pub fn limit_of(fd: impl AsFd) -> Result<Limit, Errno> {
    Installed::get().limit_of(fd.as_fd())
}

/// Makes a descriptor that came over a socket usable, with the rights that its sender left it.
///
/// A process that has limited nothing and is not in capability mode needs this after its own
/// `recvmsg`. In any other, and for a descriptor that was never limited, it does nothing.
pub fn adopt(fd: &mut OwnedFd) -> Result<(), Errno> {
    // A monitor has opened the envelope already, and the limit may refuse a look at the socket.
    if is_sandboxed() || limit_of(&*fd)? != Limit::NONE || !envelope::is_envelope(fd.as_fd()) {
        return Ok(());
    }
    let flags = rustix::io::fcntl_getfd(&*fd)?;
    let sealed = rustix::io::fcntl_dupfd_cloexec(&*fd, 0)?;
    let (inside, limit) = envelope::open(rustix::io::fcntl_dupfd_cloexec(&*fd, 0)?)?;
    rustix::io::dup3(inside, fd, DupFlags::CLOEXEC)?;
    let applied = Installed::get().apply(fd.as_fd(), &limit);
    if applied.is_err() {
        // The caller must not be left with more than it was sent.
        rustix::io::dup3(sealed, fd, DupFlags::CLOEXEC)?;
    }
    applied.and(rustix::io::fcntl_setfd(fd, flags))
}

/// The name that `getlogin` gives. In capability mode the monitor looks it up.
#[doc(hidden)]
pub fn login_name() -> Result<Vec<u8>, Errno> {
    if !is_sandboxed() {
        let loginuid = std::fs::read_to_string("/proc/self/loginuid");
        return names::login(&loginuid.unwrap_or_default()).map(String::into_bytes);
    }
    let mut name = Vec::new();
    while !name.contains(&0) {
        let word = Request::Login.ask([name.len() as u64 / 4])?;
        name.extend((word as u32).to_ne_bytes());
    }
    name.retain(|byte| *byte != 0);
    Ok(name)
}

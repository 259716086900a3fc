//! The calls for building a view that `rustix` lacks.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::raw::{self, input};
use crate::{Errno, Sysno};

/// Adds `attributes` to a mount, or with `recursive` to all beneath it too, and makes it private,
/// so that what the host mounts later does not appear in it.
pub fn restrict(
    mount: BorrowedFd<'_>,
    attributes: MountAttrFlags,
    recursive: bool,
) -> Result<(), Errno> {
    let change = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (mount, size) = (mount.as_raw_fd() as usize, size_of_val(&change));
    let args = [mount, input(c""), flags as usize, input(&change), size];
    // SAFETY: the kernel reads one `mount_attr` of the size given.
    unsafe { raw::syscall(Sysno::mount_setattr, args) }.map(drop)
}

/// Has this process sent `SIGIO` whenever a name is made in `directory` or moved into it, for as
/// long as the descriptor is open. This is dnotify. Unlike inotify, it is closed without a wait.
pub fn signal_new_names(directory: BorrowedFd<'_>) -> Result<(), Errno> {
    const DN_CREATE: usize = 4;
    const DN_MULTISHOT: usize = 1 << 31;
    let directory = directory.as_raw_fd() as usize;
    let args = [directory, libc::F_NOTIFY as usize, DN_CREATE | DN_MULTISHOT];
    // SAFETY: the call passes no memory.
    unsafe { raw::syscall(Sysno::fcntl, args) }.map(drop)
}

/// Moves this thread to a new network namespace.
pub fn unshare_network() -> Result<(), Errno> {
    // SAFETY: neither memory nor the descriptor table is unshared.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }
}

/// Brings up the loopback interface of this process's network namespace.
pub fn bring_up_loopback() -> Result<(), Errno> {
    let (family, kind) = (AddressFamily::INET, SocketType::DGRAM);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..2].copy_from_slice(b"lo");
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&(libc::IFF_UP as i16).to_ne_bytes());
    let socket = socket.as_raw_fd() as usize;
    let args = [socket, libc::SIOCSIFFLAGS as usize, input(&request)];
    // SAFETY: the kernel reads one `ifreq`: a name, and then the flags.
    unsafe { raw::syscall(Sysno::ioctl, args) }.map(drop)
}

//! Calls on sockets whose addresses and messages pass between the kernel and a sandbox as bytes.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix};

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

fn with_address(call: Sysno, socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    let args = [socket.as_raw_fd() as usize, input(address), address.len()];
    // SAFETY: `bind` and `connect`, the two callers, only read the address.
    unsafe { raw::syscall(call, args) }.map(drop)
}

/// Binds `socket` to a `struct sockaddr`.
pub fn bind(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    with_address(Sysno::bind, socket, address)
}

/// Connects `socket` to a `struct sockaddr`.
pub fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    with_address(Sysno::connect, socket, address)
}

/// Sends one message, whose `address` and `control` may be empty. The data is always copied.
pub fn send(
    socket: BorrowedFd<'_>,
    address: &[u8],
    data: &[u8],
    control: &[u8],
    flags: i32,
) -> Result<usize, Errno> {
    let optional = |bytes: &[u8]| if bytes.is_empty() { 0 } else { input(bytes) };
    let vector = [input(data), data.len()];
    let header = [
        optional(address),
        address.len(),
        input(&vector),
        1,
        optional(control),
        control.len(),
        0,
    ];
    let flags = (flags & !libc::MSG_ZEROCOPY) as usize;
    // SAFETY: `header` is laid out as a little-endian `struct msghdr`. The kernel only reads what
    // it points to, and without `MSG_ZEROCOPY` keeps no reference.
    unsafe {
        raw::syscall(
            Sysno::sendmsg,
            [socket.as_raw_fd() as usize, input(&header), flags],
        )
    }
}

/// The kernel's limit for one message.
pub const MOST_DESCRIPTORS: usize = 253;

/// Sends `data` with `descriptors` to `address`, or else to the peer. Too many get `EINVAL`. Does
/// not allocate, and raises no `SIGPIPE`.
pub fn send_descriptors(
    socket: impl AsFd,
    address: Option<&SocketAddrUnix>,
    data: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> Result<usize, Errno> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut room);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(Errno::INVAL);
    }
    let (data, flags) = ([IoSlice::new(data)], SendFlags::NOSIGNAL);
    match address {
        Some(address) => rustix::net::sendmsg_addr(socket, address, &data, &mut control, flags),
        None => rustix::net::sendmsg(socket, &data, &mut control, flags),
    }
}

/// What [`receive`] got besides the data.
#[derive(Debug)]
pub struct Received {
    /// The result of the call.
    pub length: usize,
    /// The sender's `struct sockaddr`.
    pub sender: Vec<u8>,
    /// The control messages.
    pub control: Vec<u8>,
    /// `msg_flags`.
    pub flags: i32,
}

/// Receives one message, with up to `control_room` bytes of control messages. On a Unix socket
/// those may hold descriptors, which nothing would close.
pub fn receive(
    socket: BorrowedFd<'_>,
    data: &mut [u8],
    control_room: usize,
    flags: i32,
) -> Result<Received, Errno> {
    let mut sender = vec![0_u8; size_of::<libc::sockaddr_storage>()];
    let mut control = vec![0_u8; control_room];
    let vector = [output(data), data.len()];
    let mut header = [
        output(&mut sender[..]),
        sender.len(),
        input(&vector),
        1,
        output(&mut control[..]),
        control.len(),
        0,
    ];
    let args = [
        socket.as_raw_fd() as usize,
        output(&mut header),
        flags as usize,
    ];
    // SAFETY: `header` is laid out as a little-endian `struct msghdr`. The kernel writes only to
    // it, and to the three buffers as far as their lengths.
    let length = unsafe { raw::syscall(Sysno::recvmsg, args) }?;
    sender.truncate(header[1]);
    control.truncate(header[5]);
    Ok(Received {
        length,
        sender,
        control,
        flags: header[6] as i32,
    })
}

/// # Safety
///
/// The option must only read `value`, and any pointer in it must be valid.
unsafe fn set_option<T>(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: &T,
) -> Result<(), Errno> {
    let args = [
        socket.as_raw_fd() as usize,
        level as usize,
        name as usize,
        input(value),
        size_of::<T>(),
    ];
    // SAFETY: the caller vouches for the option.
    unsafe { raw::syscall(Sysno::setsockopt, args) }.map(drop)
}

/// Attaches a classic BPF program that can never be removed or replaced.
pub fn lock_filter(socket: BorrowedFd<'_>, program: &[(u16, u8, u8, u32)]) -> Result<(), Errno> {
    let instructions =
        program
            .iter()
            .map(|&(code, jt, jf, k)| libc::sock_filter { code, jt, jf, k });
    let mut instructions: Vec<_> = instructions.collect();
    let program = libc::sock_fprog {
        len: u16::try_from(instructions.len()).map_err(|_| Errno::INVAL)?,
        filter: instructions.as_mut_ptr(),
    };
    // SAFETY: the kernel copies `program` and the instructions that it counts, then an `int`.
    unsafe {
        set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)?;
        set_option(socket, libc::SOL_SOCKET, libc::SO_LOCK_FILTER, &1)
    }
}

/// Whether the kernel refuses this thread IPv4 source routes, which send a packet to another host
/// than the one that it is addressed to. Nothing is sent.
pub fn refuses_source_routes() -> bool {
    const LOOSE_ROUTE: [u8; 8] = [1, 131, 7, 4, 127, 0, 0, 1];
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
    use std::os::fd::AsFd;
    socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .is_ok_and(|socket| {
        // SAFETY: the option is plain bytes, which the kernel copies.
        unsafe { set_option(socket.as_fd(), libc::SOL_IP, libc::IP_OPTIONS, &LOOSE_ROUTE) }.is_err()
    })
}

//! Calls on sockets whose addresses and messages pass between the kernel and a sandbox as bytes.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix};

use crate::raw::{self, input, number, output};
use crate::seccomp::Filter;
use crate::{Errno, Sysno};

fn with_address(call: Sysno, socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    let args = [number(socket), input(address), address.len()];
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

/// One control message of `sendmsg` or `recvmsg`.
#[derive(Clone, Copy, Debug)]
pub struct ControlMessage<'a> {
    /// Its `cmsg_level`.
    pub level: i32,
    /// Its `cmsg_type`.
    pub kind: i32,
    /// Its data, without padding.
    pub data: &'a [u8],
}

const CONTROL_HEADER: usize = size_of::<libc::cmsghdr>();
const CONTROL_ALIGNMENT: usize = size_of::<usize>();

/// Splits control data into messages, as the kernel does. Unlike `rustix`'s buffers, this takes
/// messages of any type, from a source that is not trusted.
pub fn parse_control(mut control: &[u8]) -> Result<Vec<ControlMessage<'_>>, Errno> {
    let mut messages = Vec::new();
    while let Some((length, rest)) = control.split_first_chunk()
        && let Some((level, rest)) = rest.split_first_chunk()
        && let Some(kind) = rest.first_chunk()
    {
        let length = usize::from_ne_bytes(*length);
        messages.push(ControlMessage {
            level: i32::from_ne_bytes(*level),
            kind: i32::from_ne_bytes(*kind),
            data: control.get(CONTROL_HEADER..length).ok_or(Errno::INVAL)?,
        });
        let next = length.next_multiple_of(CONTROL_ALIGNMENT);
        control = control.get(next..).unwrap_or_default();
    }
    Ok(messages)
}

/// Appends one message to `control`. The last is left without padding.
pub fn encode_control(control: &mut Vec<u8>, level: i32, kind: i32, data: &[u8]) {
    control.resize(control.len().next_multiple_of(CONTROL_ALIGNMENT), 0);
    control.extend((CONTROL_HEADER + data.len()).to_ne_bytes());
    control.extend(level.to_ne_bytes());
    control.extend(kind.to_ne_bytes());
    control.extend(data);
}

/// A `struct msghdr` that points to these buffers. An empty one becomes a null pointer.
fn message_header(address: *mut [u8], data: &mut libc::iovec, control: *mut [u8]) -> libc::msghdr {
    // SAFETY: the structure holds only integers and raw pointers, for which zero is valid.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    if !address.is_empty() {
        (header.msg_name, header.msg_namelen) = (address.cast(), address.len() as _);
    }
    if !control.is_empty() {
        (header.msg_control, header.msg_controllen) = (control.cast(), control.len() as _);
    }
    (header.msg_iov, header.msg_iovlen) = (data, 1);
    header
}

/// Sends one message, whose `address` and `control` may be empty. The data is always copied.
pub fn send(
    socket: BorrowedFd<'_>,
    address: &[u8],
    data: &[u8],
    control: &[u8],
    flags: i32,
) -> Result<usize, Errno> {
    let mut vector = libc::iovec {
        iov_base: data.as_ptr().cast_mut().cast(),
        iov_len: data.len(),
    };
    let [address, control] = [address, control].map(|bytes| ptr::from_ref(bytes).cast_mut());
    let header = message_header(address, &mut vector, control);
    let flags = (flags & !libc::MSG_ZEROCOPY) as usize;
    let args = [number(socket), input(&header), flags];
    // SAFETY: the kernel only reads what `header` points to, and without `MSG_ZEROCOPY` keeps no
    // reference to it.
    unsafe { raw::syscall(Sysno::sendmsg, args) }
}

/// The kernel's `SCM_MAX_FD`: the most descriptors in one `sendmsg`.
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

/// Receives at most one byte, and returns the descriptors that came with it, each with `FD_CLOEXEC`.
pub fn receive_descriptors(socket: impl AsFd, flags: RecvFlags) -> Result<Vec<OwnedFd>, Errno> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let (mut byte, flags) = ([0], flags | RecvFlags::CMSG_CLOEXEC);
    rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut byte)],
        &mut control,
        flags,
    )?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(fds) = message {
            descriptors.extend(fds);
        }
    }
    Ok(descriptors)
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
    let mut vector = libc::iovec {
        iov_base: data.as_mut_ptr().cast(),
        iov_len: data.len(),
    };
    let mut header = message_header(&mut sender[..], &mut vector, &mut control[..]);
    let args = [number(socket), output(&mut header), flags as usize];
    // SAFETY: the kernel writes only to `header`, and to its three buffers as far as their lengths.
    let length = unsafe { raw::syscall(Sysno::recvmsg, args) }?;
    sender.truncate(header.msg_namelen as _);
    control.truncate(header.msg_controllen as _);
    Ok(Received {
        length,
        sender,
        control,
        flags: header.msg_flags,
    })
}

/// `setsockopt`.
///
/// # Safety
///
/// The option must only read `value`, and any pointer in it must be valid.
pub unsafe fn set_option<T>(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: &T,
) -> Result<(), Errno> {
    let (level, name) = (level as usize, name as usize);
    let args = [number(socket), level, name, input(value), size_of::<T>()];
    // SAFETY: the caller vouches for the option.
    unsafe { raw::syscall(Sysno::setsockopt, args) }.map(drop)
}

/// Attaches a classic BPF program that can never be removed or replaced.
pub fn lock_filter(socket: BorrowedFd<'_>, program: &[(u16, u8, u8, u32)]) -> Result<(), Errno> {
    let filter = Filter::from_instructions(program);
    let program = filter.header()?;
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
    let (family, kind) = (AddressFamily::INET, SocketType::DGRAM);
    let Ok(socket) = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None) else {
        return false;
    };
    // SAFETY: the option is plain bytes, which the kernel copies.
    unsafe { set_option(socket.as_fd(), libc::SOL_IP, libc::IP_OPTIONS, &LOOSE_ROUTE) }.is_err()
}

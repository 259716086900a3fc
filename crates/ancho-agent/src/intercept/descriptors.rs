//! Moving a descriptor into or out of a held thread.
//!
//! A listener can add any descriptor but an `O_PATH` one. The rest travel through a socket, whose
//! place they then take, so that they get the lowest free number.

use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;

use ancho_sys::file::AGENT_COMMAND;
use ancho_sys::notify::Placement;
use ancho_sys::socket::{receive_descriptors, send_descriptors};
use ancho_sys::{Errno, Sysno, remote_memory};
use rustix::fs::OFlags;
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::inject::Held;
use crate::{Identity, Result, Status};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(crate) fn take_by_pidfd(thread: i32, fd: RawFd) -> Result<OwnedFd> {
    const THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::PIDFD_THREAD);
    let open =
        |task, flags| rustix::process::pidfd_open(Pid::from_raw(task).ok_or(Errno::SRCH)?, flags);
    let pidfd = match open(thread, THREAD) {
        // Before Linux 6.9 a pidfd names a whole process.
        Err(Errno::INVAL) => open(
            Status::of(thread)?.number("Tgid").unwrap_or(0),
            PidfdFlags::empty(),
        ),
        result => result,
    }?;
    rustix::process::pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())
}

/// The agent's end and the thread's. Both are in the host's network namespace, so the thread's is
/// given a name at once. Another thread could otherwise bind it to one of the host's abstract names.
fn socket_pair() -> Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
    net::bind(&theirs, &SocketAddrUnix::new_unnamed())?;
    Ok((ours, theirs))
}

/// Sends `fd` to `address`, or else to the peer of `socket`.
fn send(socket: impl AsFd, address: Option<&SocketAddrUnix>, fd: &OwnedFd) -> Result<()> {
    send_descriptors(socket, address, &[], &[fd.as_fd()]).map(drop)
}

/// The abstract address of the datagram socket with this inode, as the kernel lists it.
fn listed_address(thread: i32, inode: u64) -> Result<SocketAddrUnix> {
    let list =
        std::fs::File::open(format!("/proc/{thread}/net/unix")).map_err(|_| Errno::ACCESS)?;
    let inode = inode.to_string();
    let lines = BufReader::new(list)
        .split(b'\n')
        .map_while(|line| line.ok());
    let mut own = lines.filter_map(|line| {
        let line = String::from_utf8(line).ok()?;
        let words: Vec<&str> = line.split_whitespace().collect();
        (*words.get(6)? == inode).then(|| match words[4..] {
            ["0002", _, _, name] => name.strip_prefix('@').map(str::to_owned),
            _ => None,
        })
    });
    let is_automatic =
        |name: &str| name.len() == 5 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    // Another socket's name can hold a line break, and so forge a second line.
    match (own.next(), own.next()) {
        (Some(Some(name)), None) if is_automatic(&name) => {
            SocketAddrUnix::new_abstract_name(name.as_bytes())
        }
        _ => Err(Errno::BADF),
    }
}

impl Held {
    /// Gives the thread any descriptor, at its lowest free number.
    pub(crate) fn give(&mut self, fd: OwnedFd, close_on_exec: bool) -> Result<u64> {
        if self.interceptor.table.is_traced() {
            let kind = (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as u64;
            let socket = self.call(Sysno::socket, [libc::AF_UNIX as u64, kind])?;
            let posted = self.post(&fd, socket, close_on_exec);
            return posted.inspect_err(|_| self.close(socket)).map(|()| socket);
        }
        if !rustix::fs::fcntl_getfl(&fd)?.contains(OFlags::PATH) {
            return self.add(fd, close_on_exec);
        }
        let (ours, theirs) = socket_pair()?;
        send(ours, None, &fd)?;
        let socket = self.add(theirs, true)?;
        let received = self.receive_over(socket, close_on_exec);
        received
            .inspect_err(|_| self.close(socket))
            .map(|()| socket)
    }

    /// Sends `fd` to the thread's own datagram socket. The kernel chooses its name and the agent
    /// asks the kernel for it: a name in the thread's memory could be changed to a stranger's.
    fn post(&mut self, fd: &OwnedFd, socket: u64, close_on_exec: bool) -> Result<()> {
        if let Ok(socket_copy) = take_by_pidfd(self.thread, socket as RawFd) {
            if net::sockopt::socket_type(&socket_copy)? != SocketType::DGRAM {
                return Err(Errno::BADF);
            }
            net::bind(&socket_copy, &SocketAddrUnix::new_unnamed())?;
            let address = SocketAddrUnix::try_from(net::getsockname(&socket_copy)?)?;
            address.abstract_name().ok_or(Errno::BADF)?;
            // Connected to itself, it takes nothing more from anyone else.
            net::connect(&socket_copy, &address)?;
            while net::recv(&socket_copy, &mut [0; 0], RecvFlags::DONTWAIT).is_ok() {}
            send(socket_copy, None, fd)?;
            return self.receive_exactly(fd, socket, close_on_exec);
        }
        let link = format!("/proc/{}/fd/{socket}", self.thread);
        let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
        let at = self.registers.stack_end().wrapping_sub(16);
        self.write(at, &family)?;
        // No other address is this short, so a changed one can only fail.
        self.call(Sysno::bind, [socket, at, family.len() as u64])?;
        let address = listed_address(self.thread, rustix::fs::stat(&link)?.st_ino)?;
        let ours = self.interceptor.sender.as_ref().ok_or(Errno::BADF)?;
        send(ours, Some(&address), fd)?;
        self.receive_exactly(fd, socket, close_on_exec)
    }

    /// Like [`Held::receive_over`], and checks that what arrived is `fd`.
    fn receive_exactly(&mut self, fd: &OwnedFd, socket: u64, close_on_exec: bool) -> Result<()> {
        let link = format!("/proc/{}/fd/{socket}", self.thread);
        self.receive_over(socket, close_on_exec)?;
        // Anyone may send to an abstract address, and may have been first.
        let (arrived, sent) = (rustix::fs::stat(&link)?, rustix::fs::fstat(fd)?);
        if Identity::from(&arrived) != Identity::from(&sent) {
            return Err(Errno::BADF);
        }
        Ok(())
    }

    /// Has the thread receive the descriptor that waits in `socket`, and put it at that number.
    fn receive_over(&mut self, socket: u64, close_on_exec: bool) -> Result<()> {
        let (message, slot) = self.write_message(-1)?;
        let flags = libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT;
        self.call(Sysno::recvmsg, [socket, message, flags as u64])?;
        let mut number = [0; 4];
        remote_memory::read(self.thread, slot, &mut number)?;
        let received = u64::try_from(RawFd::from_ne_bytes(number)).map_err(|_| Errno::MFILE)?;
        let flags = if close_on_exec { libc::O_CLOEXEC } else { 0 };
        let moved = self.call(Sysno::dup3, [received, socket, flags as u64]);
        self.close(received);
        moved.map(drop)
    }

    /// Gives the thread `fd`, which is not `O_PATH`, through the listener. The number comes from
    /// the agent's side, since a filter of the thread's own could fake what the call returns.
    fn add(&mut self, fd: OwnedFd, close_on_exec: bool) -> Result<u64> {
        let interceptor = Arc::clone(&self.interceptor);
        let (listener, mut added) = (&interceptor.listener, None);
        let mut answer = |id| {
            let add =
                || listener.add_descriptor(id, fd.as_fd(), Placement::Anywhere, close_on_exec);
            added.get_or_insert_with(add);
            let _ = listener.answer(id, Ok(0));
        };
        let asked = self.inject(Sysno::fcntl, [u64::MAX, AGENT_COMMAND.into()], &mut answer);
        match added {
            Some(number) => number.map(|number| number as u64),
            None => asked.and(Err(Errno::NOSYS)),
        }
    }

    /// Copies one of the caller's descriptors without `pidfd_getfd`.
    ///
    /// The caller must send it, and a `sendmsg` that is let through could reach any address if
    /// another thread swapped the socket. So a new thread sends it, from a table of its own.
    pub(crate) fn fetch(&mut self, fd: RawFd) -> Result<OwnedFd> {
        let (ours, theirs) = socket_pair()?;
        let mut courier = self.make_courier()?;
        let sent = courier.give(theirs, true).and_then(|socket| {
            // The socket takes a free number, so `fd` was not open.
            if socket as RawFd == fd {
                return Err(Errno::BADF);
            }
            let (message, _) = courier.write_message(fd)?;
            courier.call(Sysno::sendmsg, [socket, message, libc::MSG_NOSIGNAL as u64])
        });
        if courier.call(Sysno::exit, []) != Err(Errno::SRCH) {
            courier.kill();
        }
        sent?;
        let mut received = receive_descriptors(ours, RecvFlags::empty())?;
        received.pop().ok_or(Errno::BADF)
    }

    /// Writes, below the stack, a `msghdr` with no data and the rights to one descriptor. Returns
    /// its address, and that of the descriptor's number.
    pub(super) fn write_message(&self, fd: RawFd) -> Result<(u64, u64)> {
        const HEADER: u64 = size_of::<libc::msghdr>() as u64;
        const CONTROL: u64 = size_of::<libc::cmsghdr>() as u64;
        const RIGHTS: u64 = libc::SOL_SOCKET as u64 | (libc::SCM_RIGHTS as u64) << 32;
        let below_stack = self.registers.stack_end();
        let address = below_stack.wrapping_sub(HEADER + CONTROL + 8) & !15;
        let control = address.wrapping_add(HEADER);
        let header = [0, 0, 0, 0, control, CONTROL + 8, 0].map(u64::to_ne_bytes);
        let rights = [CONTROL + 4, RIGHTS, fd as u32 as u64].map(u64::to_ne_bytes);
        self.write(address, [&header[..], &rights].concat().as_flattened())?;
        Ok((address, control + CONTROL))
    }
}

//! The socket calls, but for those that send.

use std::os::fd::{AsFd, OwnedFd};

use ancho_policy::{Instruction, NetworkAccess, Protocol, Rights, Target};
use ancho_sys::Errno;
use ancho_sys::socket::lock_filter;

use super::address::Address;
use super::internet::Route;
use super::{Interfaces, Network, Socket};
use crate::fs::Files;
use crate::reply::{Continue, Reply};
use crate::{Audit, Caller, Operand, Result, Traps};

const TYPE_FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

impl Network {
    /// `socket` for IPv4 or IPv6, where nothing on the network is granted.
    pub(crate) fn refuse_socket(&self, caller: &Caller) -> Result<Reply> {
        self.report(caller.thread, &NetworkAccess::Socket, false);
        Err(Errno::ACCESS)
    }

    /// `socket`. A socket stays in the network namespace that it was made in, and a view's own has
    /// neither a route nor the host's abstract names. The agent's is the host's.
    pub(crate) fn socket(&self, caller: &Caller) -> Result<Reply> {
        let (family, kind) = (caller.int(0), caller.int(1) & !TYPE_FLAGS);
        let Socket { fd, .. } = Socket::new(family, kind, caller.flags(2))?;
        if family == libc::AF_UNIX {
            return hand_over(caller, fd);
        }
        if let Some(filter) = &self.setup.policy.filter {
            lock_filter(fd.as_fd(), filter.instructions())?;
        } else if kind == libc::SOCK_DGRAM && self.setup.traps.contains(Traps::SOCKET_FILTER) {
            // Even a refused send gives a UDP socket a port, at which anyone could reach it.
            lock_filter(fd.as_fd(), &self.only_from_name_server())?;
        }
        hand_over(caller, fd)
    }

    /// A filter for UDP that drops all but the answers of the sandbox's own name server.
    fn only_from_name_server(&self) -> [Instruction; 8] {
        const IP_HEADER: u32 = libc::SKF_NET_OFF as u32;
        let (load_word, load_half, load_byte, is_equal, keep) = (0x20, 0x28, 0x30, 0x15, 0x06);
        let server = self.setup.name_server.as_ref();
        let port = server.map(|server| server.port(Protocol::Udp));
        [
            (load_byte, 0, 0, IP_HEADER),
            (is_equal, 0, 5, 0x45),
            (load_word, 0, 0, IP_HEADER + 12),
            (is_equal, 0, 3, std::net::Ipv4Addr::LOCALHOST.to_bits()),
            (load_half, 0, 0, 0),
            (is_equal, 0, 1, port.map_or(u32::MAX, u32::from)),
            (keep, 0, 0, u32::MAX),
            (keep, 0, 0, 0),
        ]
    }

    pub(crate) fn bind(&self, files: &Files) -> Result<Reply> {
        let caller = files.caller;
        let address = Address::read(caller, caller.args[1], caller.args[2])??;
        let socket = Socket::fetch(caller)?;
        match address {
            Address::Internet(address) => self.bind_internet(files.audit, &socket, address)?,
            Address::Unspecified(Some(any))
                if socket.family == libc::AF_INET && any.ip().is_unspecified() =>
            {
                self.bind_internet(files.audit, &socket, any.into())?;
            }
            Address::Netlink { port, groups } => {
                check_address(files.audit, None)?;
                self.interfaces()?.bind(socket.fd.as_fd(), port, groups)?;
            }
            address if socket.is_unix() => self.bind_unix(files, &socket, address)?,
            _ => return Err(Errno::AFNOSUPPORT),
        }
        Ok(Reply::DONE)
    }

    pub(crate) fn listen(&self, caller: &Caller) -> Result<Reply> {
        let socket = Socket::fetch(caller)?;
        if socket.is_unix() {
            rustix::net::listen(&socket.fd, caller.int(1))?;
        } else {
            self.listen_internet(caller, &socket, caller.int(1))?;
        }
        Ok(Reply::DONE)
    }

    pub(crate) fn connect(&self, files: &Files) -> Result<Reply> {
        let caller = files.caller;
        let address = Address::read(caller, caller.args[1], caller.args[2])??;
        if self.leaves_to_kernel(files.audit, &address) {
            return Ok(Reply::Continue(Continue::LandlockDecides));
        }
        let socket = Socket::fetch(caller)?;
        match address {
            Address::Unspecified(_) => self.disconnect(files.audit, &socket)?,
            Address::Netlink { port, groups } => {
                self.connect_netlink(files.audit, &socket, port, groups)?
            }
            Address::Internet(address) => {
                match self.route(files.audit, &socket, address, Rights::CONNECT)? {
                    Route::Direct(address) => socket.connect(caller, address)?,
                    Route::Proxied(proxy, to) => proxy.connect(caller, &socket, &to)?,
                }
                self.expect_replies(&socket);
            }
            address => {
                let peer = self.unix_peer(files, &socket, address, Rights::CONNECT)?;
                socket.connect_to(caller, &peer.address)?;
            }
        }
        Ok(Reply::DONE)
    }

    /// Shows the address that the sandbox asked for, where the agent gave the kernel another.
    pub(crate) fn getsockname(&self, caller: &Caller) -> Result<Reply> {
        let Some(inode) = Socket::peek_inode(caller) else {
            return Ok(Reply::Continue(Continue::GainsNothing));
        };
        let port = self.setup.interfaces.as_ref().and_then(|it| it.port(inode));
        let netlink = port.map(|port| Address::Netlink { port, groups: 0 });
        let Some(address) = netlink.or_else(|| self.unix_address(inode)) else {
            return Ok(Reply::Continue(Continue::GainsNothing));
        };
        address.write(caller, caller.args[1], caller.args[2])?;
        Ok(Reply::DONE)
    }

    /// A call that reports whom a socket is connected to, or whom a message came from.
    pub(crate) fn report_peer(&self, caller: &Caller) -> Result<Reply> {
        if let Some(server) = &self.setup.name_server
            && let Some(result) = server.show_asked_address(caller)?
        {
            return Ok(Reply::Value(result));
        }
        if let Some(proxy) = &self.setup.proxy
            && proxy.show_asked_address(caller)?
        {
            return Ok(Reply::DONE);
        }
        Ok(Reply::Continue(Continue::GainsNothing))
    }

    fn interfaces(&self) -> Result<&dyn Interfaces> {
        self.setup.interfaces.as_deref().ok_or(Errno::AFNOSUPPORT)
    }

    /// `socket` for `NETLINK_ROUTE`.
    pub(crate) fn netlink_socket(&self, caller: &Caller) -> Result<Reply> {
        hand_over(
            caller,
            self.interfaces()?.open(caller.int(1) & !TYPE_FLAGS)?,
        )
    }

    /// Whether the call is on an emulated netlink socket.
    pub(crate) fn is_netlink(&self, caller: &Caller) -> bool {
        let port = |inode| self.interfaces().ok()?.port(inode);
        Socket::peek_inode(caller).and_then(port).is_some()
    }

    pub(super) fn connect_netlink(
        &self,
        audit: &Audit,
        socket: &Socket,
        port: u32,
        groups: u32,
    ) -> Result<()> {
        check_address(audit, None)?;
        self.interfaces()?.connect(socket.fd.as_fd(), port, groups)
    }

    /// `setsockopt` and `getsockopt` at the level `SOL_NETLINK`.
    pub(crate) fn netlink_option(&self, caller: &Caller) -> Result<Reply> {
        let interfaces = self.interfaces()?;
        match Socket::peek_inode(caller) {
            Some(inode) if interfaces.port(inode).is_some() => interfaces.option(caller, inode)?,
            // The sandbox can make no real netlink socket.
            _ => return Ok(Reply::Continue(Continue::GainsNothing)),
        }
        Ok(Reply::DONE)
    }

    /// An `ioctl` of the sockets' own type.
    pub(crate) fn interface_ioctl(&self, caller: &Caller) -> Result<Reply> {
        match Socket::fetch(caller) {
            Err(Errno::NOTSOCK) => return Err(Errno::NOTTY),
            socket => socket?,
        };
        self.interfaces()?.ioctl(caller)?;
        Ok(Reply::DONE)
    }
}

/// Ends a call of `socket` with `fd`, which gets the flags that were asked for.
fn hand_over(caller: &Caller, fd: OwnedFd) -> Result<Reply> {
    rustix::io::ioctl_fionbio(&fd, caller.int(1) & libc::SOCK_NONBLOCK != 0)?;
    let close_on_exec = caller.int(1) & libc::SOCK_CLOEXEC != 0;
    Ok(Reply::Descriptor { fd, close_on_exec })
}

/// Asks the rules about the address that the call names, or about its naming none.
pub(super) fn check_address(audit: &Audit, address: Option<&Target>) -> Result<()> {
    audit.check(Operand::Address(address))
}

//! The network interfaces, as a sandbox is shown them. Servers such as BIND bind
//! only the addresses that they can list.
//!
//! The sandbox gets no real netlink socket, and none of its `SIOCGIF*` requests reaches the kernel.
//! Both are answered here from a list. Nothing here allows or refuses any use of the network.
//!
//! This crate is internal, and any of it may change in any release.

mod ioctl;
mod list;
mod messages;
mod netlink;

use std::os::fd::{BorrowedFd, OwnedFd};

use ancho_agent::{Caller, Interfaces};
use ancho_policy::Network;
use ancho_sys::{Errno, Sysno};

type Result<T> = std::result::Result<T, Errno>;

/// Answers one sandbox's questions about the interfaces.
#[derive(Debug)]
pub struct Emulator {
    policy: Network,
    sockets: netlink::Sockets,
}

impl Emulator {
    /// Shows loopback, and the host's addresses at which `policy` lets the sandbox listen.
    pub fn new(policy: Network) -> Emulator {
        let sockets = netlink::Sockets::default();
        Emulator { policy, sockets }
    }
}

impl Interfaces for Emulator {
    fn open(&self, kind: i32) -> Result<OwnedFd> {
        self.sockets.open(kind, list::shown(&self.policy)?)
    }

    fn bind(&self, socket: BorrowedFd<'_>, port: u32, groups: u32) -> Result<()> {
        self.sockets.bind(socket, port, groups)
    }

    fn connect(&self, socket: BorrowedFd<'_>, port: u32, groups: u32) -> Result<()> {
        self.sockets.connect(socket, port, groups)
    }

    fn port(&self, inode: u64) -> Option<u32> {
        self.sockets.port(inode)
    }

    fn option(&self, caller: &Caller, inode: u64) -> Result<()> {
        match caller.number {
            Sysno::setsockopt => self.sockets.set_option(caller, inode),
            _ => self.sockets.get_option(caller, inode),
        }
    }

    fn ioctl(&self, caller: &Caller) -> Result<()> {
        ioctl::answer(caller, &list::shown(&self.policy)?)
    }
}

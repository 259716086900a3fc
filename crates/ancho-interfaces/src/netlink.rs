//! What the sandbox gets for a `NETLINK_ROUTE` socket: one end of a Unix socket pair. A thread
//! answers at the other until it is closed, so nothing that the sandbox writes reaches the kernel's
//! netlink, and no call that receives is trapped.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ancho_agent::Caller;
use ancho_sys::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::Result;
use crate::list::Interface;
use crate::messages::{Client, Request};

/// Each costs the agent a thread and a descriptor.
const MOST_OPEN: usize = 128;
/// `SOCK_PACKET`.
const LAST_SOCKET_TYPE: i32 = 10;
const STACK_SIZE: usize = 64 * 1024;
/// Requests that lie further into a packet are not answered.
const LONGEST_PACKET: usize = 32 * 1024;
/// The options that can be set. All but the first concern only what is never sent here.
const OPTIONS: [i32; 4] = [
    libc::NETLINK_CAP_ACK,
    libc::NETLINK_EXT_ACK,
    libc::NETLINK_BROADCAST_ERROR,
    libc::NETLINK_NO_ENOBUFS,
];

/// musl sends these with no call that is trapped, and does not wait for the answers. So a new
/// socket holds them already, until it names an address as the other C libraries' do.
const MUSL_REQUESTS: [Request<'_>; 2] = [
    Request::dump(libc::RTM_GETLINK, 1),
    Request::dump(libc::RTM_GETADDR, 2),
];

/// Each emulated socket that is open, by its inode.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sockets(Arc<Mutex<BTreeMap<u64, State>>>);

/// What a netlink socket would remember.
#[derive(Clone, Copy, Debug)]
struct State {
    port: u32,
    /// Until it is, it holds the answers to [`MUSL_REQUESTS`].
    is_bound: bool,
    /// Whether each of [`OPTIONS`] is on.
    options: [bool; OPTIONS.len()],
}

/// The agent's end of an emulated socket.
struct Responder {
    end: OwnedFd,
    /// Of the sandbox's end.
    inode: u64,
    interfaces: Vec<Interface>,
    sockets: Sockets,
}

impl Responder {
    /// Never waits for room. Descriptors in requests that are not read would stay open meanwhile,
    /// and one of them could be the sandbox's own end.
    fn answer(&self, request: Request<'_>) -> Result<()> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let state = *self.sockets.lock().get(&self.inode).ok_or(Errno::BADF)?;
        let client = Client {
            port: state.port,
            caps_errors: state.options[0],
        };
        for packet in request.answer(client, &self.interfaces) {
            net::send(&self.end, &packet, flags)?;
        }
        Ok(())
    }

    /// Ends when the sandbox closes its end, sends an empty packet, or reads no answers.
    fn serve(self) -> Result<()> {
        let mut packet = vec![0; LONGEST_PACKET];
        loop {
            let receive = || net::recv(&self.end, &mut packet[..], RecvFlags::empty());
            let (length @ 1.., _) = rustix::io::retry_on_intr(receive)? else {
                return Ok(());
            };
            for request in Request::all_in(&packet[..length]) {
                self.answer(request)?;
            }
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.sockets.lock().remove(&self.inode);
    }
}

impl Sockets {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, State>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a socket that lists `interfaces`, and returns the sandbox's end.
    pub(crate) fn open(&self, kind: i32, interfaces: Vec<Interface>) -> Result<OwnedFd> {
        match kind {
            libc::SOCK_RAW | libc::SOCK_DGRAM => {}
            0..=LAST_SOCKET_TYPE => return Err(Errno::SOCKTNOSUPPORT),
            _ => return Err(Errno::INVAL),
        }
        let kind = SocketType::SEQPACKET;
        let (fd, end) = net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
        let inode = rustix::fs::fstat(&fd)?.st_ino;
        // Clients drop what does not come from port 0. This name, read as a `struct sockaddr_nl`,
        // has that port and the right length. Nobody can connect to it.
        let name = [&[0; 5][..], &(inode as u32).to_ne_bytes()].concat();
        net::bind(&end, &SocketAddrUnix::new_abstract_name(&name)?)?;
        // The pair is in the host's network namespace, where the sandbox must take no name.
        net::bind(&fd, &SocketAddrUnix::new_unnamed())?;

        let responder = Responder {
            end,
            inode,
            interfaces,
            sockets: self.clone(),
        };
        let state = State {
            port: inode as u32,
            is_bound: false,
            options: Default::default(),
        };
        match self.lock() {
            open if open.len() >= MOST_OPEN => return Err(Errno::NOBUFS),
            mut open => open.insert(inode, state),
        };
        for request in MUSL_REQUESTS {
            responder.answer(request)?;
        }
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
        thread.spawn(|| responder.serve()).or(Err(Errno::NOBUFS))?;
        Ok(fd)
    }

    /// Binds `socket` to `port`, or to the one that it has if that is zero.
    pub(crate) fn bind(&self, socket: BorrowedFd<'_>, port: u32, groups: u32) -> Result<()> {
        let (inode, mut open) = (rustix::fs::fstat(socket)?.st_ino, self.lock());
        let is_taken = open.values().any(|it| it.is_bound && it.port == port);
        let state = open.get_mut(&inode).ok_or(Errno::AFNOSUPPORT)?;
        match port {
            // No change is ever announced. A subscriber that is told so falls back on asking.
            _ if groups != 0 => return Err(Errno::PERM),
            _ if state.is_bound && port != state.port => return Err(Errno::INVAL),
            _ if state.is_bound => {}
            _ if is_taken => return Err(Errno::ADDRINUSE),
            0 => {}
            _ => state.port = port,
        }
        state.mark_bound(socket);
        Ok(())
    }

    /// Connects or sends to a netlink address. Only the kernel's takes no privilege.
    pub(crate) fn connect(&self, socket: BorrowedFd<'_>, port: u32, groups: u32) -> Result<()> {
        let (inode, mut open) = (rustix::fs::fstat(socket)?.st_ino, self.lock());
        let state = open.get_mut(&inode).ok_or(Errno::AFNOSUPPORT)?;
        if (port, groups) != (0, 0) {
            return Err(Errno::PERM);
        }
        state.mark_bound(socket);
        Ok(())
    }

    pub(crate) fn port(&self, inode: u64) -> Option<u32> {
        self.lock().get(&inode).map(|state| state.port)
    }

    /// `setsockopt` at the level `SOL_NETLINK`.
    pub(crate) fn set_option(&self, caller: &Caller, inode: u64) -> Result<()> {
        let mut value = [0; 4];
        if caller.int(4) >= 4 {
            caller.read_into(caller.args[3], &mut value)?;
        }
        if caller.int(2) == libc::NETLINK_ADD_MEMBERSHIP {
            return Err(Errno::PERM);
        }
        let index = option_index(caller)?;
        self.lock().get_mut(&inode).ok_or(Errno::BADF)?.options[index] = value != [0; 4];
        Ok(())
    }

    /// `getsockopt` at the level `SOL_NETLINK`.
    pub(crate) fn get_option(&self, caller: &Caller, inode: u64) -> Result<()> {
        let index = option_index(caller)?;
        let is_on = self.lock().get(&inode).ok_or(Errno::BADF)?.options[index];
        let mut room = [0; 4];
        caller.read_into(caller.args[4], &mut room)?;
        if i32::from_ne_bytes(room) < 4 {
            return Err(Errno::INVAL);
        }
        caller.write(caller.args[3], &i32::from(is_on).to_ne_bytes())?;
        caller.write(caller.args[4], &4_i32.to_ne_bytes())
    }
}

impl State {
    /// The first time, this discards the answers that were meant for musl.
    fn mark_bound(&mut self, socket: BorrowedFd<'_>) {
        if !self.is_bound {
            while let Ok((1, _)) = net::recv(socket, &mut [0], RecvFlags::DONTWAIT) {}
        }
        self.is_bound = true;
    }
}

fn option_index(caller: &Caller) -> Result<usize> {
    let index = OPTIONS.iter().position(|option| *option == caller.int(2));
    index.ok_or(Errno::NOPROTOOPT)
}

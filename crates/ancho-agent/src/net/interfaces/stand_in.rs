//! What the sandbox gets for a `NETLINK_ROUTE` socket: one end of a Unix socket pair. A thread
//! answers at the other until it is closed, so nothing that the sandbox writes reaches the kernel's
//! netlink, and no call that receives is trapped.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use ancho_sys::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::messages::{Client, Request};
use super::{Interface, shown};
use crate::call::{Call, Reply};
use crate::net::address::Address;
use crate::net::socket::{Kind, Socket};
use crate::{Result, lock};

/// Each costs the agent a thread and a descriptor.
const MOST_OPEN: usize = 128;
/// `SOCK_PACKET`.
const LAST_SOCKET_TYPE: i32 = 10;
const STACK_SIZE: usize = 64 * 1024;
/// Requests that lie further into a packet are not answered.
const LONGEST_PACKET: usize = 32 * 1024;
/// The options that can be set. All but the first concern only what a stand-in never sends.
const OPTIONS: [i32; 4] = [
    libc::NETLINK_CAP_ACK,
    libc::NETLINK_EXT_ACK,
    libc::NETLINK_BROADCAST_ERROR,
    libc::NETLINK_NO_ENOBUFS,
];

/// musl sends these with no call that is trapped, and does not wait for the answers. So a new
/// socket holds them already, until it names an address as the other C libraries' do.
const FORESEEN: [Request<'_>; 2] = [
    Request::dump(libc::RTM_GETLINK, 1),
    Request::dump(libc::RTM_GETADDR, 2),
];

/// Each open stand-in, by its inode.
pub(in crate::net) type StandIns = Arc<Mutex<BTreeMap<u64, State>>>;

/// What a netlink socket would remember.
#[derive(Clone, Copy, Debug)]
pub(in crate::net) struct State {
    port: u32,
    /// Until it is, it holds the answers to [`FORESEEN`].
    is_bound: bool,
    /// Whether each of [`OPTIONS`] is on.
    options: [bool; OPTIONS.len()],
}

/// The agent's end of a stand-in.
struct Responder {
    end: OwnedFd,
    /// Of the sandbox's end.
    inode: u64,
    interfaces: Vec<Interface>,
    open: StandIns,
}

impl Responder {
    /// Never waits for room. Descriptors in requests that are not read would stay open meanwhile,
    /// and one of them could be the sandbox's own end.
    fn answer(&self, request: Request<'_>) -> Result<()> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let state = *lock(&self.open).get(&self.inode).ok_or(Errno::BADF)?;
        let client = Client {
            port: state.port,
            caps_errors: state.options[0],
        };
        let packets = request.answer(client, &self.interfaces);
        packets
            .iter()
            .try_for_each(|packet| net::send(&self.end, packet, flags).map(drop))
    }

    /// Ends when the sandbox closes its end, sends an empty packet, or reads no answers.
    fn serve(self) -> Result<()> {
        let mut packet = vec![0; LONGEST_PACKET];
        loop {
            let receive = || net::recv(&self.end, &mut packet[..], RecvFlags::empty());
            let (length @ 1.., _) = rustix::io::retry_on_intr(receive)? else {
                return Ok(());
            };
            Request::all_in(&packet[..length]).try_for_each(|request| self.answer(request))?;
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        lock(&self.open).remove(&self.inode);
    }
}

/// `socket` for `NETLINK_ROUTE`.
pub(crate) fn socket(call: &Call) -> Result<Reply> {
    let asked = Kind::from(call.int(1));
    match asked.kind {
        libc::SOCK_RAW | libc::SOCK_DGRAM => {}
        0..=LAST_SOCKET_TYPE => return Err(Errno::SOCKTNOSUPPORT),
        _ => return Err(Errno::INVAL),
    }
    let kind = SocketType::SEQPACKET;
    let (fd, end) = net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
    let inode = rustix::fs::fstat(&fd)?.st_ino;
    // Clients drop what does not come from port 0. This name, read as a `struct sockaddr_nl`, has
    // that port and the right length. Nobody can connect to it.
    let name = [&[0; 5][..], &(inode as u32).to_ne_bytes()].concat();
    ancho_sys::socket::bind(end.as_fd(), &Address::Abstract(name).bytes())?;

    let responder = Responder {
        end,
        inode,
        interfaces: shown(call.network())?,
        open: Arc::clone(&call.agent.sockets.stand_ins),
    };
    let state = State {
        port: inode as u32,
        is_bound: false,
        options: Default::default(),
    };
    match lock(&responder.open) {
        open if open.len() >= MOST_OPEN => return Err(Errno::NOBUFS),
        mut open => open.insert(inode, state),
    };
    for request in FORESEEN {
        responder.answer(request)?;
    }
    let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
    thread
        .spawn(|| responder.serve())
        .map_err(|_| Errno::NOBUFS)?;
    asked.hand_over(fd)
}

/// `setsockopt` at the level `SOL_NETLINK`.
pub(crate) fn set_option(call: &Call) -> Result<Reply> {
    let Some(inode) = call.stand_in() else {
        return Ok(Reply::Continue);
    };
    let mut value = [0; 4];
    if call.int(4) >= 4 {
        call.read_into(call.args[3], &mut value)?;
    }
    if call.int(2) == libc::NETLINK_ADD_MEMBERSHIP {
        return Err(Errno::PERM);
    }
    call.with_option(inode, |option| *option = value != [0; 4])?;
    Ok(Reply::DONE)
}

/// `getsockopt` at that level.
pub(crate) fn get_option(call: &Call) -> Result<Reply> {
    let Some(inode) = call.stand_in() else {
        return Ok(Reply::Continue);
    };
    let value = call.with_option(inode, |option| i32::from(*option))?;
    let mut room = [0; 4];
    call.read_into(call.args[4], &mut room)?;
    if i32::from_ne_bytes(room) < 4 {
        return Err(Errno::INVAL);
    }
    call.write(call.args[3], &value.to_ne_bytes())?;
    call.write(call.args[4], &4_i32.to_ne_bytes())?;
    Ok(Reply::DONE)
}

impl Call<'_> {
    /// Binds a stand-in to `port`, or to the one that it has if that is zero.
    pub(in crate::net) fn bind_stand_in(
        &self,
        socket: &Socket,
        port: u32,
        groups: u32,
    ) -> Result<()> {
        let mut open = lock(&self.agent.sockets.stand_ins);
        let is_taken = open.values().any(|it| it.is_bound && it.port == port);
        let state = open.get_mut(&socket.inode()?).ok_or(Errno::AFNOSUPPORT)?;
        match port {
            // No change is ever announced. A subscriber that is told so falls back on asking.
            _ if groups != 0 => return Err(Errno::PERM),
            _ if state.is_bound && port != state.port => return Err(Errno::INVAL),
            _ if state.is_bound => {}
            _ if is_taken => return Err(Errno::ADDRINUSE),
            0 => {}
            _ => state.port = port,
        }
        let was_bound = std::mem::replace(&mut state.is_bound, true);
        drop(open);
        discard_foreseen(socket, was_bound);
        Ok(())
    }

    /// Connects or sends to a netlink address. Only the kernel's takes no privilege.
    pub(in crate::net) fn address_stand_in(
        &self,
        socket: &Socket,
        port: u32,
        groups: u32,
    ) -> Result<()> {
        self.consult_on_address(|| None)?;
        let mut open = lock(&self.agent.sockets.stand_ins);
        let state = open.get_mut(&socket.inode()?).ok_or(Errno::AFNOSUPPORT)?;
        if (port, groups) != (0, 0) {
            return Err(Errno::PERM);
        }
        let was_bound = std::mem::replace(&mut state.is_bound, true);
        drop(open);
        discard_foreseen(socket, was_bound);
        Ok(())
    }

    /// The inode of the socket in argument 0, if that is a stand-in.
    fn stand_in(&self) -> Option<u64> {
        let open = &self.agent.sockets.stand_ins;
        let inode = (!lock(open).is_empty()).then(|| self.socket_inode())??;
        lock(open).contains_key(&inode).then_some(inode)
    }

    /// Its address.
    pub(in crate::net) fn stand_in_address(&self) -> Option<Address> {
        let inode = self.stand_in()?;
        let port = lock(&self.agent.sockets.stand_ins).get(&inode)?.port;
        Some(Address::Netlink { port, groups: 0 })
    }

    /// Acts on the option in argument 2 of the stand-in `inode`.
    fn with_option<T>(&self, inode: u64, act: impl FnOnce(&mut bool) -> T) -> Result<T> {
        let index = OPTIONS.iter().position(|option| *option == self.int(2));
        let mut open = lock(&self.agent.sockets.stand_ins);
        let state = open.get_mut(&inode).ok_or(Errno::BADF)?;
        Ok(act(&mut state.options[index.ok_or(Errno::NOPROTOOPT)?]))
    }
}

fn discard_foreseen(socket: &Socket, was_bound: bool) {
    let discard = || net::recv(&socket.fd, &mut [0], RecvFlags::DONTWAIT);
    while !was_bound && matches!(discard(), Ok((1, _))) {}
}

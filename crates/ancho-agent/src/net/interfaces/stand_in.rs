//! What the sandbox gets for a `NETLINK_ROUTE` socket: one end of a Unix socket pair. A thread
//! answers at the other until it is closed, so nothing that the sandbox writes reaches the kernel's
//! netlink, and no call that receives is trapped.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use ancho_sys::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::messages::Request;
use super::{Interface, shown};
use crate::call::{Call, Reply};
use crate::net::address::Address;
use crate::net::socket::Socket;
use crate::{Result, lock};

/// Each costs the agent a thread and a descriptor.
const MOST_OPEN: usize = 128;
/// `SOCK_PACKET`.
const LAST_SOCKET_TYPE: i32 = 10;
const STACK_SIZE: usize = 64 * 1024;

/// musl sends these with no call that is trapped, and does not wait for the answers. So a new
/// socket holds them already, until it names an address as the other C libraries' do.
const FORESEEN: [Request; 2] = [
    Request::dump(libc::RTM_GETLINK, 1),
    Request::dump(libc::RTM_GETADDR, 2),
];

/// The inode of each open stand-in, and whether it still holds the answers to [`FORESEEN`].
pub(in crate::net) type StandIns = Arc<Mutex<BTreeMap<u64, bool>>>;

/// The agent's end of a stand-in.
struct Responder {
    end: OwnedFd,
    /// Of the sandbox's end. It serves as its netlink port too.
    inode: u64,
    interfaces: Vec<Interface>,
    open: StandIns,
}

impl Responder {
    /// Never waits for room. Descriptors in requests that are not read would stay open meanwhile,
    /// and one of them could be the sandbox's own end.
    fn answer(&self, request: Request) -> Result<()> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let packets = request.answer(self.inode as u32, &self.interfaces);
        packets
            .iter()
            .try_for_each(|packet| net::send(&self.end, packet, flags).map(drop))
    }

    /// Ends when the sandbox closes its end, sends what is no request, or reads no answers.
    fn serve(self) -> Result<()> {
        loop {
            let mut bytes = [0; Request::SIZE];
            let receive = || net::recv(&self.end, &mut bytes, RecvFlags::empty());
            let (length, _) = rustix::io::retry_on_intr(receive)?;
            self.answer(Request::parse(&bytes[..length])?)?;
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
    let flags = call.int(1) & (libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
    match call.int(1) & !flags {
        libc::SOCK_RAW | libc::SOCK_DGRAM => {}
        0..=LAST_SOCKET_TYPE => return Err(Errno::SOCKTNOSUPPORT),
        _ => return Err(Errno::INVAL),
    }
    let kind = SocketType::SEQPACKET;
    let (fd, end) = net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
    rustix::io::ioctl_fionbio(&fd, flags & libc::SOCK_NONBLOCK != 0)?;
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
    match lock(&responder.open) {
        open if open.len() >= MOST_OPEN => return Err(Errno::NOBUFS),
        mut open => open.insert(inode, true),
    };
    for request in FORESEEN {
        responder.answer(request)?;
    }
    let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
    thread
        .spawn(|| responder.serve())
        .map_err(|_| Errno::NOBUFS)?;
    Ok(Reply::Descriptor {
        fd,
        close_on_exec: flags & libc::SOCK_CLOEXEC != 0,
    })
}

impl Call<'_> {
    /// Binds, connects or addresses `socket` to netlink, which only a stand-in may, and needs not.
    pub(in crate::net) fn address_stand_in(&self, socket: &Socket, groups: u32) -> Result<()> {
        self.consult_on_address(|| None)?;
        let mut open = lock(&self.agent.sockets.stand_ins);
        let holds_answers = open.get_mut(&socket.inode()?).ok_or(Errno::AFNOSUPPORT)?;
        // No change is ever announced. A subscriber that is told so falls back on asking.
        if groups != 0 {
            return Err(Errno::PERM);
        }
        let is_first = std::mem::take(holds_answers);
        drop(open);
        let discard = || net::recv(&socket.fd, &mut [0], RecvFlags::DONTWAIT);
        while is_first && matches!(discard(), Ok((1, _))) {}
        Ok(())
    }

    /// The address of the socket in argument 0, if that is a stand-in.
    pub(in crate::net) fn stand_in_address(&self) -> Option<Address> {
        let open = &self.agent.sockets.stand_ins;
        let inode = (!lock(open).is_empty()).then(|| self.socket_inode())??;
        lock(open).contains_key(&inode).then_some(Address::Netlink {
            port: inode as u32,
            groups: 0,
        })
    }
}

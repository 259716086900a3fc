//! A `struct sockaddr`, copied from the caller once. The kernel is only ever handed one that was
//! written afresh from what was decided on.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::OwnedFd;

use ancho_sys::Errno;

use crate::{Caller, Result};

/// The size of `sun_path`.
pub(super) const LONGEST_NAME: usize = 108;

/// A socket address of any family that a sandbox can use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `AF_UNSPEC`, which undoes a connection. For the sake of old programs, an IPv4 socket that
    /// binds or sends reads it as an address of its own family, if it is long enough.
    Unspecified(Option<SocketAddrV4>),
    /// A Unix address with no name, which asks for one.
    Unnamed,
    /// A Unix socket's path.
    Path(Vec<u8>),
    /// An abstract name, without its leading zero.
    Abstract(Vec<u8>),
    /// IPv4 or IPv6.
    Internet(SocketAddr),
    /// For an emulated socket. The kernel is never handed one.
    Netlink {
        /// `nl_pid`.
        port: u32,
        /// `nl_groups`.
        groups: u32,
    },
}

/// The `N` bytes at `start`.
pub(super) fn field<const N: usize>(bytes: &[u8], start: usize) -> Result<[u8; N]> {
    let field = bytes.get(start..).and_then(<[u8]>::first_chunk);
    field.copied().ok_or(Errno::INVAL)
}

/// An address that has been decided on.
pub(super) struct Peer {
    pub(super) address: Address,
    /// The descriptor that the address names in `/proc`, which must stay open until it is used.
    pub(super) _file: Option<OwnedFd>,
}

impl From<Address> for Peer {
    fn from(address: Address) -> Peer {
        let _file = None;
        Peer { address, _file }
    }
}

impl Address {
    /// Copies an address from the caller. The inner error is a malformed address, which a send on
    /// a connected socket ignores.
    pub(super) fn read(caller: &Caller, pointer: u64, length: u64) -> Result<Result<Address>> {
        let mut storage = [0; size_of::<libc::sockaddr_storage>()];
        let length = length as u32 as usize;
        let bytes = storage.get_mut(..length).ok_or(Errno::INVAL)?;
        caller.read_into(pointer, bytes)?;
        Ok(Address::parse(bytes))
    }

    /// Gives the caller as much as the `socklen_t` at `length` has room for, and the whole length.
    pub fn write(&self, caller: &Caller, pointer: u64, length: u64) -> Result<()> {
        let room = usize::try_from(caller.read_int(length)?).map_err(|_| Errno::INVAL)?;
        let bytes = self.bytes();
        caller.write(pointer, &bytes[..room.min(bytes.len())])?;
        caller.write(length, &(bytes.len() as u32).to_ne_bytes())
    }

    /// Reads a `struct sockaddr`.
    pub fn parse(bytes: &[u8]) -> Result<Address> {
        let port = || field(bytes, 2).map(u16::from_be_bytes);
        let ipv4 = || {
            field::<{ size_of::<libc::sockaddr_in>() }>(bytes, 0)?;
            Ok(SocketAddrV4::new(field::<4>(bytes, 4)?.into(), port()?))
        };
        Ok(match u16::from_ne_bytes(field(bytes, 0)?).into() {
            libc::AF_UNSPEC => Address::Unspecified(ipv4().ok()),
            libc::AF_UNIX => match &bytes[2..] {
                name if name.len() > LONGEST_NAME => return Err(Errno::INVAL),
                [] => Address::Unnamed,
                [0, name @ ..] => Address::Abstract(name.to_vec()),
                path => Address::Path(path.iter().copied().take_while(|byte| *byte != 0).collect()),
            },
            libc::AF_INET => Address::Internet(ipv4()?.into()),
            libc::AF_INET6 => {
                let scope = field(bytes, 24).map_or(0, u32::from_ne_bytes);
                let address = SocketAddrV6::new(field::<16>(bytes, 8)?.into(), port()?, 0, scope);
                Address::Internet(address.into())
            }
            libc::AF_NETLINK => Address::Netlink {
                port: u32::from_ne_bytes(field(bytes, 4)?),
                groups: u32::from_ne_bytes(field(bytes, 8)?),
            },
            _ => return Err(Errno::AFNOSUPPORT),
        })
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        let of = |family: i32, parts: &[&[u8]]| {
            [&(family as u16).to_ne_bytes(), &parts.concat()[..]].concat()
        };
        let ipv4 = |family, v4: &SocketAddrV4| {
            of(
                family,
                &[&v4.port().to_be_bytes(), &v4.ip().octets(), &[0; 8]],
            )
        };
        match self {
            Address::Unspecified(None) => of(libc::AF_UNSPEC, &[]),
            Address::Unspecified(Some(v4)) => ipv4(libc::AF_UNSPEC, v4),
            Address::Unnamed => of(libc::AF_UNIX, &[]),
            Address::Path(path) => of(libc::AF_UNIX, &[path, &[0]]),
            Address::Abstract(name) => of(libc::AF_UNIX, &[&[0], name]),
            Address::Netlink { port, groups } => of(
                libc::AF_NETLINK,
                &[&[0; 2], &port.to_ne_bytes(), &groups.to_ne_bytes()],
            ),
            Address::Internet(SocketAddr::V4(v4)) => ipv4(libc::AF_INET, v4),
            Address::Internet(SocketAddr::V6(v6)) => of(
                libc::AF_INET6,
                &[
                    &v6.port().to_be_bytes(),
                    &[0; 4],
                    &v6.ip().octets(),
                    &v6.scope_id().to_ne_bytes(),
                ],
            ),
        }
    }
}

/// `address`, as IPv4 if it is IPv4-mapped.
pub(super) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Where a connection or a datagram for `address` goes. The kernel reads a wildcard as this machine.
pub(super) fn destination(address: SocketAddr) -> SocketAddr {
    let mut address = canonical(address);
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

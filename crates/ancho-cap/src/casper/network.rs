//! `system.dns`, which resolves names, and `system.net`, which connects and binds too.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};

use ancho_sys::cap::{file, names};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::limits::{destination, require};
use super::server::{Answer, Service, Session};
use super::{Aspect, Casper, Item};
use crate::{Errno, Rights, envelope};

/// A host, as in `struct hostent`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    /// Its official name.
    pub name: CString,
    /// Its other names.
    pub aliases: Vec<CString>,
    /// Its addresses, of 4 or 16 bytes.
    pub addresses: Vec<Vec<u8>>,
}

/// The numbers of a `struct addrinfo`. Zero asks for any.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Hints {
    /// `AI_` flags.
    pub flags: i32,
    /// An `AF_` family.
    pub family: i32,
    /// A `SOCK_` type.
    pub kind: i32,
    /// A protocol.
    pub protocol: i32,
}

/// One result of `getaddrinfo`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddressInfo {
    /// The socket that it suits.
    pub socket: Hints,
    /// Its `struct sockaddr`.
    pub address: Vec<u8>,
    /// The host's canonical name, which is empty unless it was asked for.
    pub name: CString,
}

/// Why a name or an address was not resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    /// The resolver failed with this `h_errno` or `EAI_` code.
    #[error("the resolver failed with code {0}")]
    Resolver(i32),
    /// The service refused, or could not be reached.
    #[error("cannot use the resolver: {0}")]
    Service(#[from] Errno),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    HostByName(CString, i32),
    HostByAddress(Vec<u8>, i32),
    Addresses(Option<CString>, Option<CString>, Hints),
    Names(Vec<u8>, bool, i32),
    Connect(Vec<u8>),
    Bind(Vec<u8>),
}

impl Casper {
    /// `gethostbyname2`.
    pub fn host_by_name(&self, name: &CStr, family: i32) -> Result<Host, LookupError> {
        self.look_up(Request::HostByName(name.to_owned(), family))
    }

    /// `gethostbyaddr`.
    pub fn host_by_address(&self, address: &[u8], family: i32) -> Result<Host, LookupError> {
        self.look_up(Request::HostByAddress(address.to_vec(), family))
    }

    /// `getaddrinfo`.
    pub fn addresses(
        &self,
        host: Option<&CStr>,
        service: Option<&CStr>,
        hints: Hints,
    ) -> Result<Vec<AddressInfo>, LookupError> {
        self.look_up(Request::Addresses(
            host.map(CStr::to_owned),
            service.map(CStr::to_owned),
            hints,
        ))
    }

    /// `getnameinfo`: the names of a `struct sockaddr`'s host, if `with_host`, and service.
    pub fn names(
        &self,
        address: &[u8],
        with_host: bool,
        flags: i32,
    ) -> Result<(CString, CString), LookupError> {
        self.look_up(Request::Names(address.to_vec(), with_host, flags))
    }

    /// `connect` to a `struct sockaddr`, on `system.net`.
    pub fn connect(&self, socket: impl AsFd, address: &[u8]) -> Result<(), Errno> {
        let request = super::Request::Network(Request::Connect(address.to_vec()));
        self.exchange::<()>(&request, Some(socket.as_fd()))
            .map(drop)
    }

    /// `bind` to a `struct sockaddr`, on `system.net`.
    pub fn bind(&self, socket: impl AsFd, address: &[u8]) -> Result<(), Errno> {
        let request = super::Request::Network(Request::Bind(address.to_vec()));
        self.exchange::<()>(&request, Some(socket.as_fd()))
            .map(drop)
    }

    fn look_up<T: DeserializeOwned>(&self, request: Request) -> Result<T, LookupError> {
        self.ask::<Result<T, i32>>(&super::Request::Network(request))?
            .map_err(LookupError::Resolver)
    }
}

fn host((name, aliases, addresses): names::Host) -> Host {
    Host {
        name,
        aliases,
        addresses,
    }
}

/// The `struct sockaddr` of an IP address, with port zero.
fn socket_address(address: &[u8], family: i32) -> Item {
    let (before, after) = if family == libc::AF_INET6 {
        (6, 4)
    } else {
        (2, 8)
    };
    Item::Address(
        [
            &(family as u16).to_ne_bytes()[..],
            &vec![0; before],
            address,
            &vec![0; after],
        ]
        .concat(),
    )
}

pub(super) fn answer(
    session: &mut Session,
    request: Request,
    socket: Option<OwnedFd>,
) -> Result<Answer, Errno> {
    let (limits, is_net) = (&session.limits, session.service == Service::Net);
    let may = |operation: &str| limits.allow_word(Aspect::Operations, operation);
    let family_in = |aspect, family: i32| limits.allow(aspect, &Item::Number(family.into()));
    match request {
        Request::HostByName(name, family) => {
            require(
                may(if is_net {
                    "DEPRECATED_NAME2ADDR"
                } else {
                    "NAME2ADDR"
                }) && family_in(Aspect::NameFamilies, family),
            )?;
            require(limits.allow(Aspect::Names, &Item::Name(Some(name.clone()), None)))?;
            let found = names::host_by_name(&name, family).map(host);
            for address in found.iter().flat_map(|host| &host.addresses) {
                session.remember(socket_address(address, family), Aspect::Addresses);
            }
            Answer::value(found)
        }
        Request::HostByAddress(address, family) => {
            require(
                may(if is_net {
                    "DEPRECATED_ADDR2NAME"
                } else {
                    "ADDR2NAME"
                }) && family_in(Aspect::AddressFamilies, family),
            )?;
            require(limits.allow(Aspect::Addresses, &socket_address(&address, family)))?;
            Answer::value(names::host_by_address(&address, family).map(host))
        }
        Request::Addresses(host, service, hints) => {
            require(
                may("NAME2ADDR")
                    && (hints.family == libc::AF_UNSPEC
                        || family_in(Aspect::NameFamilies, hints.family)),
            )?;
            require(limits.allow(Aspect::Names, &Item::Name(host.clone(), service.clone())))?;
            addresses(session, host.as_deref(), service.as_deref(), hints)
        }
        Request::Names(address, with_host, flags) => {
            require(
                may("ADDR2NAME")
                    && destination(&address)
                        .0
                        .is_some_and(|family| family_in(Aspect::AddressFamilies, family)),
            )?;
            require(limits.allow(Aspect::Addresses, &Item::Address(address.clone())))?;
            Answer::value(names::names(&address, with_host, flags))
        }
        Request::Connect(address) => {
            let item = Item::Address(address.clone());
            let was_resolved = session
                .resolved
                .iter()
                .any(|(known, aspect)| known.covers(&item, *aspect));
            let listed = may("CONNECT") && limits.allow(Aspect::Connect, &item);
            require(
                is_net
                    && (listed
                        || limits.is_set(Aspect::Operations) && may("CONNECTDNS") && was_resolved),
            )?;
            give_address(socket, Rights::CONNECT, |socket| {
                ancho_sys::socket::connect(socket.as_fd(), &address)
            })
        }
        Request::Bind(address) => {
            require(
                is_net
                    && may("BIND")
                    && limits.allow(Aspect::Bind, &Item::Address(address.clone())),
            )?;
            give_address(socket, Rights::BIND, |socket| {
                ancho_sys::socket::bind(socket.as_fd(), &address)
            })
        }
    }
}

fn addresses(
    session: &mut Session,
    host: Option<&CStr>,
    service: Option<&CStr>,
    hints: Hints,
) -> Result<Answer, Errno> {
    let found = names::addresses(
        host,
        service,
        [hints.flags, hints.family, hints.kind, hints.protocol],
    )
    .and_then(|found| {
        let found =
            found.into_iter().map(
                |([flags, family, kind, protocol], address, name)| AddressInfo {
                    socket: Hints {
                        flags,
                        family,
                        kind,
                        protocol,
                    },
                    address,
                    name,
                },
            );
        let found = found.filter(|info| {
            session.limits.allow(
                Aspect::NameFamilies,
                &Item::Number(info.socket.family.into()),
            )
        });
        Some(found.collect::<Vec<_>>())
            .filter(|found| !found.is_empty())
            .ok_or(libc::EAI_NONAME)
    });
    for info in found.iter().flatten() {
        session.remember(Item::Address(info.address.clone()), Aspect::Connect);
    }
    Answer::value(found)
}

fn give_address(
    socket: Option<OwnedFd>,
    right: Rights,
    act: impl FnOnce(&OwnedFd) -> Result<(), Errno>,
) -> Result<Answer, Errno> {
    let (socket, limit) = envelope::open(socket.ok_or(Errno::BADF)?)?;
    require(limit.rights().contains(right))?;
    act(&socket)?;
    // A UDP socket made in capability mode hears nothing until now. For others this fails.
    if rustix::net::sockopt::socket_type(&socket)
        .is_ok_and(|kind| kind == rustix::net::SocketType::DGRAM)
    {
        let _ = file::undeafen(socket.as_fd());
    }
    Answer::value(())
}

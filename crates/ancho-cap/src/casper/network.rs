//! `system.dns`, which resolves names, and `system.net`, which connects and binds too.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_sys::socket;
use rustix::net::{SocketType, sockopt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::AddressInfo;
use super::limits::{destination, require};
use super::server::{Answer, Service, Session};
use super::{Aspect, Casper, Hints, Host, Item};
use crate::sys::{file, names};
use crate::{ENOTCAPABLE, Errno, Rights, envelope};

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
        let [host, service] = [host, service].map(|name| name.map(CStr::to_owned));
        self.look_up(Request::Addresses(host, service, hints))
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

/// The `struct sockaddr` of an IP address, with port zero.
fn socket_address(address: &[u8], family: i32) -> Item {
    let (before, after) = if family == libc::AF_INET6 {
        (6, 4)
    } else {
        (2, 8)
    };
    let family = (family as u16).to_ne_bytes();
    Item::Address([&family[..], &vec![0; before], address, &vec![0; after]].concat())
}

pub(super) fn answer(
    session: &mut Session,
    request: Request,
    socket: Option<OwnedFd>,
) -> Result<Answer, Errno> {
    let (limits, is_net) = (&session.limits, session.service == Service::Net);
    let may = |operation: &str| limits.allow_word(Aspect::Operations, operation);
    let family_in = |aspect, family: i32| limits.allow(aspect, &Item::Number(family.into()));
    // Only `system.net` tells the `gethostby` functions from the newer ones.
    let deprecated = if is_net { "DEPRECATED_" } else { "" };
    match request {
        Request::HostByName(name, family) => {
            require(may(&format!("{deprecated}NAME2ADDR")))?;
            require(family_in(Aspect::NameFamilies, family))?;
            require(limits.allow(Aspect::Names, &Item::Name(Some(name.clone()), None)))?;
            let found = names::host_by_name(&name, family);
            for address in found.iter().flat_map(|host| &host.addresses) {
                session.remember(socket_address(address, family), Aspect::Addresses);
            }
            Answer::value(found)
        }
        Request::HostByAddress(address, family) => {
            require(may(&format!("{deprecated}ADDR2NAME")))?;
            require(family_in(Aspect::AddressFamilies, family))?;
            require(limits.allow(Aspect::Addresses, &socket_address(&address, family)))?;
            Answer::value(names::host_by_address(&address, family))
        }
        Request::Addresses(host, service, hints) => {
            require(may("NAME2ADDR"))?;
            require(hints.family == 0 || family_in(Aspect::NameFamilies, hints.family))?;
            require(limits.allow(Aspect::Names, &Item::Name(host.clone(), service.clone())))?;
            let mut found = names::addresses(host.as_deref(), service.as_deref(), hints);
            if let Ok(list) = &mut found {
                list.retain(|info| family_in(Aspect::NameFamilies, info.socket.family));
                if list.is_empty() {
                    found = Err(libc::EAI_NONAME);
                }
            }
            for info in found.iter().flatten() {
                session.remember(Item::Address(info.address.clone()), Aspect::Connect);
            }
            Answer::value(found)
        }
        Request::Names(address, with_host, flags) => {
            let family = destination(&address).0.ok_or(ENOTCAPABLE)?;
            require(may("ADDR2NAME") && family_in(Aspect::AddressFamilies, family))?;
            require(limits.allow(Aspect::Addresses, &Item::Address(address.clone())))?;
            Answer::value(names::names(&address, with_host, flags))
        }
        Request::Connect(address) => {
            let item = Item::Address(address.clone());
            let covers = |(known, aspect): &(Item, Aspect)| known.covers(&item, *aspect);
            let resolved = limits.is_set(Aspect::Operations)
                && may("CONNECTDNS")
                && session.resolved.iter().any(covers);
            let listed = may("CONNECT") && limits.allow(Aspect::Connect, &item);
            require(is_net && (listed || resolved))?;
            give_address(socket, Rights::CONNECT, socket::connect, &address)
        }
        Request::Bind(address) => {
            require(is_net && may("BIND"))?;
            require(limits.allow(Aspect::Bind, &Item::Address(address.clone())))?;
            give_address(socket, Rights::BIND, socket::bind, &address)
        }
    }
}

fn give_address(
    socket: Option<OwnedFd>,
    right: Rights,
    call: fn(BorrowedFd<'_>, &[u8]) -> Result<(), Errno>,
    address: &[u8],
) -> Result<Answer, Errno> {
    let (socket, limit) = envelope::open(socket.ok_or(Errno::BADF)?)?;
    limit.require(right)?;
    call(socket.as_fd(), address)?;
    // A UDP socket made in capability mode has dropped every packet until now.
    if sockopt::socket_type(&socket) == Ok(SocketType::DGRAM) {
        let _ = file::detach_filter(socket.as_fd());
    }
    Answer::value(())
}

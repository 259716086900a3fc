//! The interfaces and addresses that a sandbox is shown.

use std::net::IpAddr;

use ancho_policy::{Network, Rights};
use ancho_sys::Errno;
use if_addrs::IfAddr;

use crate::Result;

/// An interface that has a shown address. Its hardware address and its counters are not shown.
pub(crate) struct Interface {
    pub(crate) index: u32,
    pub(crate) name: String,
    is_running: bool,
    /// Each with the length of its prefix.
    pub(crate) addresses: Vec<(IpAddr, u8)>,
}

impl Interface {
    fn is_loopback(&self) -> bool {
        // The kernel's `LOOPBACK_IFINDEX`.
        self.index == 1
    }

    pub(crate) fn flags(&self) -> u32 {
        let mut flags = libc::IFF_UP;
        if self.is_running {
            flags |= libc::IFF_RUNNING;
        }
        if self.is_loopback() {
            flags |= libc::IFF_LOOPBACK;
        }
        flags as u32
    }

    pub(crate) fn hardware(&self) -> u16 {
        if self.is_loopback() {
            libc::ARPHRD_LOOPBACK
        } else {
            libc::ARPHRD_ETHER
        }
    }

    /// The usual one for its hardware.
    pub(crate) fn mtu(&self) -> u32 {
        if self.is_loopback() { 65_536 } else { 1500 }
    }
}

fn is_shown(network: &Network, address: IpAddr) -> bool {
    let family = match address {
        IpAddr::V4(_) => libc::AF_INET,
        IpAddr::V6(_) => libc::AF_INET6,
    };
    let mut granted = network.listen.iter().filter_map(|listen| listen.address);
    address.is_loopback()
        || granted.any(|granted| granted.is_unspecified() || granted == address)
        || [libc::SOCK_STREAM, libc::SOCK_DGRAM]
            .into_iter()
            .any(|kind| network.factory_allows(family, kind, Rights::BIND))
}

/// Asks the host, and keeps what `network` lets the sandbox see.
pub(crate) fn shown(network: &Network) -> Result<Vec<Interface>> {
    let found = if_addrs::get_if_addrs()
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    let mut interfaces: Vec<Interface> = Vec::new();
    for host in found {
        let Some(index) = host.index.filter(|_| is_shown(network, host.ip())) else {
            continue;
        };
        let address = match &host.addr {
            IfAddr::V4(address) => (host.ip(), address.prefixlen),
            IfAddr::V6(address) => (host.ip(), address.prefixlen),
        };
        match interfaces.iter_mut().find(|known| known.index == index) {
            Some(known) => known.addresses.push(address),
            None => interfaces.push(Interface {
                index,
                // What follows a colon labels one address.
                name: host.name.split(':').next().unwrap_or_default().to_owned(),
                is_running: host.is_oper_up(),
                addresses: vec![address],
            }),
        }
    }
    Ok(interfaces)
}

//! The network interfaces, as a sandbox that may listen is shown them: loopback, and the host's
//! addresses at which it may be reached. Servers such as BIND bind only what they can list.

pub(crate) mod ioctl;
mod messages;
pub(crate) mod stand_in;

use std::net::IpAddr;

use ancho_policy::{Network, Rights};
use if_addrs::IfAddr;

use crate::Result;

/// An interface that has a shown address. Its hardware address and its counters are not shown.
struct Interface {
    index: u32,
    name: String,
    is_running: bool,
    /// Each with the length of its prefix.
    addresses: Vec<(IpAddr, u8)>,
}

impl Interface {
    fn is_loopback(&self) -> bool {
        // The kernel's `LOOPBACK_IFINDEX`.
        self.index == 1
    }

    fn flags(&self) -> u32 {
        let when = |holds, flag| if holds { flag } else { 0 };
        let loopback = when(self.is_loopback(), libc::IFF_LOOPBACK);
        (libc::IFF_UP | when(self.is_running, libc::IFF_RUNNING) | loopback) as u32
    }

    fn hardware(&self) -> u16 {
        match self.is_loopback() {
            true => libc::ARPHRD_LOOPBACK,
            false => libc::ARPHRD_ETHER,
        }
    }

    /// The usual one for its hardware.
    fn mtu(&self) -> u32 {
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
fn shown(network: &Network) -> Result<Vec<Interface>> {
    let found = if_addrs::get_if_addrs().map_err(super::errno)?;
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

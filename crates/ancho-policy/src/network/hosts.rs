//! Which names and addresses a grant covers.

use std::net::{IpAddr, Ipv4Addr};

use ancho_values::Host;
use ipnet::Ipv4Net;

/// What a [`Host`] covers.
pub trait Matches {
    /// Whether this covers `name`, which is in lower case with no final dot.
    fn matches_name(&self, name: &str) -> bool;
    /// Whether this covers `address`. An IPv4-mapped address counts as IPv4.
    fn matches_address(&self, address: IpAddr) -> bool;
}

impl Matches for Host {
    fn matches_name(&self, name: &str) -> bool {
        match self {
            Host::Any => true,
            Host::Name(own) => own == name,
            Host::Subdomains(domain) => name
                .strip_suffix(domain)
                .is_some_and(|front| front.len() > 1 && front.ends_with('.')),
            _ => false,
        }
    }

    fn matches_address(&self, address: IpAddr) -> bool {
        match self {
            Host::Any => true,
            Host::Addresses(block) => block.contains(&address.to_canonical()),
            _ => false,
        }
    }
}

/// Whether `address` is not private, loopback, link-local, multicast or reserved. Only such an
/// address is granted because DNS gave it for a granted name.
pub fn is_public(address: IpAddr) -> bool {
    const SHARED: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);
    const PROTOCOLS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(192, 0, 0, 0), 24);
    let embedded = |high: u16, low: u16| {
        is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
    };
    match address.to_canonical() {
        IpAddr::V4(address) => {
            !(matches!(address.octets()[0], 0 | 127 | 224..)
                || address.is_private()
                || address.is_link_local()
                || SHARED.contains(&address)
                || PROTOCOLS.contains(&address))
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address that they hold.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            [first, ..] => first & 0xe000 == 0x2000,
        },
    }
}

//! Which address a server is bound to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ancho_policy::{Network, Protocol};

/// The address to bind when the sandbox asks for `address`, or `None` if it may not. A
/// wildcard narrows to what is granted; an IPv6 one narrows to IPv4 if `is_dual_stack`.
pub fn listening_address(
    policy: &Network,
    protocol: Protocol,
    address: SocketAddr,
    is_dual_stack: bool,
) -> Option<IpAddr> {
    let asked = address.ip().to_canonical();
    let grants = policy
        .listen
        .iter()
        .filter(|listen| listen.protocol == protocol && listen.ports.contains(address.port()));
    // `None` stands for loopback.
    let mut granted: Vec<Option<IpAddr>> = grants.map(|listen| listen.address).collect();
    if policy.loopback {
        granted.push(None);
    }
    let covers = |grant: &Option<IpAddr>| match grant {
        None => asked.is_loopback(),
        Some(given) => given.is_unspecified() || *given == asked,
    };
    if granted.iter().any(covers) {
        return Some(asked);
    }
    let takes_v4 = asked.is_ipv4() || is_dual_stack;
    let loopback = if takes_v4 {
        IpAddr::from(Ipv4Addr::LOCALHOST)
    } else {
        IpAddr::from(Ipv6Addr::LOCALHOST)
    };
    let fits = |given: &IpAddr| {
        if given.is_ipv4() {
            takes_v4
        } else {
            asked.is_ipv6()
        }
    };
    let mut narrower = granted.iter().map(|grant| grant.unwrap_or(loopback));
    narrower.find(fits).filter(|_| asked.is_unspecified())
}

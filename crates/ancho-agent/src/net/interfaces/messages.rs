//! The two dumps of rtnetlink(7) that list interfaces and addresses.

use std::net::IpAddr;

use ancho_sys::Errno;

use super::Interface;
use crate::Result;
use crate::net::address::field;

const HEADER: usize = size_of::<libc::nlmsghdr>();
/// The most that glibc and Go receive at once.
const LONGEST_PACKET: usize = 4096;

/// All that is read of what the sandbox sends.
#[derive(Clone, Copy)]
pub(super) struct Request {
    kind: u16,
    flags: u16,
    sequence: u32,
    family: i32,
}

impl Request {
    /// A header, and the first byte of a body.
    pub(super) const SIZE: usize = HEADER + 1;

    pub(super) const fn dump(kind: u16, sequence: u32) -> Request {
        Request {
            kind,
            flags: (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16,
            sequence,
            family: libc::AF_UNSPEC,
        }
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Request> {
        Ok(Request {
            kind: u16::from_ne_bytes(field(bytes, 4)?),
            flags: u16::from_ne_bytes(field(bytes, 6)?),
            sequence: u32::from_ne_bytes(field(bytes, 8)?),
            family: bytes.get(HEADER).copied().unwrap_or_default().into(),
        })
    }

    /// The packets that answer this, for the socket whose port is `port`.
    pub(super) fn answer(self, port: u32, interfaces: &[Interface]) -> Vec<Vec<u8>> {
        let is_dump = self.flags & libc::NLM_F_DUMP as u16 != 0;
        let (kind, bodies) = match self.kind {
            libc::RTM_GETLINK if is_dump => {
                (libc::RTM_NEWLINK, interfaces.iter().map(link).collect())
            }
            libc::RTM_GETADDR if is_dump => (libc::RTM_NEWADDR, self.addresses(interfaces)),
            _ => return vec![self.refusal(port)],
        };
        let part = |kind, body: &[u8]| self.message(port, kind, libc::NLM_F_MULTI as u16, body);
        let messages = bodies.iter().map(|body| part(kind, body));
        let mut packets: Vec<Vec<u8>> = Vec::new();
        for message in messages.chain([part(libc::NLMSG_DONE as u16, &[0; 4])]) {
            match packets.last_mut() {
                Some(last) if last.len() + message.len() <= LONGEST_PACKET => last.extend(message),
                _ => packets.push(message),
            }
        }
        packets
    }

    fn addresses(self, interfaces: &[Interface]) -> Vec<Vec<u8>> {
        let mut bodies = Vec::new();
        for interface in interfaces {
            let all = interface.addresses.iter();
            bodies.extend(all.map(|&(ip, prefix)| address(interface, ip, prefix)));
        }
        bodies.retain(|body| [libc::AF_UNSPEC, body[0].into()].contains(&self.family));
        bodies
    }

    /// A `struct nlmsgerr`.
    fn refusal(self, port: u32) -> Vec<u8> {
        let error = (-Errno::OPNOTSUPP.raw_os_error()).to_ne_bytes();
        let body = [&error[..], &self.message(port, self.kind, self.flags, &[])].concat();
        self.message(port, libc::NLMSG_ERROR as u16, 0, &body)
    }

    fn message(self, port: u32, kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
        [
            &((HEADER + body.len()) as u32).to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &self.sequence.to_ne_bytes(),
            &port.to_ne_bytes(),
            body,
        ]
        .concat()
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (4 + value.len()) as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn name(kind: u16, interface: &Interface) -> Vec<u8> {
    attribute(kind, &[interface.name.as_bytes(), &[0]].concat())
}

/// A `struct ifinfomsg` and its attributes.
fn link(interface: &Interface) -> Vec<u8> {
    [
        &[0, 0][..],
        &interface.hardware().to_ne_bytes(),
        &interface.index.to_ne_bytes(),
        &interface.flags().to_ne_bytes(),
        &[0; 4],
        &name(libc::IFLA_IFNAME, interface),
        &attribute(libc::IFLA_MTU, &interface.mtu().to_ne_bytes()),
        &attribute(libc::IFLA_TXQLEN, &[0; 4]),
        &attribute(libc::IFLA_ADDRESS, &[0; 6]),
    ]
    .concat()
}

/// A `struct ifaddrmsg` and its attributes.
fn address(interface: &Interface, ip: IpAddr, prefix: u8) -> Vec<u8> {
    let (family, local, label) = match ip {
        IpAddr::V4(ip) => {
            let label = name(libc::IFA_LABEL, interface);
            (libc::AF_INET, ip.octets().to_vec(), label)
        }
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec(), Vec::new()),
    };
    // Under `AI_ADDRCONFIG` glibc resolves no name in a family that has only loopback, and it goes
    // by the peer's address. The host has more than is shown, so loopback's peer is the wildcard.
    let (scope, peer) = match ip.is_loopback() {
        true => (libc::RT_SCOPE_HOST, vec![0; local.len()]),
        false => (libc::RT_SCOPE_UNIVERSE, local.clone()),
    };
    [
        &[family as u8, prefix, libc::IFA_F_PERMANENT as u8, scope][..],
        &interface.index.to_ne_bytes(),
        &attribute(libc::IFA_ADDRESS, &peer),
        &attribute(libc::IFA_LOCAL, &local),
        &label,
    ]
    .concat()
}

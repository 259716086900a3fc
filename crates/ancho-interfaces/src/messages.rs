//! The requests of rtnetlink(7) that list interfaces and addresses, framed as netlink(7) says.

use std::net::IpAddr;

use ancho_sys::Errno;

use crate::Result;
use crate::list::Interface;

const HEADER: usize = size_of::<libc::nlmsghdr>();
/// The most that glibc and Go receive at once.
const LONGEST_PACKET: usize = 4096;
/// The size of a `struct ifinfomsg`.
const LINK_HEADER: usize = 16;
/// The kernel's `RTM_MAX`.
const LAST_KIND: u16 = 123;

/// The socket that answers are for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    pub(crate) port: u32,
    /// Whether an error repeats only the header of its request.
    pub(crate) caps_errors: bool,
}

/// One message from the sandbox.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    kind: u16,
    flags: u16,
    sequence: u32,
    sender: u32,
    body: &'a [u8],
}

impl<'a> Request<'a> {
    pub(crate) const fn dump(kind: u16, sequence: u32) -> Request<'a> {
        Request {
            kind,
            flags: (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16,
            sequence,
            sender: 0,
            body: &[libc::AF_UNSPEC as u8],
        }
    }

    /// The messages of `packet`, up to the first whose length is wrong.
    pub(crate) fn all_in(mut packet: &'a [u8]) -> impl Iterator<Item = Request<'a>> {
        std::iter::from_fn(move || {
            let word = |start| field(packet, start).map(u32::from_ne_bytes).ok();
            let half = |start| field(packet, start).map(u16::from_ne_bytes).ok();
            let length = word(0)? as usize;
            let request = Request {
                kind: half(4)?,
                flags: half(6)?,
                sequence: word(8)?,
                sender: word(12)?,
                body: packet.get(HEADER..length)?,
            };
            packet = packet.get(length.next_multiple_of(4)..).unwrap_or_default();
            Some(request)
        })
    }

    fn has(self, flags: i32) -> bool {
        self.flags & flags as u16 != 0
    }

    /// The packets that answer this.
    pub(crate) fn answer(self, client: Client, interfaces: &[Interface]) -> Vec<Vec<u8>> {
        let is_dump = self.has(libc::NLM_F_DUMP);
        let reply = match self.kind {
            _ if !self.has(libc::NLM_F_REQUEST) => Ok(None),
            ..libc::RTM_NEWLINK => Ok(None),
            kind if kind > LAST_KIND => Err(Errno::OPNOTSUPP),
            _ if self.body.is_empty() => Ok(None),
            libc::RTM_GETLINK if is_dump => {
                return self.listing(client, libc::RTM_NEWLINK, interfaces.iter().map(link));
            }
            libc::RTM_GETADDR if is_dump => {
                return self.listing(client, libc::RTM_NEWADDR, self.addresses(interfaces));
            }
            libc::RTM_GETLINK => self.one_link(interfaces).map(Some),
            // The kinds come in fours: new, delete, get and set.
            kind if kind % 4 != libc::RTM_GETLINK % 4 => Err(Errno::PERM),
            _ => Err(Errno::OPNOTSUPP),
        };
        let (body, error) = match reply {
            Ok(body) => (body, None),
            Err(errno) => (None, Some(errno)),
        };
        let reply = body.map(|body| self.message(client.port, libc::RTM_NEWLINK, 0, &body));
        let is_acknowledged = error.is_some() || self.has(libc::NLM_F_ACK);
        let outcome = is_acknowledged.then(|| self.outcome(client, error));
        reply.into_iter().chain(outcome).collect()
    }

    /// A message of many parts, in as few packets as will do.
    fn listing(
        self,
        client: Client,
        kind: u16,
        bodies: impl Iterator<Item = Vec<u8>>,
    ) -> Vec<Vec<u8>> {
        let part =
            |kind, body: &[u8]| self.message(client.port, kind, libc::NLM_F_MULTI as u16, body);
        let messages = bodies.map(|body| part(kind, &body));
        let mut packets: Vec<Vec<u8>> = Vec::new();
        for message in messages.chain([part(libc::NLMSG_DONE as u16, &[0; 4])]) {
            match packets.last_mut() {
                Some(last) if last.len() + message.len() <= LONGEST_PACKET => last.extend(message),
                _ => packets.push(message),
            }
        }
        packets
    }

    fn addresses(self, interfaces: &[Interface]) -> impl Iterator<Item = Vec<u8>> {
        let family = self.body[0];
        let all = interfaces.iter().flat_map(|interface| {
            let addresses = interface.addresses.iter();
            addresses.map(move |&(ip, prefix)| address(interface, ip, prefix))
        });
        all.filter(move |body| [libc::AF_UNSPEC as u8, body[0]].contains(&family))
    }

    /// The interface that this names by its index, or else by its name.
    fn one_link(self, interfaces: &[Interface]) -> Result<Vec<u8>> {
        let attributes = self.body.get(LINK_HEADER..).ok_or(Errno::INVAL)?;
        let mut interfaces = interfaces.iter();
        let found = match i32::from_ne_bytes(field(self.body, 4)?) {
            index @ 1.. => interfaces.find(|it| it.index == index as u32),
            _ => {
                let value = value_of(libc::IFLA_IFNAME, attributes).ok_or(Errno::INVAL)?;
                let name = value.split(|byte| *byte == 0).next();
                interfaces.find(|it| Some(it.name.as_bytes()) == name)
            }
        };
        found.map(link).ok_or(Errno::NODEV)
    }

    /// A `struct nlmsgerr`, which with no error is an acknowledgement.
    fn outcome(self, client: Client, error: Option<Errno>) -> Vec<u8> {
        let mut repeated = self.message(self.sender, self.kind, self.flags, self.body);
        let (flags, length) = if error.is_none() || client.caps_errors {
            (libc::NLM_F_CAPPED as u16, HEADER)
        } else {
            (0, repeated.len().next_multiple_of(4))
        };
        repeated.resize(length, 0);
        let code = -error.map_or(0, Errno::raw_os_error);
        let body = [&code.to_ne_bytes()[..], &repeated].concat();
        self.message(client.port, libc::NLMSG_ERROR as u16, flags, &body)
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

/// The `N` bytes at `start`.
pub(crate) fn field<const N: usize>(bytes: &[u8], start: usize) -> Result<[u8; N]> {
    let field = bytes.get(start..).and_then(<[u8]>::first_chunk);
    field.copied().ok_or(Errno::INVAL)
}

/// The value of the first attribute of this kind.
fn value_of(kind: u16, mut attributes: &[u8]) -> Option<&[u8]> {
    loop {
        let half = |start| field(attributes, start).map(u16::from_ne_bytes).ok();
        let length = usize::from(half(0)?);
        let value = attributes.get(4..length)?;
        if half(2)? == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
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
    let (scope, peer) = if ip.is_loopback() {
        (libc::RT_SCOPE_HOST, vec![0; local.len()])
    } else {
        (libc::RT_SCOPE_UNIVERSE, local.clone())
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

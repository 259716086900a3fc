//! The parts of a network grant: protocol, host and ports.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

/// Why the text of a network grant cannot be read, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AddressError(pub(crate) String);

pub(crate) fn invalid<T>(message: impl Into<String>) -> Result<T, AddressError> {
    Err(AddressError(message.into()))
}

/// A transport protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    /// TCP, which a grant means unless it says otherwise.
    Tcp,
    /// UDP.
    Udp,
}

impl Protocol {
    /// Takes `udp:` or `tcp:` off the front of a grant.
    pub(crate) fn split(text: &str) -> (Protocol, &str) {
        match text.split_once(':') {
            Some((name, rest)) if name.eq_ignore_ascii_case("udp") => (Protocol::Udp, rest),
            Some((name, rest)) if name.eq_ignore_ascii_case("tcp") => (Protocol::Tcp, rest),
            _ => (Protocol::Tcp, text),
        }
    }

    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Protocol::Tcp => "",
            Protocol::Udp => "udp:",
        }
    }
}

/// A range of ports: `443`, `8000-8010` or `*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ports {
    /// The lowest.
    pub first: u16,
    /// The highest.
    pub last: u16,
}

impl Ports {
    /// Every port.
    pub const ANY: Ports = Ports {
        first: 0,
        last: u16::MAX,
    };

    /// Whether `port` is in the range.
    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }
}

impl From<u16> for Ports {
    fn from(port: u16) -> Ports {
        Ports {
            first: port,
            last: port,
        }
    }
}

impl FromStr for Ports {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Ports, AddressError> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            _ if text == "*" => Ok(Ports::ANY),
            (Ok(first), Ok(last)) if first <= last => Ok(Ports { first, last }),
            _ => invalid(format!(
                "{text:?} is not a port; write a number up to 65535, a range such as 8000-8010, or *"
            )),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Ports::ANY => f.write_str("*"),
            Ports { first, last } if first == last => write!(f, "{first}"),
            Ports { first, last } => write!(f, "{first}-{last}"),
        }
    }
}

/// The hosts that a grant names. Names are in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Host {
    /// Every name and address.
    Any,
    /// One name.
    Name(String),
    /// Every name beneath a domain, at any depth, but not the domain itself.
    Subdomains(String),
    /// One address, or a block of them.
    Addresses(IpNet),
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Host {
        Host::Addresses(address.to_canonical().into())
    }
}

impl FromStr for Host {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Host, AddressError> {
        let bare = text.replace(['[', ']'], "");
        if bare.contains(':') && !text.starts_with('[') {
            return invalid(
                "write an IPv6 address in brackets and then the port, such as [::1]:443",
            );
        }
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(address.into());
        }
        if let Ok(block) = bare.parse::<IpNet>() {
            // Addresses are compared as IPv4 if they are IPv4-mapped, so their blocks must be.
            let length = block.prefix_len().checked_sub(96);
            let mapped = length.filter(|_| block.addr().to_canonical().is_ipv4());
            let mapped =
                mapped.and_then(|length| IpNet::new(block.addr().to_canonical(), length).ok());
            return Ok(Host::Addresses(mapped.unwrap_or(block).trunc()));
        }
        match text.strip_prefix("*.") {
            _ if text == "*" => Ok(Host::Any),
            Some(domain) => name(domain).map(Host::Subdomains),
            None => name(text).map(Host::Name),
        }
    }
}

fn name(text: &str) -> Result<String, AddressError> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..64).contains(&label.len()) && label.bytes().all(is_plain)
    };
    let ends_in_number = name
        .rsplit('.')
        .next()
        .is_some_and(|last| last.parse::<u64>().is_ok());
    if !name.is_ascii() {
        invalid(format!(
            "{text:?} is not ASCII; write an international name in its xn-- form"
        ))
    } else if name.len() > 253 || ends_in_number || !name.split('.').all(is_label) {
        invalid(format!(
            "{text:?} is not a host; write example.org, *.example.org, 192.0.2.1, 10.0.0.0/8, [::1] or *"
        ))
    } else {
        Ok(name)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Host::Any => f.write_str("*"),
            Host::Name(name) => f.write_str(name),
            Host::Subdomains(domain) => write!(f, "*.{domain}"),
            Host::Addresses(block) => {
                match block.addr() {
                    IpAddr::V4(address) => write!(f, "{address}")?,
                    IpAddr::V6(address) => write!(f, "[{address}]")?,
                }
                match block.prefix_len() {
                    length if length == block.max_prefix_len() => Ok(()),
                    length => write!(f, "/{length}"),
                }
            }
        }
    }
}

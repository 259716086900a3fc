//! The values of `--connect`, `--listen` and `--socks`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use crate::address::{AddressError, Host, Ports, Protocol, invalid};

/// What a sandbox may connect or send to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Target {
    /// `[udp:]HOST:PORT`, or the host and port of a URL.
    Internet {
        /// TCP or UDP.
        protocol: Protocol,
        /// The names or addresses.
        host: Host,
        /// The ports.
        ports: Ports,
    },
    /// `unix:PATH`, a Unix socket of any type.
    Unix(PathBuf),
    /// `unix:@NAME`, an abstract Unix socket.
    Abstract(Vec<u8>),
}

fn host_and_ports(text: &str) -> Result<(Host, Ports), AddressError> {
    if text.contains("//") {
        return invalid("write a host and a port, not a URL, such as example.org:443");
    }
    match text
        .rsplit_once(':')
        .filter(|(_, ports)| !ports.contains(']'))
    {
        Some((host, ports)) => Ok((host.parse()?, ports.parse()?)),
        None if text == "*" => Ok((Host::Any, Ports::ANY)),
        None if text.starts_with(['/', '.', '@']) => {
            invalid(format!("write a Unix socket as unix:{text}"))
        }
        None if text.parse::<Ports>().is_ok() => {
            invalid(format!("the host is missing; write localhost:{text}, say"))
        }
        None => {
            let host: Host = text.parse()?;
            invalid(format!(
                "the port is missing; write {host}:443, say, or {host}:* for any"
            ))
        }
    }
}

/// The one address that `host` stands for.
fn single(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Addresses(block) if block.prefix_len() == block.max_prefix_len() => {
            Some(block.addr())
        }
        _ => None,
    }
}

impl FromStr for Target {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Target, AddressError> {
        match text.trim_start().strip_prefix("unix:") {
            Some("" | "@") => invalid("write unix:PATH, or unix:@NAME for an abstract socket"),
            Some(path) => Ok(match path.strip_prefix('@') {
                Some(name) => Target::Abstract(name.into()),
                None => Target::Unix(path.into()),
            }),
            None => {
                let text = match text.trim().split_once("://") {
                    Some((scheme, rest)) => crate::url::host_and_port(scheme, rest)?,
                    None => text.trim().to_owned(),
                };
                let (protocol, rest) = Protocol::split(&text);
                let (host, ports) = host_and_ports(rest)?;
                Ok(Target::Internet {
                    protocol,
                    host,
                    ports,
                })
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Internet {
                protocol,
                host,
                ports,
            } => write!(f, "{}{host}:{ports}", protocol.prefix()),
            Target::Unix(path) => write!(f, "unix:{}", path.display()),
            Target::Abstract(name) => write!(f, "unix:@{}", String::from_utf8_lossy(name)),
        }
    }
}

/// Where a sandbox may be reached: `[udp:][ADDR:]PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Listen {
    /// TCP or UDP.
    pub protocol: Protocol,
    /// The local address, or `None` for loopback. `0.0.0.0` and `::` both mean every address.
    pub address: Option<IpAddr>,
    /// The ports.
    pub ports: Ports,
}

impl Listen {
    /// The grant that allows binding exactly `address`.
    pub fn at(protocol: Protocol, address: SocketAddr) -> Listen {
        Listen {
            protocol,
            address: Some(address.ip().to_canonical()).filter(|address| !address.is_loopback()),
            ports: address.port().into(),
        }
    }
}

impl FromStr for Listen {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Listen, AddressError> {
        let (protocol, rest) = Protocol::split(text.trim());
        let (address, ports) = if rest.contains(':') {
            match host_and_ports(rest)? {
                (Host::Any, ports) => (Some(IpAddr::from([0; 4])), ports),
                (Host::Name(name), ports) if name == "localhost" => (None, ports),
                (host, ports) if single(&host).is_some() => (single(&host), ports),
                (host, _) => {
                    return invalid(format!(
                        "{host} is not one address; write 8080, 192.0.2.1:8080 or *:8080"
                    ));
                }
            }
        } else {
            (None, rest.parse()?)
        };
        Ok(Listen {
            protocol,
            address,
            ports,
        })
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.protocol.prefix())?;
        match self.address {
            Some(address) => write!(f, "{}:{}", Host::from(address), self.ports),
            None => write!(f, "{}", self.ports),
        }
    }
}

/// A SOCKS5 server: `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Proxy {
    /// Its name or address, without brackets.
    pub host: String,
    /// Its port.
    pub port: u16,
}

impl FromStr for Proxy {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Proxy, AddressError> {
        let (host, ports) = host_and_ports(text.trim())?;
        let name = match host {
            Host::Name(name) => Some(name),
            host => single(&host).map(|address| address.to_string()),
        };
        match name.filter(|_| ports.first == ports.last) {
            Some(host) => Ok(Proxy {
                host,
                port: ports.first,
            }),
            None => invalid("write one host and one port, such as 127.0.0.1:1080"),
        }
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

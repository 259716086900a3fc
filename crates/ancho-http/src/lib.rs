//! The values of `--http` and `--secret`, and of the variables that name an upstream proxy.
//!
//! This crate says what is allowed and enforces nothing. `ancho-proxy` does that.
//!
//! ```
//! let mut network = ancho_policy::Network::default();
//! let rule: ancho_http::Rule = "GET,HEAD https://example.org/docs/**".parse()?;
//! rule.add_to(&mut network);
//! assert_eq!(network.connect[0].to_string(), "example.org:443");
//! # Ok::<(), ancho_http::SyntaxError>(())
//! ```

#[cfg(fuzzing)]
pub mod fuzzing;
mod path;
mod rule;
mod secret;
#[doc(hidden)]
pub mod upstream;

use std::fmt;
use std::net::IpAddr;

use ancho_policy::{AddressError, Host, Matches, Ports};

#[doc(hidden)]
pub use crate::rule::Request;
pub use crate::rule::Rule;
pub use crate::secret::Usage;

/// Why a value cannot be read, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError(String);

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for SyntaxError {}

impl From<AddressError> for SyntaxError {
    fn from(error: AddressError) -> SyntaxError {
        SyntaxError(error.to_string())
    }
}

fn invalid<T>(message: impl Into<String>) -> Result<T, SyntaxError> {
    Err(SyntaxError(message.into()))
}

/// What a client calls a server, in its TLS hello or its `Host` header.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[doc(hidden)]
pub enum Site {
    /// In lower case, with no final dot.
    Name(String),
    Address(IpAddr),
}

impl Site {
    /// Reads one name or address, with no port. An IPv6 address is in brackets.
    pub fn parse(text: &str) -> Option<Site> {
        match text.parse().ok()? {
            Host::Name(name) => Some(Site::Name(name)),
            Host::Addresses(block) if !text.contains('/') => Some(Site::Address(block.addr())),
            _ => None,
        }
    }

    pub fn host(&self) -> Host {
        match self {
            Site::Name(name) => Host::Name(name.clone()),
            Site::Address(address) => Host::from(*address),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host().fmt(f)
    }
}

/// The servers that a rule or a secret is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Servers {
    pub host: Host,
    pub ports: Ports,
}

impl Servers {
    /// Reads `HOST[:PORTS]`.
    fn parse(text: &str, usual: Ports) -> Result<Servers, SyntaxError> {
        let (host, ports) = match text.rsplit_once(':') {
            Some((host, ports)) if !ports.contains(']') => (host, ports.parse()?),
            _ => (text, usual),
        };
        let host = host.parse()?;
        Ok(Servers { host, ports })
    }

    pub fn include(&self, site: &Site, port: u16) -> bool {
        let has_host = match site {
            Site::Name(name) => self.host.matches_name(name),
            Site::Address(address) => self.host.matches_address(*address),
        };
        has_host && self.ports.contains(port)
    }

    /// Prints them, without the ports if those are the `usual` ones.
    fn text(&self, usual: Ports) -> String {
        if self.ports == usual {
            return self.host.to_string();
        }
        format!("{}:{}", self.host, self.ports)
    }
}

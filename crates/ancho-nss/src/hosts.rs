//! From a host's name to its addresses.

use std::fmt;
use std::net::IpAddr;

use dns_lookup::{AddrInfoHints, LookupErrorKind};

use crate::switch::{ask_host, keep_modules_out};

/// Why a name has no address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupError {
    /// There is no such name.
    NotFound,
    /// No name server could answer. It may work later.
    Unavailable,
}

impl fmt::Display for LookupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            LookupError::NotFound => "no such name",
            LookupError::Unavailable => "the name server has failed",
        })
    }
}

impl std::error::Error for LookupError {}

/// The addresses of `name`, best first, as `getaddrinfo` would give them to a program of this
/// machine. A final dot keeps the search domains off.
pub fn addresses(name: &str) -> Result<Vec<IpAddr>, LookupError> {
    if let Ok(address) = name.parse() {
        return Ok(vec![address]);
    } else if name.starts_with('-') {
        return Err(LookupError::NotFound);
    }
    let Some(printed) = ask_host("hosts", "ahosts", &[name.to_owned()]) else {
        return ask_library(name);
    };
    let mut found = Vec::new();
    for line in printed.lines() {
        let address = line
            .split_whitespace()
            .next()
            .and_then(|it| it.parse().ok());
        found.extend(address.filter(|address| !found.contains(address)));
    }
    if found.is_empty() {
        // `getent` does not say why it has found nothing.
        return Err(ask_library(name).err().unwrap_or(LookupError::NotFound));
    }
    Ok(found)
}

fn ask_library(name: &str) -> Result<Vec<IpAddr>, LookupError> {
    keep_modules_out();
    let hints = AddrInfoHints {
        socktype: libc::SOCK_STREAM,
        ..AddrInfoHints::default()
    };
    match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(found) => Ok(found.flatten().map(|it| it.sockaddr.ip()).collect()),
        Err(error) => Err(match error.kind() {
            LookupErrorKind::NoName | LookupErrorKind::NoData => LookupError::NotFound,
            _ => LookupError::Unavailable,
        }),
    }
}

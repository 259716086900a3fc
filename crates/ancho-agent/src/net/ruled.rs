//! An address as a rule sees it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ancho_policy::Target;
use ancho_sys::Sysno;

use super::address::Address;
use super::socket::Socket;
use crate::call::Call;
use crate::files::Object;

impl Call<'_> {
    /// `file` is the socket's file, if `address` leads to one.
    pub(super) fn described(
        &self,
        socket: &Socket,
        address: &Address,
        file: Option<&Object>,
    ) -> Option<Target> {
        match (address, file) {
            (_, Some(file)) => Some(Target::Unix(file.path.clone())),
            (Address::Abstract(name), None) => Some(Target::Abstract(name.clone())),
            (Address::Internet(address), None) => {
                // To all but `bind`, a wildcard is this machine.
                let host = match address.ip().to_canonical() {
                    host if !host.is_unspecified() || self.number == Sysno::bind => host,
                    IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                    IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
                };
                Some(Target::Internet {
                    protocol: socket.protocol().ok()?,
                    host: host.into(),
                    ports: address.port().into(),
                })
            }
            (
                Address::Unspecified
                | Address::Unnamed
                | Address::Path(_)
                | Address::Netlink { .. },
                None,
            ) => None,
        }
    }
}

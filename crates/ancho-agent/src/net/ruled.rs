//! An address as a rule sees it.

use std::net::SocketAddr;

use ancho_policy::{Protocol, Target};
use ancho_sys::Sysno;

use super::address::{Address, canonical, destination};
use super::socket::Socket;
use crate::call::Call;
use crate::files::Object;

/// One port of one host.
pub(super) fn single(protocol: Protocol, address: SocketAddr) -> Target {
    Target::Internet {
        protocol,
        host: address.ip().into(),
        ports: address.port().into(),
    }
}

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
                let address = match self.number {
                    Sysno::bind => canonical(*address),
                    _ => destination(*address),
                };
                Some(single(socket.protocol().ok()?, address))
            }
            (_, None) => None,
        }
    }
}

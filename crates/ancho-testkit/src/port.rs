//! Ports for servers that a test starts later.

use std::fs;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// These lie below the default `ip_local_port_range`. A port within it could be given to any
/// `connect`, or `bind` of port 0, before the server has bound it.
const PORTS: Range<u16> = 20000..32000;

/// An unused port, and a socket whose abstract name keeps other tests from choosing it.
pub(crate) fn reserve() -> (u16, UnixDatagram) {
    for port in PORTS {
        let name = SocketAddr::from_abstract_name(format!("ancho-test-port-{port}")).unwrap();
        if let Ok(reservation) = UnixDatagram::bind_addr(&name)
            && !is_in_use(port)
        {
            return (port, reservation);
        }
    }
    panic!("every port in {PORTS:?} is in use");
}

/// Unlike a trial `bind`, this leaves no socket for another thread's child to inherit. Connections
/// in `TIME_WAIT` count too.
fn is_in_use(port: u16) -> bool {
    ["tcp", "tcp6", "udp", "udp6"].iter().any(|table| {
        let sockets = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        sockets.contains(&format!(":{port:04X} "))
    })
}

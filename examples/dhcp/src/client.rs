//! The protocol and all of its parsing. It runs in the compartment alone.

use std::cell::RefCell;
use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::BorrowedFd;

use ancho_cap::Rights;
use ancho_cap::compartment::{Context, Options};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::dhcpv4::{self, Event};
use smoltcp::time::Instant;
use smoltcp::wire::{DhcpRepr, EthernetAddress};

use crate::device::{Device, LONGEST_FRAME};
use crate::lease::Lease;

/// How long smoltcp keeps a lease that names no time.
const USUAL_SECONDS: u32 = 120;

ancho_cap::compartment! {
    /// Takes the hardware address, and answers when a lease is got, renewed or lost.
    pub static CLIENT: fn([u8; 6]) -> Result<Option<Lease>, String> = serve
}

pub fn grant(socket: BorrowedFd<'_>) -> Options<'_> {
    Options::new().descriptor("link", socket, Rights::READ | Rights::WRITE | Rights::EVENT)
}

fn serve(hardware: [u8; 6], context: &mut Context) -> Result<Option<Lease>, String> {
    thread_local!(static STATE: RefCell<Option<Client>> = const { RefCell::new(None) });
    STATE.with_borrow_mut(|state| {
        if let Some(socket) = context.take("link") {
            *state = Some(Client::new(Device(socket.into()), hardware));
        }
        let client = state.as_mut().ok_or("the socket is missing")?;
        client.next_change().map_err(|error| error.to_string())
    })
}

struct Client {
    device: Device,
    interface: Interface,
    sockets: SocketSet<'static>,
    dhcp: SocketHandle,
    started: std::time::Instant,
}

impl Client {
    fn new(mut device: Device, hardware: [u8; 6]) -> Client {
        let mut config = Config::new(EthernetAddress(hardware).into());
        config.random_seed = RandomState::new().hash_one(hardware);
        let mut dhcp = dhcpv4::Socket::new();
        dhcp.set_receive_packet_buffer(vec![0; LONGEST_FRAME].leak());
        let mut sockets = SocketSet::new(Vec::new());
        Client {
            interface: Interface::new(config, &mut device, Instant::ZERO),
            device,
            dhcp: sockets.add(dhcp),
            sockets,
            started: std::time::Instant::now(),
        }
    }

    fn next_change(&mut self) -> Result<Option<Lease>, Box<dyn Error>> {
        loop {
            let now = Instant::ZERO + self.started.elapsed().into();
            self.interface
                .poll(now, &mut self.device, &mut self.sockets);
            match self.sockets.get_mut::<dhcpv4::Socket>(self.dhcp).poll() {
                Some(Event::Configured(config)) => {
                    return adopt(&mut self.interface, &config).map(Some);
                }
                Some(Event::Deconfigured) => {
                    self.interface
                        .update_ip_addrs(|addresses| addresses.clear());
                    return Ok(None);
                }
                None => {
                    let delay = self.interface.poll_delay(now, &self.sockets);
                    self.device.wait(delay.map(Into::into))?;
                }
            }
        }
    }
}

/// Tells smoltcp its address and router, which it needs to renew, and describes the lease.
fn adopt(interface: &mut Interface, config: &dhcpv4::Config<'_>) -> Result<Lease, Box<dyn Error>> {
    interface
        .update_ip_addrs(|addresses| *addresses = [config.address.into()].into_iter().collect());
    if let Some(router) = config.router {
        interface.routes_mut().add_default_ipv4_route(router)?;
    }
    let reply = config
        .packet
        .as_ref()
        .and_then(|packet| DhcpRepr::parse(packet).ok());
    Ok(Lease {
        address: config.address.address(),
        prefix: config.address.prefix_len(),
        router: config.router,
        name_servers: config.dns_servers.to_vec(),
        seconds: reply
            .and_then(|reply| reply.lease_duration)
            .unwrap_or(USUAL_SECONDS),
    })
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, UdpSocket};
    use std::os::fd::AsFd;
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    ancho_cap::compartment!(static FAULTY: fn(SocketAddr) -> [bool; 4] = overstep);

    fn overstep(other: SocketAddr, context: &mut Context) -> [bool; 4] {
        let socket = UdpSocket::from(context.take("link").unwrap());
        [
            socket.send_to(b"x", other).is_ok(),
            socket.set_broadcast(true).is_ok(),
            std::fs::read_dir("/").is_ok(),
            Command::new("/bin/true").status().is_ok(),
        ]
    }

    #[test]
    fn a_faulty_parser_cannot_redirect_its_socket_or_reach_the_system() {
        for unconfined in [true, false] {
            let [socket, other] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
            other
                .set_read_timeout(Some(Duration::from_millis(200)))
                .unwrap();
            let options = grant(socket.as_fd()).in_process(unconfined);
            let mut parser = FAULTY
                .start(&options.timeout(Duration::from_secs(60)))
                .unwrap();
            assert_eq!(
                parser.call(&other.local_addr().unwrap()).unwrap(),
                [unconfined; 4]
            );
            let effects = [other.recv(&mut [0]).is_ok(), socket.broadcast().unwrap()];
            assert_eq!(effects, [unconfined; 2]);
        }
    }
}

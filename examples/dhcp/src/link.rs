//! Opens the packet socket, which takes privilege.

use std::error::Error;
use std::io::Read;
use std::os::fd::AsRawFd;

use libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
};
use nix::net::if_::InterfaceFlags;
use socket2::{Domain, SockFilter, Socket, Type};

const fn step(code: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> SockFilter {
    SockFilter::new(code as u16, skip_if_true, skip_if_false, value)
}

/// Passes ARP replies, which renewing needs, and UDP for port 68. The parser cannot remove it.
#[rustfmt::skip]
const FILTER: [SockFilter; 14] = [
    step(BPF_LD | BPF_H | BPF_ABS, 12, 0, 0), // the frame's type
    step(BPF_JMP | BPF_JEQ, libc::ETH_P_ARP as u32, 0, 2),
    step(BPF_LD | BPF_H | BPF_ABS, 20, 0, 0), // ARP's operation
    step(BPF_JMP | BPF_JEQ, libc::ARPOP_REPLY as u32, 8, 9),
    step(BPF_JMP | BPF_JEQ, libc::ETH_P_IP as u32, 0, 8),
    step(BPF_LD | BPF_B | BPF_ABS, 23, 0, 0), // the protocol
    step(BPF_JMP | BPF_JEQ, libc::IPPROTO_UDP as u32, 0, 6),
    step(BPF_LD | BPF_H | BPF_ABS, 20, 0, 0), // the fragment's offset
    step(BPF_JMP | BPF_JSET, 0x1fff, 4, 0),
    step(BPF_LDX | BPF_B | BPF_MSH, 14, 0, 0), // the length of the IP header
    step(BPF_LD | BPF_H | BPF_IND, 16, 0, 0), // the destination port
    step(BPF_JMP | BPF_JEQ, 68, 0, 1),
    step(BPF_RET, u32::MAX, 0, 0),
    step(BPF_RET, 0, 0, 0),
];

pub struct Link {
    /// Bound to the interface, filtered and not blocking.
    pub socket: Socket,
    pub hardware: [u8; 6],
}

impl Link {
    pub fn open(interface: &str) -> Result<Link, Box<dyn Error>> {
        let (address, flags) = nix::ifaddrs::getifaddrs()?
            .filter(|entry| entry.interface_name == interface)
            .find_map(|entry| Some((*entry.address?.as_link_addr()?, entry.flags)))
            .ok_or("no such interface\n  help: `ip link` lists them")?;
        let hardware = address
            .addr()
            .filter(|_| address.hatype() == libc::ARPHRD_ETHER);
        let hardware = hardware.ok_or("not an Ethernet or Wi-Fi interface")?;
        if !flags.contains(InterfaceFlags::IFF_UP) {
            return Err(format!("it is down\n  help: run `ip link set {interface} up`").into());
        }
        let every_type = i32::from((libc::ETH_P_ALL as u16).to_be());
        let socket = Socket::new(
            Domain::PACKET,
            Type::RAW.nonblocking(),
            Some(every_type.into()),
        )
        .map_err(|error| {
            format!("cannot open a packet socket: {error}\n  help: run this as root")
        })?;
        socket.attach_filter(&FILTER)?;
        nix::sys::socket::bind(socket.as_raw_fd(), &address)?;
        // What arrived before the filter is not for the parser's eyes.
        while (&socket).read(&mut [0]).is_ok() {}
        Ok(Link { socket, hardware })
    }
}

//! The questions of netdevice(7), which Java and `if_nametoindex` ask in place of netlink's.

use std::net::{IpAddr, Ipv4Addr};

use ancho_agent::Caller;
use ancho_sys::Errno;

use crate::Result;
use crate::list::Interface;
use crate::messages::field;

/// A `struct ifreq` is a name, and then a value.
const NAME: usize = libc::IFNAMSIZ;
const REQUEST: usize = size_of::<libc::ifreq>();

/// The requests that change an interface.
const PRIVILEGED: [u64; 15] = [
    libc::SIOCSIFFLAGS,
    libc::SIOCSIFADDR,
    libc::SIOCDIFADDR,
    libc::SIOCSIFDSTADDR,
    libc::SIOCSIFBRDADDR,
    libc::SIOCSIFNETMASK,
    libc::SIOCSIFMETRIC,
    libc::SIOCSIFMTU,
    libc::SIOCSIFHWADDR,
    libc::SIOCSIFHWBROADCAST,
    libc::SIOCSIFMAP,
    libc::SIOCADDMULTI,
    libc::SIOCDELMULTI,
    libc::SIOCSIFTXQLEN,
    libc::SIOCSIFNAME,
];

/// Any socket `ioctl`. It is answered from the list, and never passed on.
pub(crate) fn answer(caller: &Caller, interfaces: &[Interface]) -> Result<()> {
    let value: fn(&Interface) -> Option<Vec<u8>> = match caller.flags(1).into() {
        libc::SIOCGIFCONF => return list(caller, interfaces),
        libc::SIOCGIFNAME => return name_by_index(caller, interfaces),
        libc::SIOCGIFINDEX => |it| Some(it.index.to_ne_bytes().into()),
        libc::SIOCGIFFLAGS => |it| Some((it.flags() as u16).to_ne_bytes().into()),
        libc::SIOCGIFMTU => |it| Some(it.mtu().to_ne_bytes().into()),
        libc::SIOCGIFHWADDR => |it| Some([&it.hardware().to_ne_bytes()[..], &[0; 6]].concat()),
        libc::SIOCGIFADDR | libc::SIOCGIFDSTADDR => {
            |it| ipv4(it).next().map(|(ip, _)| socket_address(ip))
        }
        libc::SIOCGIFNETMASK => |it| ipv4(it).next().map(|(_, mask)| socket_address(mask)),
        libc::SIOCGIFBRDADDR => |it| {
            ipv4(it)
                .next()
                .map(|_| socket_address(Ipv4Addr::UNSPECIFIED))
        },
        libc::SIOCGIFMETRIC | libc::SIOCGIFTXQLEN => |_| Some(vec![0; 4]),
        libc::SIOCGIFMAP => |_| Some(vec![0; REQUEST - NAME]),
        request if PRIVILEGED.contains(&request) => return Err(Errno::PERM),
        _ => return Err(Errno::NOTTY),
    };
    let mut request = [0; REQUEST];
    caller.read_into(caller.args[2], &mut request)?;
    // What follows a colon labels one address.
    let name = request[..NAME - 1]
        .split(|byte| b"\0:".contains(byte))
        .next();
    let interface = interfaces
        .iter()
        .find(|it| Some(it.name.as_bytes()) == name);
    let value = value(interface.ok_or(Errno::NODEV)?).ok_or(Errno::ADDRNOTAVAIL)?;
    caller.write(caller.args[2].wrapping_add(NAME as u64), &value)
}

/// Each IPv4 address, with its mask.
fn ipv4(interface: &Interface) -> impl Iterator<Item = (Ipv4Addr, Ipv4Addr)> {
    let mask = |prefix: u8| !u32::MAX.unbounded_shr(prefix.into());
    let all = interface.addresses.iter();
    all.filter_map(move |address| match *address {
        (IpAddr::V4(ip), prefix) => Some((ip, mask(prefix).into())),
        (IpAddr::V6(_), _) => None,
    })
}

/// A `struct sockaddr_in` with port 0.
fn socket_address(ip: Ipv4Addr) -> Vec<u8> {
    let family = (libc::AF_INET as u16).to_ne_bytes();
    [&family[..], &[0; 2], &ip.octets(), &[0; 8]].concat()
}

fn padded(bytes: &[u8], length: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(length, 0);
    bytes
}

fn name_by_index(caller: &Caller, interfaces: &[Interface]) -> Result<()> {
    let mut request = [0; REQUEST];
    caller.read_into(caller.args[2], &mut request)?;
    let index = u32::from_ne_bytes(field(&request, NAME)?);
    let interface = interfaces.iter().find(|it| it.index == index);
    let name = &interface.ok_or(Errno::NODEV)?.name;
    caller.write(caller.args[2], &padded(name.as_bytes(), NAME))
}

/// Fills a `struct ifconf`, or with no buffer says how large one must be.
fn list(caller: &Caller, interfaces: &[Interface]) -> Result<()> {
    let [room, buffer] = caller.read_words(caller.args[2])?;
    let mut entries = Vec::new();
    for interface in interfaces {
        for (ip, _) in ipv4(interface) {
            entries.extend(padded(interface.name.as_bytes(), NAME));
            entries.extend(padded(&socket_address(ip), REQUEST - NAME));
        }
    }
    if buffer != 0 {
        entries.truncate((room as i32).max(0) as usize / REQUEST * REQUEST);
        caller.write(buffer, &entries)?;
    }
    caller.write(caller.args[2], &(entries.len() as u32).to_ne_bytes())
}

//! The questions of netdevice(7), which Java and `if_nametoindex` ask in place of netlink's.

use std::net::{IpAddr, Ipv4Addr};

use ancho_sys::Errno;

use super::{Interface, shown};
use crate::Result;
use crate::call::{Call, Reply};
use crate::net::address::{Address, field};

/// A `struct ifreq` is a name, and then a value.
const NAME: usize = libc::IFNAMSIZ;
const REQUEST: usize = size_of::<libc::ifreq>();

/// Any socket `ioctl`. It is answered from the list, and never passed on.
pub(crate) fn ask(call: &Call) -> Result<Reply> {
    let value: fn(&Interface) -> Option<Vec<u8>> = match call.flags(1).into() {
        libc::SIOCGIFCONF => return list(call),
        libc::SIOCGIFNAME => return name_by_index(call),
        libc::SIOCGIFINDEX => |it| Some(it.index.to_ne_bytes().into()),
        libc::SIOCGIFFLAGS => |it| Some((it.flags() as u16).to_ne_bytes().into()),
        libc::SIOCGIFMTU => |it| Some(it.mtu().to_ne_bytes().into()),
        libc::SIOCGIFHWADDR => |it| Some([&it.hardware().to_ne_bytes()[..], &[0; 6]].concat()),
        libc::SIOCGIFADDR => |it| ipv4(it).next().map(|(ip, _)| socket_address(ip)),
        libc::SIOCGIFNETMASK => |it| ipv4(it).next().map(|(_, mask)| socket_address(mask)),
        _ => return Err(Errno::NOTTY),
    };
    let mut name = [0; NAME];
    call.read_into(call.args[2], &mut name)?;
    let name = name.split(|byte| *byte == 0).next();
    let interface = find(call, |it| Some(it.name.as_bytes()) == name)?;
    let value = value(&interface).ok_or(Errno::ADDRNOTAVAIL)?;
    call.write(call.args[2].wrapping_add(NAME as u64), &value)?;
    Ok(Reply::DONE)
}

fn find(call: &Call, test: impl Fn(&Interface) -> bool) -> Result<Interface> {
    let mut interfaces = shown(call.network())?.into_iter();
    interfaces.find(test).ok_or(Errno::NODEV)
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

fn socket_address(ip: Ipv4Addr) -> Vec<u8> {
    Address::Internet((ip, 0).into()).bytes()
}

fn padded(bytes: &[u8], length: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(length, 0);
    bytes
}

fn name_by_index(call: &Call) -> Result<Reply> {
    let mut request = [0; NAME + 4];
    call.read_into(call.args[2], &mut request)?;
    let index = u32::from_ne_bytes(field(&request, NAME)?);
    let name = find(call, |it| it.index == index)?.name;
    call.write(call.args[2], &padded(name.as_bytes(), NAME))?;
    Ok(Reply::DONE)
}

/// Fills a `struct ifconf`, or with no buffer says how large one must be.
fn list(call: &Call) -> Result<Reply> {
    let [room, buffer] = call.read_words(call.args[2])?;
    let mut entries = Vec::new();
    for interface in shown(call.network())? {
        for (ip, _) in ipv4(&interface) {
            entries.extend(padded(interface.name.as_bytes(), NAME));
            entries.extend(padded(&socket_address(ip), REQUEST - NAME));
        }
    }
    if buffer != 0 {
        entries.truncate((room as i32).max(0) as usize / REQUEST * REQUEST);
        call.write(buffer, &entries)?;
    }
    call.write(call.args[2], &(entries.len() as u32).to_ne_bytes())?;
    Ok(Reply::DONE)
}

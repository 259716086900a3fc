//! `<casper/cap_net.h>`: connecting, binding, and their limits.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};

use ancho_cap::Errno;
use ancho_cap::casper::{Aspect, Item};
use libc::socklen_t;

use super::{Channel, Handle, casper, numbers};
use crate::convert::{Text, boxed, descriptor, given, slice, status};

/// The operation of each `CAPNET_` bit.
const MODES: [&str; 7] = [
    "ADDR2NAME",
    "NAME2ADDR",
    "DEPRECATED_ADDR2NAME",
    "DEPRECATED_NAME2ADDR",
    "CONNECT",
    "BIND",
    "CONNECTDNS",
];

/// `cap_net_limit_t`. An error in building it is kept for `cap_net_limit` to report.
struct NetLimit {
    channel: &'static Channel,
    lists: Result<BTreeMap<Aspect, Vec<Item>>, Errno>,
}

type Building<'a> = Option<&'a mut NetLimit>;

fn add(limit: Building<'_>, aspect: Aspect, items: Result<Vec<Item>, Errno>) -> Building<'_> {
    let limit = limit?;
    match (&mut limit.lists, items) {
        (Ok(lists), Ok(items)) => lists.entry(aspect).or_default().extend(items),
        (lists, Err(errno)) => *lists = Err(errno),
        (Err(_), _) => {}
    }
    Some(limit)
}

/// # Safety
///
/// The address must have that length.
unsafe fn address(start: *const u8, length: socklen_t) -> Result<Vec<Item>, Errno> {
    // SAFETY: the caller vouches for it.
    Ok(vec![Item::Address(
        unsafe { slice(start, length as usize) }?.to_vec(),
    )])
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_connect(
    channel: Handle<'_>,
    socket: c_int,
    address: *const u8,
    length: socklen_t,
) -> c_int {
    status(|| {
        // SAFETY: by the contract the address has that length.
        casper(channel)?.connect(descriptor(socket)?, unsafe {
            slice(address, length as usize)
        }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_bind(
    channel: Handle<'_>,
    socket: c_int,
    address: *const u8,
    length: socklen_t,
) -> c_int {
    status(|| {
        // SAFETY: by the contract the address has that length.
        casper(channel)?.bind(descriptor(socket)?, unsafe {
            slice(address, length as usize)
        }?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cap_net_limit_init(
    channel: Option<&'static Channel>,
    mode: u64,
) -> Option<Box<NetLimit>> {
    let operations = MODES
        .iter()
        .enumerate()
        .filter(|(bit, _)| mode >> bit & 1 != 0);
    let operations = operations
        .map(|(_, name)| Item::Word((*name).into()))
        .collect();
    boxed(|| {
        Ok(NetLimit {
            channel: given(channel)?,
            lists: Ok([(Aspect::Operations, operations)].into()),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cap_net_limit(limit: Option<Box<NetLimit>>) -> c_int {
    status(|| {
        let NetLimit { channel, lists } = *given(limit)?;
        channel.casper.restrict(&Vec::from_iter(lists?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cap_net_free(_limit: Option<Box<NetLimit>>) {}

#[unsafe(no_mangle)]
extern "C" fn cap_net_limit_name2addr(
    limit: Building<'_>,
    host: Text,
    service: Text,
) -> Building<'_> {
    let [host, service] = [host, service].map(|name| name.get().map(CStr::to_owned));
    add(limit, Aspect::Names, Ok(vec![Item::Name(host, service)]))
}

/// Defines functions that add an array, read by `$read`, to one aspect.
macro_rules! adders {
    ($($name:ident($element:ty, $length:ty) => $aspect:ident, $read:ident;)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(limit: Building<'_>, start: *const $element, length: $length) -> Building<'_> {
            // SAFETY: by the contract the array has that length.
            add(limit, Aspect::$aspect, unsafe { $read(start, length) })
        }
    )+};
}

adders! {
    cap_net_limit_name2addr_family(c_int, usize) => NameFamilies, numbers;
    cap_net_limit_addr2name_family(c_int, usize) => AddressFamilies, numbers;
    cap_net_limit_addr2name(u8, socklen_t) => Addresses, address;
    cap_net_limit_connect(u8, socklen_t) => Connect, address;
    cap_net_limit_bind(u8, socklen_t) => Bind, address;
}

//! `<casper/cap_dns.h>`, whose look-ups `<casper/cap_net.h>` shares.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use ancho_cap::Errno;
use ancho_cap::casper::{AddressInfo, Aspect, Hints, Host, Item, LookupError};
use libc::{addrinfo, hostent, socklen_t};

use super::packing::Kept;
use super::{Handle, casper, numbers, words};
use crate::convert::{Out, Text, allocated, fill, given, set_errno, slice, status};

unsafe extern "C" {
    safe fn __h_errno_location() -> *mut c_int;
}

/// The resolver's code, or `otherwise` with `errno` set.
fn code(error: LookupError, otherwise: c_int) -> c_int {
    match error {
        LookupError::Resolver(code) => code,
        LookupError::Service(errno) => {
            set_errno(errno);
            otherwise
        }
    }
}

fn host_entry(family: c_int, find: impl FnOnce() -> Result<Host, LookupError>) -> *mut hostent {
    const NO_RECOVERY: c_int = 3;
    thread_local!(static KEPT: Kept<hostent> = const { Kept::new() });
    match find() {
        Ok(host) => KEPT.with(|kept| {
            kept.keep(|packer| {
                Ok(hostent {
                    h_name: packer.text(&host.name)?,
                    h_aliases: packer.texts(&host.aliases)?,
                    h_addrtype: family,
                    h_length: host.addresses.first().map_or(0, Vec::len) as c_int,
                    h_addr_list: packer.list(host.addresses.iter().map(Vec::as_slice))?,
                })
            })
        }),
        Err(error) => {
            // SAFETY: the location is this thread's own.
            unsafe { *__h_errno_location() = code(error, NO_RECOVERY) };
            null_mut()
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cap_gethostbyname(channel: Handle<'_>, name: Text) -> *mut hostent {
    cap_gethostbyname2(channel, name, libc::AF_INET)
}

#[unsafe(no_mangle)]
extern "C" fn cap_gethostbyname2(channel: Handle<'_>, name: Text, family: c_int) -> *mut hostent {
    host_entry(family, || {
        casper(channel)?.host_by_name(name.required()?, family)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_gethostbyaddr(
    channel: Handle<'_>,
    address: *const u8,
    length: socklen_t,
    family: c_int,
) -> *mut hostent {
    host_entry(family, || {
        // SAFETY: by the contract the address has that length.
        casper(channel)?.host_by_address(unsafe { slice(address, length as usize) }?, family)
    })
}

/// One entry as glibc's `freeaddrinfo` expects it: the address follows it, and the name is apart.
fn prepend(next: *mut addrinfo, info: &AddressInfo) -> Result<*mut addrinfo, Errno> {
    let entry =
        allocated(&[&[0; size_of::<addrinfo>()][..], &info.address].concat())?.cast::<addrinfo>();
    let name = if info.name.is_empty() {
        null_mut()
    } else {
        allocated(info.name.as_bytes_with_nul())?
    };
    let value = addrinfo {
        ai_flags: info.socket.flags,
        ai_family: info.socket.family,
        ai_socktype: info.socket.kind,
        ai_protocol: info.socket.protocol,
        ai_addrlen: info.address.len() as socklen_t,
        ai_addr: entry.wrapping_add(1).cast(),
        ai_canonname: name.cast(),
        ai_next: next,
    };
    // SAFETY: it was allocated above with room for this.
    unsafe { entry.write(value) };
    Ok(entry)
}

#[unsafe(no_mangle)]
extern "C" fn cap_getaddrinfo(
    channel: Handle<'_>,
    host: Text,
    service: Text,
    hints: Option<&addrinfo>,
    result: Out<'_, *mut addrinfo>,
) -> c_int {
    let hints = hints.map(|hints| Hints {
        flags: hints.ai_flags,
        family: hints.ai_family,
        kind: hints.ai_socktype,
        protocol: hints.ai_protocol,
    });
    let find = || {
        let result = given(result)?;
        let found =
            casper(channel)?.addresses(host.get(), service.get(), hints.unwrap_or_default())?;
        result.write(found.iter().try_rfold(null_mut(), prepend)?);
        Ok(0)
    };
    find().unwrap_or_else(|error| code(error, libc::EAI_SYSTEM))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_getnameinfo(
    channel: Handle<'_>,
    address: *const u8,
    length: socklen_t,
    host: *mut c_char,
    host_room: usize,
    service: *mut c_char,
    service_room: usize,
    flags: c_int,
) -> c_int {
    let copy = |name: &CStr, place: *mut c_char, room: usize| {
        if !place.is_null() && room != 0 && name.count_bytes() >= room {
            return Err(LookupError::Resolver(libc::EAI_OVERFLOW));
        }
        // SAFETY: by the contract each buffer is null or has its room.
        unsafe { fill(place.cast(), room, name.to_bytes_with_nul()) };
        Ok(0)
    };
    let find = || {
        // SAFETY: by the contract the address has that length.
        let address = unsafe { slice(address, length as usize) }?;
        let names = casper(channel)?.names(address, !host.is_null() && host_room != 0, flags)?;
        copy(&names.0, host, host_room).and(copy(&names.1, service, service_room))
    };
    find().unwrap_or_else(|error| code(error, libc::EAI_SYSTEM))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_dns_type_limit(
    channel: Handle<'_>,
    types: *const Text,
    count: usize,
) -> c_int {
    let current = |item: Item| match item {
        Item::Word(word) if word == b"NAME" || word == b"NAME2ADDR" => {
            Ok(Item::Word("NAME2ADDR".into()))
        }
        Item::Word(word) if word == b"ADDR" || word == b"ADDR2NAME" => {
            Ok(Item::Word("ADDR2NAME".into()))
        }
        _ => Err(Errno::INVAL),
    };
    status(|| {
        // SAFETY: by the contract.
        let types = unsafe { words(types, count) }?
            .into_iter()
            .map(current)
            .collect::<Result<_, _>>()?;
        casper(channel)?.restrict(&[(Aspect::Operations, types)])
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_dns_family_limit(
    channel: Handle<'_>,
    families: *const c_int,
    count: usize,
) -> c_int {
    status(|| {
        // SAFETY: by the contract.
        let families = unsafe { numbers(families, count) }?;
        casper(channel)?.restrict(&[
            (Aspect::NameFamilies, families.clone()),
            (Aspect::AddressFamilies, families),
        ])
    })
}

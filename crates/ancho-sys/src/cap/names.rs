//! The C library's databases of hosts, users and groups, and its system log.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

unsafe extern "C" {
    fn gethostbyname2(name: *const c_char, family: c_int) -> *mut libc::hostent;
    fn gethostbyaddr(address: *const c_void, length: u32, family: c_int) -> *mut libc::hostent;
    fn __h_errno_location() -> *mut c_int;
}

/// Most of these functions answer in static storage. Only Casper's process calls them.
fn lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
///
/// `text` must be null or a string.
unsafe fn owned(text: *const c_char) -> CString {
    // SAFETY: the caller vouches for it.
    unsafe { text.as_ref().map(|_| CStr::from_ptr(text).to_owned()) }.unwrap_or_default()
}

/// # Safety
///
/// `list` must be an array that ends with a null pointer, and outlive the iterator.
unsafe fn items(list: *mut *mut c_char) -> impl Iterator<Item = *mut c_char> {
    // SAFETY: the walk stops at the array's end.
    (0..)
        .map(move |index| unsafe { list.add(index).read_unaligned() })
        .take_while(|item| !item.is_null())
}

/// A host's name, aliases and addresses.
pub type Host = (CString, Vec<CString>, Vec<Vec<u8>>);

/// `gethostbyname2`. The error is `h_errno`.
pub fn host_by_name(name: &CStr, family: i32) -> Result<Host, i32> {
    let _lock = lock();
    // SAFETY: the name is a string, and the lock keeps the answer.
    unsafe { host(gethostbyname2(name.as_ptr(), family)) }
}

/// `gethostbyaddr`. The error is `h_errno`.
pub fn host_by_address(address: &[u8], family: i32) -> Result<Host, i32> {
    let _lock = lock();
    // SAFETY: the length is the address's, and the lock keeps the answer.
    unsafe {
        host(gethostbyaddr(
            address.as_ptr().cast(),
            address.len() as u32,
            family,
        ))
    }
}

/// # Safety
///
/// `entry` must be the resolver's latest answer.
unsafe fn host(entry: *mut libc::hostent) -> Result<Host, i32> {
    // SAFETY: the resolver's lists end with null, and each address has `h_length` bytes.
    unsafe {
        let entry = entry.as_ref().ok_or(*__h_errno_location())?;
        let address = |start: *mut c_char| {
            std::slice::from_raw_parts(start.cast::<u8>(), entry.h_length as usize).to_vec()
        };
        let aliases = items(entry.h_aliases).map(|alias| owned(alias)).collect();
        Ok((
            owned(entry.h_name),
            aliases,
            items(entry.h_addr_list).map(address).collect(),
        ))
    }
}

/// The flags, family, type and protocol of an address, the `struct sockaddr`, and its host's name.
pub type Address = ([i32; 4], Vec<u8>, CString);

/// `getaddrinfo`, with hints in the order of [`Address`]. The error is an `EAI_` code.
pub fn addresses(
    host: Option<&CStr>,
    service: Option<&CStr>,
    hints: [i32; 4],
) -> Result<Vec<Address>, i32> {
    let pointer = |text: Option<&CStr>| text.map_or(std::ptr::null(), CStr::as_ptr);
    // SAFETY: zero is valid for every field, and the list is read before it is freed.
    unsafe {
        let mut wanted: libc::addrinfo = std::mem::zeroed();
        [
            wanted.ai_flags,
            wanted.ai_family,
            wanted.ai_socktype,
            wanted.ai_protocol,
        ] = hints;
        let mut list = std::ptr::null_mut();
        match libc::getaddrinfo(
            pointer(host),
            pointer(service),
            &raw const wanted,
            &raw mut list,
        ) {
            0 => {}
            code => return Err(code),
        }
        let entries = std::iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref());
        let found = entries.map(|entry| {
            let address =
                std::slice::from_raw_parts(entry.ai_addr.cast::<u8>(), entry.ai_addrlen as usize);
            let kind = [
                entry.ai_flags,
                entry.ai_family,
                entry.ai_socktype,
                entry.ai_protocol,
            ];
            (kind, address.to_vec(), owned(entry.ai_canonname))
        });
        let found = found.collect();
        libc::freeaddrinfo(list);
        Ok(found)
    }
}

/// `getnameinfo`: the host's name if `with_host`, and the service's. The error is an `EAI_` code.
pub fn names(address: &[u8], with_host: bool, flags: i32) -> Result<(CString, CString), i32> {
    let (mut host, mut service, mut aligned) = ([0; 1025], [0; 64], [0_u64; 16]);
    let length = address.len().min(size_of_val(&aligned));
    // SAFETY: every length is its buffer's, and both buffers hold strings afterwards.
    unsafe {
        address
            .as_ptr()
            .copy_to(aligned.as_mut_ptr().cast(), length);
        let room = if with_host { host.len() as u32 } else { 0 };
        match libc::getnameinfo(
            aligned.as_ptr().cast(),
            length as u32,
            host.as_mut_ptr(),
            room,
            service.as_mut_ptr(),
            service.len() as u32,
            flags,
        ) {
            0 => Ok((owned(host.as_ptr()), owned(service.as_ptr()))),
            code => Err(code),
        }
    }
}

/// Which entries of a database are wanted.
#[derive(Clone, Copy, Debug)]
pub enum Key<'a> {
    /// The one with this name.
    Name(&'a CStr),
    /// The one with this id.
    Id(u32),
    /// Every one.
    All,
}

/// A user's id and group, and their name, password, comment, home and shell.
pub type User = ([u32; 2], [CString; 5]);

/// Entries of the user database.
pub fn users(key: Key<'_>) -> Vec<User> {
    let _lock = lock();
    // SAFETY: each answer is copied before the next call, under the lock.
    unsafe {
        let copy = |entry: *mut libc::passwd| {
            let user = entry.as_ref()?;
            let texts = [
                user.pw_name,
                user.pw_passwd,
                user.pw_gecos,
                user.pw_dir,
                user.pw_shell,
            ];
            Some(([user.pw_uid, user.pw_gid], texts.map(|text| owned(text))))
        };
        match key {
            Key::Name(name) => Vec::from_iter(copy(libc::getpwnam(name.as_ptr()))),
            Key::Id(id) => Vec::from_iter(copy(libc::getpwuid(id))),
            Key::All => {
                libc::setpwent();
                std::iter::from_fn(|| copy(libc::getpwent())).collect()
            }
        }
    }
}

/// A group's id, its name and password, and its members.
pub type Group = (u32, [CString; 2], Vec<CString>);

/// Entries of the group database.
pub fn groups(key: Key<'_>) -> Vec<Group> {
    let _lock = lock();
    // SAFETY: each answer is copied before the next call, under the lock.
    unsafe {
        let copy = |entry: *mut libc::group| {
            let group = entry.as_ref()?;
            let members = items(group.gr_mem).map(|name| owned(name)).collect();
            Some((
                group.gr_gid,
                [owned(group.gr_name), owned(group.gr_passwd)],
                members,
            ))
        };
        match key {
            Key::Name(name) => Vec::from_iter(copy(libc::getgrnam(name.as_ptr()))),
            Key::Id(id) => Vec::from_iter(copy(libc::getgrgid(id))),
            Key::All => {
                libc::setgrent();
                std::iter::from_fn(|| copy(libc::getgrent())).collect()
            }
        }
    }
}

/// Writes one line to the system log, as after `openlog(identity, options, facility)`.
pub fn log(identity: Option<&CStr>, options: i32, facility: i32, priority: i32, text: &CStr) {
    let _lock = lock();
    // SAFETY: the format takes one string, and `closelog` makes the library forget `identity`.
    unsafe {
        libc::openlog(
            identity.map_or(std::ptr::null(), CStr::as_ptr),
            options,
            facility,
        );
        libc::syslog(priority, c"%s".as_ptr(), text.as_ptr());
        libc::closelog();
    }
}

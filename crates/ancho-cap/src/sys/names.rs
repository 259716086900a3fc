//! The C library's resolver, its lists of users and groups, and its system log.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::unistd::{Group, User};
use serde::{Deserialize, Serialize};

use super::Errno;

unsafe extern "C" {
    fn gethostbyname2(name: *const c_char, family: c_int) -> *mut libc::hostent;
    fn gethostbyaddr(address: *const c_void, length: u32, family: c_int) -> *mut libc::hostent;
    fn __h_errno_location() -> *mut c_int;
}

/// A host, as in `struct hostent`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    /// Its official name.
    pub name: CString,
    /// Its other names.
    pub aliases: Vec<CString>,
    /// Its addresses, of 4 or 16 bytes.
    pub addresses: Vec<Vec<u8>>,
}

/// The numbers of a `struct addrinfo`. Zero asks for any.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Hints {
    /// `AI_` flags.
    pub flags: i32,
    /// An `AF_` family.
    pub family: i32,
    /// A `SOCK_` type.
    pub kind: i32,
    /// A protocol.
    pub protocol: i32,
}

/// One result of `getaddrinfo`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddressInfo {
    /// The socket that it suits.
    pub socket: Hints,
    /// Its `struct sockaddr`.
    pub address: Vec<u8>,
    /// The host's canonical name, which is empty unless it was asked for.
    pub name: CString,
}

/// Guards the C library's static storage. Only Casper's process calls the functions that use it.
fn lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
///
/// `text` must be null or a string.
unsafe fn owned(text: *const c_char) -> CString {
    if text.is_null() {
        return CString::default();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_owned()
}

fn pointer(text: Option<&CStr>) -> *const c_char {
    text.map_or(std::ptr::null(), CStr::as_ptr)
}

/// `gethostbyname2`. The error is `h_errno`.
pub fn host_by_name(name: &CStr, family: i32) -> Result<Host, i32> {
    let _lock = lock();
    // SAFETY: the name is a string, and the lock keeps the answer.
    unsafe { copy_host(gethostbyname2(name.as_ptr(), family)) }
}

/// `gethostbyaddr`. The error is `h_errno`.
pub fn host_by_address(address: &[u8], family: i32) -> Result<Host, i32> {
    let (_lock, length) = (lock(), address.len() as u32);
    // SAFETY: the length is the address's, and the lock keeps the answer.
    unsafe { copy_host(gethostbyaddr(address.as_ptr().cast(), length, family)) }
}

/// # Safety
///
/// `entry` must be the resolver's latest answer.
unsafe fn copy_host(entry: *mut libc::hostent) -> Result<Host, i32> {
    // SAFETY: the resolver's lists end with null, and each address has `h_length` bytes.
    unsafe {
        let entry = entry.as_ref().ok_or(*__h_errno_location())?;
        let items = |list: *mut *mut c_char| {
            let all = (0..).map(move |index| list.add(index).read_unaligned());
            all.take_while(|item| !item.is_null())
        };
        let address = |start: *mut c_char| {
            std::slice::from_raw_parts(start.cast::<u8>(), entry.h_length as usize).to_vec()
        };
        Ok(Host {
            name: owned(entry.h_name),
            aliases: items(entry.h_aliases).map(|alias| owned(alias)).collect(),
            addresses: items(entry.h_addr_list).map(address).collect(),
        })
    }
}

/// `getaddrinfo`. The error is an `EAI_` code.
pub fn addresses(
    host: Option<&CStr>,
    service: Option<&CStr>,
    hints: Hints,
) -> Result<Vec<AddressInfo>, i32> {
    // SAFETY: zero is valid for every field, and the list is read before it is freed.
    unsafe {
        let wanted = libc::addrinfo {
            ai_flags: hints.flags,
            ai_family: hints.family,
            ai_socktype: hints.kind,
            ai_protocol: hints.protocol,
            ..std::mem::zeroed()
        };
        let mut list = std::ptr::null_mut();
        let code = libc::getaddrinfo(pointer(host), pointer(service), &wanted, &mut list);
        if code != 0 {
            return Err(code);
        }
        let mut found = Vec::new();
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref()) {
            let length = entry.ai_addrlen as usize;
            found.push(AddressInfo {
                socket: Hints {
                    flags: entry.ai_flags,
                    family: entry.ai_family,
                    kind: entry.ai_socktype,
                    protocol: entry.ai_protocol,
                },
                address: std::slice::from_raw_parts(entry.ai_addr.cast(), length).to_vec(),
                name: owned(entry.ai_canonname),
            });
        }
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
        let code = libc::getnameinfo(
            aligned.as_ptr().cast(),
            length as u32,
            host.as_mut_ptr(),
            if with_host { host.len() as u32 } else { 0 },
            service.as_mut_ptr(),
            service.len() as u32,
            flags,
        );
        if code != 0 {
            return Err(code);
        }
        Ok((owned(host.as_ptr()), owned(service.as_ptr())))
    }
}

/// Every entry of the user database.
pub fn all_users() -> Vec<User> {
    let _lock = lock();
    // SAFETY: each answer is copied before the next call, under the lock.
    unsafe {
        libc::setpwent();
        std::iter::from_fn(|| libc::getpwent().as_ref().map(User::from)).collect()
    }
}

/// Every entry of the group database.
pub fn all_groups() -> Vec<Group> {
    let _lock = lock();
    // SAFETY: each answer is copied before the next call, under the lock.
    unsafe {
        libc::setgrent();
        std::iter::from_fn(|| libc::getgrent().as_ref().map(Group::from)).collect()
    }
}

/// The name of the user in a process's `loginuid` file, with the errors of `getlogin`.
pub fn login(loginuid: &str) -> Result<String, Errno> {
    let id = loginuid.parse().unwrap_or(u32::MAX);
    if id == u32::MAX {
        return Err(Errno::NXIO);
    }
    let user = User::from_uid(id.into()).map_err(|_| Errno::IO)?;
    Ok(user.ok_or(Errno::NOENT)?.name)
}

/// Writes one line to the system log, as after `openlog(identity, options, facility)`.
pub fn log(identity: Option<&CStr>, options: i32, facility: i32, priority: i32, text: &CStr) {
    let _lock = lock();
    // SAFETY: the format takes one string, and `closelog` makes the library forget `identity`.
    unsafe {
        libc::openlog(pointer(identity), options, facility);
        libc::syslog(priority, c"%s".as_ptr(), text.as_ptr());
        libc::closelog();
    }
}

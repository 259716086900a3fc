//! `<libcasper.h>` and `<casper/cap_syslog.h>`.

mod accounts;
mod fileargs;
mod lookup;
mod net;
mod packing;

use std::any::Any;
use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ancho_cap::Errno;
use ancho_cap::casper::{Aspect, Casper, Item};

use crate::convert::{Out, Text, boxed, given, open_descriptor, slice, status, store};

/// `cap_channel_t`.
pub struct Channel {
    casper: Casper,
    log_mask: AtomicI32,
    /// What it was wrapped with.
    flags: c_int,
    /// The next account of the list, if it was fetched and did not fit the caller's buffer.
    unread: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Channel {
    fn unread(&self) -> MutexGuard<'_, Option<Box<dyn Any + Send>>> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<Casper> for Channel {
    fn from(casper: Casper) -> Channel {
        Channel {
            casper,
            log_mask: AtomicI32::new(0xff),
            flags: 0,
            unread: Mutex::default(),
        }
    }
}

type Handle<'a> = Option<&'a Channel>;

fn casper(channel: Handle<'_>) -> Result<&Casper, Errno> {
    given(channel).map(|channel| &channel.casper)
}

/// # Safety
///
/// There must be `count` strings at `start`.
unsafe fn words(start: *const Text, count: usize) -> Result<Vec<Item>, Errno> {
    // SAFETY: the caller vouches for them.
    unsafe { slice(start, count) }?
        .iter()
        .map(|word| Ok(Item::Word(word.required()?.to_bytes().to_vec())))
        .collect()
}

/// # Safety
///
/// There must be `count` numbers at `start`.
unsafe fn numbers<T: Copy + Into<i64>>(start: *const T, count: usize) -> Result<Vec<Item>, Errno> {
    // SAFETY: the caller vouches for them.
    Ok(unsafe { slice(start, count) }?
        .iter()
        .map(|number| Item::Number((*number).into()))
        .collect())
}

#[unsafe(no_mangle)]
extern "C" fn cap_init() -> Option<Box<Channel>> {
    boxed(|| Casper::start().map(Channel::from))
}

#[unsafe(no_mangle)]
extern "C" fn cap_service_open(channel: Handle<'_>, name: Text) -> Option<Box<Channel>> {
    boxed(|| {
        casper(channel)?
            .open(&name.required()?.to_string_lossy())
            .map(Channel::from)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_service_limit(
    channel: Handle<'_>,
    names: *const Text,
    count: usize,
) -> c_int {
    // SAFETY: by the contract.
    status(|| casper(channel)?.restrict(&[(Aspect::Services, unsafe { words(names, count) }?)]))
}

#[unsafe(no_mangle)]
extern "C" fn cap_clone(channel: Handle<'_>) -> Option<Box<Channel>> {
    boxed(|| casper(channel)?.duplicate().map(Channel::from))
}

#[unsafe(no_mangle)]
extern "C" fn cap_close(_channel: Option<Box<Channel>>) {}

#[unsafe(no_mangle)]
extern "C" fn cap_sock(channel: &Channel) -> c_int {
    channel.casper.as_fd().as_raw_fd()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_wrap(socket: c_int, flags: c_int) -> Option<Box<Channel>> {
    boxed(|| {
        open_descriptor(socket)?;
        // SAFETY: it is open, and by the contract the caller gives it up.
        let channel = Casper::from(unsafe { OwnedFd::from_raw_fd(socket) }).into();
        Ok(Channel { flags, ..channel })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cap_unwrap(channel: Box<Channel>, flags: Out<'_, c_int>) -> c_int {
    store(flags, channel.flags);
    OwnedFd::from(channel.casper).into_raw_fd()
}

// Like the functions that they stand for, these report no failure.

#[unsafe(no_mangle)]
extern "C" fn cap_openlog(channel: &Channel, identity: Text, options: c_int, facility: c_int) {
    let _ = channel.casper.open_log(identity.get(), options, facility);
}

#[unsafe(no_mangle)]
extern "C" fn cap_closelog(channel: &Channel) {
    let _ = channel.casper.open_log(None, 0, 0);
}

#[unsafe(no_mangle)]
extern "C" fn cap_setlogmask(channel: &Channel, mask: c_int) -> c_int {
    match mask {
        0 => channel.log_mask.load(Ordering::Relaxed),
        _ => channel.log_mask.swap(mask, Ordering::Relaxed),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ancho_syslog(channel: &Channel, priority: c_int, text: Text) {
    if channel.log_mask.load(Ordering::Relaxed) & 1 << (priority & libc::LOG_PRIMASK) != 0 {
        let _ = channel.casper.log(priority, text.get().unwrap_or_default());
    }
}

//! The `lcs_` functions of `<libcapsicum.h>`, with which a sandbox serves its host.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ancho_cap::Errno;
use ancho_cap::compartment::{self, Channel, Inside};
use libc::iovec;

use crate::convert::{Out, allocated, given, or, release, status, store};
use crate::fdlist::FdList;
use crate::messages::{gather, hand_over, passed, receive, send};

pub struct Host {
    /// One socket with two locks, so that a thread can send while another waits to receive.
    incoming: Mutex<Channel>,
    outgoing: Mutex<ManuallyDrop<Channel>>,
    socket: RawFd,
    descriptors: FdList,
}

impl Host {
    fn get() -> Result<&'static Host, Errno> {
        static HOST: OnceLock<Result<Host, Errno>> = OnceLock::new();
        let take = || {
            // SAFETY: by the contract the program has left its host's descriptors to this library.
            let inside = unsafe { Inside::take() }?;
            let mut descriptors = FdList::default();
            for (name, fd) in inside.descriptors {
                descriptors.add_received(&name, release(fd, false));
            }
            let socket = inside.host.as_fd().as_raw_fd();
            // SAFETY: the socket's owner is kept for ever, and this one is never dropped.
            let outgoing = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(socket) }.into());
            Ok(Host {
                incoming: Mutex::new(inside.host),
                outgoing: Mutex::new(outgoing),
                socket,
                descriptors,
            })
        };
        HOST.get_or_init(take).as_ref().map_err(|errno| *errno)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[unsafe(no_mangle)]
extern "C" fn ld_insandbox() -> c_int {
    compartment::is_inside().into()
}

#[unsafe(no_mangle)]
extern "C" fn lcs_get(host: Out<'_, &'static Host>) -> c_int {
    status(|| Host::get().map(|found| store(host, found)))
}

#[unsafe(no_mangle)]
extern "C" fn lc_fdlist_global() -> Option<&'static FdList> {
    or(None, || Host::get().map(|host| Some(&host.descriptors)))
}

#[unsafe(no_mangle)]
extern "C" fn lcs_getsock(host: &Host, fd: Out<'_, c_int>) -> c_int {
    store(fd, host.socket);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lcs_send_rights(
    host: &Host,
    bytes: *const u8,
    length: usize,
    flags: c_int,
    fds: *const c_int,
    count: c_int,
) -> isize {
    // SAFETY: by the contract.
    or(-1, || unsafe {
        send(&lock(&host.outgoing), bytes, length, flags, fds, count)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lcs_recv_rights(
    host: &Host,
    buffer: *mut u8,
    room: usize,
    flags: c_int,
    fds: *mut c_int,
    count: Option<&mut c_int>,
) -> isize {
    // SAFETY: by the contract.
    or(-1, || unsafe {
        receive(&mut lock(&host.incoming), buffer, room, flags, fds, count)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lcs_recvrpc_rights(
    host: &Host,
    operation: Out<'_, u32>,
    sequence: Out<'_, u32>,
    buffer: Out<'_, *mut u8>,
    length: Out<'_, usize>,
    fds: *mut c_int,
    count: Option<&mut c_int>,
) -> c_int {
    status(|| {
        let mut channel = lock(&host.incoming);
        channel.takes_descriptors = true;
        let message = channel.receive()?;
        let (&[a, b, c, d, e, f, g, h], body) =
            message.bytes.split_first_chunk().ok_or(Errno::BADMSG)?;
        given(buffer)?.write(allocated(body)?);
        store(operation, u32::from_ne_bytes([a, b, c, d]));
        store(sequence, u32::from_ne_bytes([e, f, g, h]));
        store(length, body.len());
        // SAFETY: by the contract there is room for `count`.
        unsafe { hand_over(message.descriptors, fds, count) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lcs_sendrpc_rights(
    host: &Host,
    operation: u32,
    sequence: u32,
    pieces: *const iovec,
    piece_count: c_int,
    fds: *const c_int,
    count: c_int,
) -> c_int {
    // SAFETY: by the contract each array has the length beside it.
    status(|| unsafe {
        lock(&host.outgoing).send(
            &gather(operation, sequence, pieces, piece_count)?,
            &passed(fds, count)?,
        )
    })
}
